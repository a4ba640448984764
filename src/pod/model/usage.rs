//! Reads the tokens of a model call from its answer, in the spelling of any API.

use http::HeaderMap;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::shared::link::agent::Tokens;

/// What a provider has said of one call so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub tokens: Tokens,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Unreported,
    /// The input is counted, and the output is not.
    Started,
    Final,
}

/// What an event is, to one who only counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// The last chunk of Chat Completions, which holds nothing but the count.
    CountAlone,
    /// The provider gives up on an answer that it has begun.
    Error,
    Other,
}

#[derive(Deserialize)]
struct Event {
    usage: Option<Counts>,
    /// The first event of Messages.
    message: Option<Envelope>,
    /// The last event of Responses.
    response: Option<Envelope>,
    #[serde(rename = "amazon-bedrock-invocationMetrics")]
    invocation_metrics: Option<Counts>,
    choices: Option<Vec<IgnoredAny>>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Envelope {
    usage: Option<Counts>,
    error: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct Counts {
    #[serde(alias = "inputTokens", alias = "inputTokenCount")]
    input_tokens: Option<u64>,
    #[serde(alias = "outputTokens", alias = "outputTokenCount")]
    output_tokens: Option<u64>,
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    #[serde(alias = "cacheReadInputTokens")]
    cache_read_input_tokens: Option<u64>,
    #[serde(alias = "cacheWriteInputTokens")]
    cache_creation_input_tokens: Option<u64>,
    #[serde(rename = "cacheReadInputTokenCount")]
    cache_read_count: Option<u64>,
    #[serde(rename = "cacheWriteInputTokenCount")]
    cache_write_count: Option<u64>,
    input_tokens_details: Option<InputDetails>,
    prompt_tokens_details: Option<InputDetails>,
    /// Messages lists each pass of a call that took several, as to compact its context. The totals leave some out.
    iterations: Option<Vec<Self>>,
}

/// OpenAI's APIs count these as part of the input, and the others count them beside it.
#[derive(Default, Deserialize)]
struct InputDetails {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
}

impl Event {
    fn kind(&self) -> EventKind {
        if self.error.is_some() || self.response.as_ref().is_some_and(|response| response.error.is_some()) {
            EventKind::Error
        } else if self.usage.is_some() && self.choices.as_ref().is_some_and(Vec::is_empty) {
            EventKind::CountAlone
        } else {
            EventKind::Other
        }
    }
}

impl Usage {
    /// Bedrock's plain Invoke has the count in headers, whatever the model's own body says.
    pub fn read_headers(&mut self, headers: &HeaderMap) {
        let count = |kind| headers.get(format!("x-amzn-bedrock-{kind}-token-count"))?.to_str().ok()?.parse().ok();
        let counts = Counts {
            input_tokens: count("input"),
            output_tokens: count("output"),
            cache_read_count: count("cache-read-input"),
            cache_write_count: count("cache-write-input"),
            ..Counts::default()
        };
        self.update(counts, Progress::Final);
    }

    pub fn read_event(&mut self, payload: &[u8]) -> EventKind {
        let Ok(event) = serde_json::from_slice::<Event>(payload) else { return EventKind::Other };
        let kind = event.kind();
        if let Some(counts) = event.message.and_then(|message| message.usage) {
            self.update(counts, Progress::Started);
        }
        let of_response = event.response.and_then(|response| response.usage);
        for counts in [event.usage, of_response, event.invocation_metrics].into_iter().flatten() {
            self.update(counts, Progress::Final);
        }
        kind
    }

    /// Each count is a total so far, and one that an event leaves out stays as it was.
    fn update(&mut self, mut counts: Counts, progress: Progress) {
        if let Some(passes) = counts.iterations.take().filter(|passes| !passes.is_empty()) {
            *self = Self { tokens: Tokens::default(), progress };
            for counts in passes {
                let mut pass = Self::default();
                pass.update(counts, progress);
                self.tokens += pass.tokens;
            }
            return;
        }
        let tokens = &mut self.tokens;
        let details = counts.input_tokens_details.or(counts.prompt_tokens_details).unwrap_or_default();
        if let Some(input) = counts.input_tokens.or(counts.prompt_tokens) {
            let after_reads = input.saturating_sub(details.cached_tokens.unwrap_or(0));
            tokens.input = after_reads.saturating_sub(details.cache_write_tokens.unwrap_or(0));
        }
        if let Some(read) = counts.cache_read_input_tokens.or(counts.cache_read_count).or(details.cached_tokens) {
            tokens.cache_read = read;
        }
        let written = counts.cache_creation_input_tokens.or(counts.cache_write_count);
        if let Some(written) = written.or(details.cache_write_tokens) {
            tokens.cache_write = written;
        }
        if let Some(output) = counts.output_tokens.or(counts.completion_tokens) {
            tokens.output = output;
            self.progress = progress;
        }
    }
}

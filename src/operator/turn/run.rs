//! One turn of the agent, from the prompt to a report.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::hints;
use super::transcript::{ToolCall, Transcript};
use crate::operator::target::connection::BrainConnection;
use crate::operator::ui::Failure;
use crate::operator::ui::Printer;
use crate::shared::link::Incoming;
use crate::shared::link::protocol::{Job, Reply, Request, Turn};
use crate::shared::random::random_hex;
use crate::shared::text::{count, join};
use crate::shared::untyped::Object;

/// The brain kills an agent that ignores an interrupt for 3 s.
const STOPPING: Duration = Duration::from_secs(8);

#[derive(Debug, Default, Serialize)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub ok: bool,
    pub answer: Option<String>,
    pub error: Option<String>,
    pub seconds: f64,
    pub tokens: Tokens,
    /// `None` when the agent ended without saying.
    pub cost_usd: Option<f64>,
    pub tool_calls: Vec<ToolCall>,
    #[serde(skip)]
    pub failure: Option<Failure>,
}

impl Report {
    pub fn summary(&self) -> String {
        let Tokens { input, output, cache_read, cache_write } = self.tokens;
        let spent = self.cost_usd.map_or("cost not reported".into(), |cost| {
            format!("{} tokens in, {output} out · ${cost:.4}", input + cache_read + cache_write)
        });
        format!("{:.1}s · {} · {spent}", self.seconds, count(self.tool_calls.len(), "tool call"))
    }
}

/// Claude Code wants a UUID.
pub fn new_conversation() -> String {
    let hex = random_hex::<16>();
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

fn judge(result: Option<&Value>, ending: &Value) -> Option<Failure> {
    let Some(result) = result else {
        return Some(Failure::failed(format!(
            "the agent ended without a result (exit code {}): {}",
            ending["exit_code"],
            ending.text("/stderr")
        )));
    };
    let failure = match result.text("/subtype") {
        "success" if result["is_error"] != true && ending["exit_code"] == 0 => return None,
        "error_max_turns" => Failure::failed("the agent used up its turns").hint("raise --max-turns"),
        "error_max_budget_usd" => Failure::failed("the agent used up its budget").hint("raise --max-budget-usd"),
        _ => {
            let text = result["result"].as_str().map_or_else(|| join(result.texts("/errors")), str::to_owned);
            Failure {
                hint: hints::for_error(&text).map(Into::into),
                ..Failure::failed(format!("the agent failed: {text}"))
            }
        }
    };
    Some(failure)
}

/// Fails only when the brain cannot be asked; the agent's own failure is in the report.
pub async fn run(
    remote: &BrainConnection,
    turn: Turn,
    limit: Duration,
    interrupted: impl Future<Output = ()>,
    printer: &Printer,
) -> Result<Report> {
    let (started, mut transcript, mut stopped) = (Instant::now(), Transcript::default(), None::<Failure>);
    let (mut interrupted, mut deadline) = (std::pin::pin!(interrupted), started + limit);
    let working = printer.spinner("the agent is working");
    remote.start(Job::Turn(turn)).await?;
    let ending = loop {
        let stop = tokio::select! {
            incoming = remote.next() => match incoming? {
                Incoming::Message(Reply::Agent(event)) => {
                    transcript.take(event, printer);
                    transcript.fault.take()
                }
                Incoming::Message(Reply::Done(ending)) => break ending,
                Incoming::Message(Reply::Failed(why)) => anyhow::bail!(why),
                _ => None,
            },
            () = &mut interrupted, if stopped.is_none() => Some(Failure::interrupted()),
            () = sleep_until(deadline) => match stopped {
                Some(failure) => anyhow::bail!(failure),
                None => Some(Failure::failed(format!("the turn timed out after {} s", limit.as_secs())).hint("raise --timeout")),
            },
        };
        if let Some(failure) = stop.filter(|_| stopped.is_none()) {
            remote.link.send(&Request::Interrupt);
            (stopped, deadline) = (Some(failure), Instant::now() + STOPPING);
        }
    };
    drop(working);
    let failure = stopped.or_else(|| judge(transcript.result.as_ref(), &ending));
    let result = transcript.result.unwrap_or_default();
    let used = |name: &str| result["usage"][name].as_u64().unwrap_or(0);
    Ok(Report {
        ok: failure.is_none(),
        answer: failure.is_none().then(|| result.text("/result").to_owned()),
        error: failure.as_ref().map(|failure| failure.message.clone()),
        seconds: started.elapsed().as_secs_f64(),
        tokens: Tokens {
            input: used("input_tokens"),
            output: used("output_tokens"),
            cache_read: used("cache_read_input_tokens"),
            cache_write: used("cache_creation_input_tokens"),
        },
        cost_usd: result["total_cost_usd"].as_f64(),
        tool_calls: transcript.calls,
        failure,
    })
}

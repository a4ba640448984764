//! Turns the lines of Claude Code's `stream-json` output into neutral events.
//!
//! The brain does this as the lines appear. The operator's side does it for a brain that sends only the lines.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::agent::{AgentEvent, AgentOutcome, AgentResult, CallId, HandsStatus, Tokens};
use crate::shared::names::{HANDS, TOOL_PREFIX};

/// The events in one line. Claude Code has many kinds of line, and most say nothing that a turn reports.
pub fn events(line: &Value) -> Vec<AgentEvent> {
    let Some(kind) = parse::<LineKind>(line) else { return Vec::new() };
    match (kind.kind.as_str(), kind.subtype.as_deref()) {
        // A start that cannot be read counts as one without the hands, so that the turn is stopped.
        ("system", Some("init")) => vec![parse::<Init>(line).unwrap_or_default().into_event()],
        ("system", Some("api_retry")) => vec![parse::<Retry>(line).unwrap_or_default().into_event()],
        ("assistant", _) => blocks(line).filter_map(Block::into_model_event).collect(),
        ("user", _) => blocks(line).filter_map(Block::into_tool_event).collect(),
        ("result", _) => parse(line).map(FinalLine::into_event).into_iter().collect(),
        _ => Vec::new(),
    }
}

/// The prompt in one line of a stored conversation, which has lines of the same kinds.
pub fn prompt(line: &Value) -> Option<String> {
    let kind = LineKind::deserialize(line).ok()?;
    if kind.kind != "user" || kind.is_meta {
        return None;
    }
    let text = parse::<MessageLine>(line)?.message.content.into_text();
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// Whether Claude Code wrote a stored line in the model's place, as it does in answer to a blank message.
pub fn is_synthetic(line: &Value) -> bool {
    line["message"]["model"] == "<synthetic>"
}

fn parse<'a, T: Deserialize<'a>>(line: &'a Value) -> Option<T> {
    let parsed = T::deserialize(line).ok();
    if parsed.is_none() {
        // serde's error would quote the line, which can hold a prompt or a file.
        tracing::warn!(kind = line["type"].as_str(), "a line of Claude Code's stream is not understood");
    }
    parsed
}

fn blocks(line: &Value) -> impl Iterator<Item = Block> {
    match parse(line) {
        Some(MessageLine { message: Message { content: Content::Blocks(blocks) } }) => blocks.into_iter(),
        _ => Vec::new().into_iter(),
    }
}

#[derive(Deserialize)]
struct LineKind {
    #[serde(rename = "type")]
    kind: String,
    subtype: Option<String>,
    /// Claude Code added the message, and no person typed it.
    #[serde(default, rename = "isMeta")]
    is_meta: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Init {
    tools: Vec<String>,
    mcp_servers: Vec<McpServer>,
}

#[derive(Deserialize)]
struct McpServer {
    name: String,
    status: String,
}

impl Init {
    fn into_event(self) -> AgentEvent {
        let hands = match self.mcp_servers.into_iter().find(|server| server.name == HANDS) {
            Some(server) if server.status == "connected" => HandsStatus::Connected,
            Some(server) => HandsStatus::NotConnected { status: server.status },
            None => HandsStatus::NotConnected { status: "missing".into() },
        };
        let foreign_tools = self.tools.into_iter().filter(|tool| !tool.starts_with(TOOL_PREFIX)).collect();
        AgentEvent::Started { hands, foreign_tools }
    }
}

#[derive(Default, Deserialize)]
struct Retry {
    error_status: Option<u16>,
    error: Option<String>,
}

impl Retry {
    fn into_event(self) -> AgentEvent {
        AgentEvent::ModelRetry { http_status: self.error_status, error: self.error.unwrap_or_default() }
    }
}

#[derive(Deserialize)]
struct MessageLine {
    message: Message,
}

#[derive(Deserialize)]
struct Message {
    content: Content,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    Blocks(Vec<Block>),
}

impl Content {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Blocks(blocks) => blocks.into_iter().filter_map(Block::into_text).collect(),
        }
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    ToolUse {
        id: CallId,
        name: String,
        #[serde(default)]
        input: Value,
    },
    ToolResult {
        tool_use_id: CallId,
        content: Option<Content>,
        is_error: Option<bool>,
    },
    /// Thinking, an image, or a block that cannot be read. It must not hide the blocks beside it.
    #[serde(untagged)]
    Other(IgnoredAny),
}

impl Block {
    fn into_text(self) -> Option<String> {
        match self {
            Self::Text { text } => Some(text),
            _ => None,
        }
    }

    fn into_model_event(self) -> Option<AgentEvent> {
        match self {
            Self::Text { text } => Some(AgentEvent::Text(text)),
            Self::ToolUse { id, name, input } => {
                let tool = name.trim_start_matches(TOOL_PREFIX).to_owned();
                Some(AgentEvent::ToolCall { id, tool, input })
            }
            Self::ToolResult { .. } | Self::Other(_) => None,
        }
    }

    fn into_tool_event(self) -> Option<AgentEvent> {
        let Self::ToolResult { tool_use_id, content, is_error } = self else { return None };
        let content = content.map(Content::into_text).unwrap_or_default();
        Some(AgentEvent::ToolResult { id: tool_use_id, content, is_error: is_error.unwrap_or(false) })
    }
}

#[derive(Deserialize)]
struct FinalLine {
    subtype: Option<String>,
    is_error: Option<bool>,
    result: Option<String>,
    #[serde(default, deserialize_with = "if_understood")]
    stop_reason: Option<String>,
    #[serde(default, deserialize_with = "if_understood")]
    errors: Option<Vec<String>>,
    #[serde(default, deserialize_with = "if_understood")]
    usage: Option<Usage>,
    #[serde(default, deserialize_with = "if_understood")]
    total_cost_usd: Option<f64>,
}

/// A detail in a shape that is not known here must not cost the user the answer.
fn if_understood<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    Ok(T::deserialize(Value::deserialize(deserializer)?).ok())
}

#[derive(Default, Deserialize)]
struct Usage {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
}

impl FinalLine {
    fn into_event(self) -> AgentEvent {
        let outcome = match self.subtype.as_deref() {
            // A refusal by the model's API also has the subtype `success`.
            Some("success") if self.is_error != Some(true) => AgentOutcome::Answered(self.result.unwrap_or_default()),
            Some("error_max_turns") => AgentOutcome::OutOfTurns,
            Some("error_max_budget_usd") => AgentOutcome::OutOfBudget,
            _ => AgentOutcome::Failed(self.result.unwrap_or_else(|| self.errors.unwrap_or_default().join(", "))),
        };
        let usage = self.usage.unwrap_or_default();
        let tokens = Tokens {
            input: usage.input_tokens.unwrap_or(0),
            output: usage.output_tokens.unwrap_or(0),
            cache_read: usage.cache_read_input_tokens.unwrap_or(0),
            cache_write: usage.cache_creation_input_tokens.unwrap_or(0),
        };
        AgentEvent::Finished(AgentResult {
            tokens,
            conversation_cost_usd: self.total_cost_usd,
            is_refusal: self.stop_reason.as_deref() == Some("refusal"),
            ..AgentResult::new(outcome)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_answer_survives_details_of_an_unknown_shape() {
        let line = json!({"type": "result", "subtype": "success", "result": "42", "errors": [{}], "usage": "many"});
        let [AgentEvent::Finished(result)] = &events(&line)[..] else { panic!("the line is not read as a result") };
        assert_eq!(result.outcome, AgentOutcome::Answered("42".into()));
    }
}

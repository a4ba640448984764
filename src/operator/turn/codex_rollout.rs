//! Reads the file in which Codex keeps a conversation, which it calls a rollout.

use serde::Deserialize;
use serde_json::Value;

use crate::shared::link::agent::{AgentEvent, CallId};

#[derive(Deserialize)]
struct Line {
    payload: Payload,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Payload {
    ItemCompleted { item: Item },
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum Item {
    UserMessage { content: Vec<Part> },
    AgentMessage { content: Vec<Part> },
    McpToolCall { id: CallId, tool: String, arguments: Value, status: CallStatus, result: Option<ToolResult> },
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum CallStatus {
    Completed,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct ToolResult {
    content: Vec<Part>,
}

#[derive(Deserialize)]
struct Part {
    text: Option<String>,
}

pub fn prompt(line: &Value) -> Option<String> {
    match item(line)? {
        Item::UserMessage { content } => Some(text_of(content).trim().to_owned()),
        _ => None,
    }
}

pub fn events(line: &Value) -> Vec<AgentEvent> {
    match item(line) {
        Some(Item::AgentMessage { content }) => vec![AgentEvent::Text(text_of(content))],
        Some(Item::McpToolCall { id, tool, arguments, status, result }) => {
            let content = result.map(|result| text_of(result.content)).unwrap_or_default();
            let call = AgentEvent::ToolCall { id: id.clone(), tool, input: arguments };
            vec![call, AgentEvent::ToolResult { id, content, is_error: status != CallStatus::Completed }]
        }
        Some(Item::UserMessage { .. }) | None => Vec::new(),
    }
}

fn item(line: &Value) -> Option<Item> {
    let Payload::ItemCompleted { item } = Line::deserialize(line).ok()?.payload;
    Some(item)
}

fn text_of(parts: Vec<Part>) -> String {
    parts.into_iter().filter_map(|part| part.text).collect()
}

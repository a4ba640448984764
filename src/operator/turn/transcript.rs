//! Reads Claude Code's event stream, shows it as it happens, and keeps what the report needs.

use crate::operator::ui::Event;
use serde::Serialize;
use serde_json::Value;

use crate::operator::ui::Failure;
use crate::operator::ui::Printer;
use crate::shared::names::{HANDS, TOOL_PREFIX};
use crate::shared::text::{count, join, one_line, shorten};
use crate::shared::tools::schema::CLAIM;
use crate::shared::untyped::Object;

const SHOWN_LINES: usize = 8;
const SHOWN_COLUMNS: usize = 160;

#[derive(Clone, Debug, Serialize)]
pub struct ToolCall {
    #[serde(skip)]
    id: String,
    pub tool: String,
    pub input: Value,
    pub result: Value,
    pub is_error: bool,
}

#[derive(Default)]
pub struct Transcript {
    pub calls: Vec<ToolCall>,
    pub result: Option<Value>,
    /// Set when the agent started with the wrong tools, and must not go on.
    pub fault: Option<Failure>,
    /// Text is commentary if a tool call follows it, and otherwise the answer.
    said: Vec<String>,
}

/// Claude Code carries on, and exits 0, when its MCP server is missing.
fn judge_start(init: &Value) -> Option<Failure> {
    let status = init
        .items("/mcp_servers")
        .iter()
        .find(|server| server["name"] == HANDS)
        .map_or("missing", |server| server.text("/status"));
    let strange: Vec<&str> = init.texts("/tools").into_iter().filter(|tool| !tool.starts_with(TOOL_PREFIX)).collect();
    let problem = match status {
        "connected" if strange.is_empty() => return None,
        "connected" => format!("the agent has tools of its own ({}), so it was stopped", join(strange)),
        status => format!("the hands server did not connect (its status is {status}), so the agent was stopped"),
    };
    Some(Failure::failed(problem).hint("bh verify --only brain"))
}

fn describe_input(input: &Value) -> String {
    let shown =
        input.as_object().into_iter().flatten().filter(|(name, _)| *name != CLAIM).map(|(name, value)| {
            match (name.as_str(), value.as_str()) {
                ("command" | "path" | "url" | "method", Some(text)) => text.to_owned(),
                ("content" | "body", Some(text)) => format!("({})", count(text.len(), "byte")),
                _ => format!("{name}={value}"),
            }
        });
    shorten(&one_line(&shown.collect::<Vec<_>>().join(" ")), 2 * SHOWN_COLUMNS)
}

fn describe_result(result: &Value) -> String {
    let text = match (result.as_str(), result["exit_code"].as_i64()) {
        (Some(text), _) => text.to_owned(),
        (_, Some(code)) => {
            let ending = if code == 0 { String::new() } else { format!("exit {code} {}", result.text("/note")) };
            let parts = [result.text("/stdout"), result.text("/stderr"), &ending].map(str::trim_end);
            Some(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n"))
                .filter(|text| !text.is_empty())
                .unwrap_or("(no output)".into())
        }
        _ if result["status"].is_u64() => {
            format!("HTTP {} {}{}", result["status"], result.text("/saved_to"), result.text("/body"))
        }
        _ => result[CLAIM].as_str().map_or_else(|| result.to_string(), str::to_owned),
    };
    let mut lines: Vec<String> = text.lines().map(|line| shorten(line, SHOWN_COLUMNS * 2)).collect();
    if lines.len() > SHOWN_LINES {
        let hidden = SHOWN_LINES / 2..lines.len() - SHOWN_LINES / 2;
        lines.splice(hidden.clone(), [format!("… {}", count(hidden.len(), "more line"))]);
    }
    lines.join("\n")
}

impl Transcript {
    pub fn take(&mut self, event: Value, printer: &Printer) {
        match (event.text("/type"), event.text("/subtype")) {
            ("system", "init") => self.fault = judge_start(&event),
            ("system", "api_retry") => printer.warn(format!(
                "the model call failed ({} {}); trying again",
                event["error_status"],
                event.text("/error")
            )),
            ("assistant" | "user", _) => event
                .items("/message/content")
                .iter()
                .for_each(|block| self.block(block, event["type"] == "assistant", printer)),
            ("result", _) => self.result = Some(event),
            _ => {}
        }
    }

    fn block(&mut self, block: &Value, from_model: bool, printer: &Printer) {
        match block.text("/type") {
            "text" if from_model => self.said.push(block.text("/text").to_owned()),
            "tool_use" => {
                self.said.drain(..).for_each(|text| printer.event(Event::Commentary, text));
                let tool = block.text("/name").trim_start_matches(TOOL_PREFIX).to_owned();
                let line = format!("{tool} {}", describe_input(&block["input"]));
                printer.event(Event::ToolCall { tool: &tool, input: &block["input"] }, line.trim_end());
                self.calls.push(ToolCall {
                    id: block.text("/id").into(),
                    tool,
                    input: block["input"].clone(),
                    result: Value::Null,
                    is_error: false,
                });
            }
            "tool_result" => {
                let waiting = self.calls.iter().filter(|call| call.result.is_null()).count();
                let Some(call) = self.calls.iter_mut().rfind(|call| call.id == block.text("/tool_use_id")) else {
                    return;
                };
                let text = block["content"].as_str().map_or_else(
                    || block.items("/content").iter().map(|part| part.text("/text")).collect(),
                    str::to_owned,
                );
                call.result = serde_json::from_str::<Value>(&text).ok().filter(Value::is_object).unwrap_or(text.into());
                call.is_error = block["is_error"] == true;
                let of = if waiting > 1 {
                    format!("{} {}: ", call.tool, shorten(&describe_input(&call.input), 40))
                } else {
                    String::new()
                };
                printer.event(
                    Event::ToolResult {
                        tool: &call.tool,
                        input: &call.input,
                        result: &call.result,
                        is_error: call.is_error,
                    },
                    format!("{of}{}", describe_result(&call.result)),
                );
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn an_agent_without_its_hands_or_with_a_shell_is_stopped() {
        let init =
            |status, tool| judge_start(&json!({"mcp_servers": [{"name": "hands", "status": status}], "tools": [tool]}));
        assert!(init("connected", "mcp__hands__list_files").is_none());
        assert!(init("pending", "mcp__hands__list_files").unwrap().message.contains("did not connect"));
        assert!(init("connected", "Bash").unwrap().message.contains("Bash"));
    }
}

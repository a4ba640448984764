//! Shows a turn to the user while it runs.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::transcript::{RecordedCall, TurnEvent};
use crate::operator::ui::{Event, Printer, Progress};
use crate::shared::mcp_servers::is_server_tool;
use crate::shared::text::{count, one_line, shorten};
use crate::shared::tools::CLAIM_ARGUMENT;

const MAX_RESULT_LINES: usize = 8;
const MAX_LINE_CHARS: usize = 320;
/// How much of a call's input is repeated beside its result.
const MAX_REMINDER_CHARS: usize = 40;

/// Shows a turn's events, and a spinner for as long as it lives.
pub struct TurnView<'a> {
    printer: &'a Printer,
    spinner: Progress,
}

impl<'a> TurnView<'a> {
    pub fn new(printer: &'a Printer) -> Self {
        Self { printer, spinner: printer.spinner("waiting for the agent") }
    }

    pub fn show(&self, event: TurnEvent) {
        let kind = match &event {
            TurnEvent::Queued { .. } => {
                self.spinner.detail("in the brain's queue");
                Event::Note
            }
            TurnEvent::Admitted => {
                self.spinner.detail("");
                Event::Note
            }
            TurnEvent::ModelRetry { .. } | TurnEvent::Warning(_) => Event::Warning,
            TurnEvent::Commentary(_) => Event::Commentary,
            TurnEvent::ToolCalled(RecordedCall { tool, input, .. }) => Event::ToolCall { tool, input },
            TurnEvent::ToolAnswered { call: RecordedCall { tool, input, result, is_error, .. }, .. } => {
                Event::ToolResult { tool, input, result, is_error: *is_error }
            }
        };
        self.printer.event(kind, describe(&event));
    }
}

pub(super) fn describe(event: &TurnEvent) -> String {
    match event {
        TurnEvent::Queued { place } => {
            format!("the brain runs as many turns as fit its memory; this one is number {place} in the queue")
        }
        TurnEvent::Admitted => "the brain has room, and the turn starts".to_owned(),
        TurnEvent::ModelRetry { http_status: Some(status), error } => {
            format!("the model call failed ({status} {error}); trying again")
        }
        TurnEvent::ModelRetry { http_status: None, error } => format!("the model call failed ({error}); trying again"),
        TurnEvent::Warning(text) => one_line(text),
        TurnEvent::Commentary(text) => (*text).to_owned(),
        TurnEvent::ToolCalled(call) => format!("{} {}", call.tool, describe_input(&call.input)).trim_end().to_owned(),
        TurnEvent::ToolAnswered { call, among_others: false } => describe_answer(call),
        TurnEvent::ToolAnswered { call, among_others: true } => {
            let reminder = shorten(&describe_input(&call.input), MAX_REMINDER_CHARS);
            format!("{} {reminder}: {}", call.tool, describe_answer(call))
        }
    }
}

/// Nearly every call names its sandbox, so that argument is not shown.
fn describe_input(input: &Value) -> String {
    let arguments = input.as_object().into_iter().flatten().filter(|(name, _)| *name != CLAIM_ARGUMENT);
    let line = arguments.map(|(name, value)| describe_argument(name, value)).join(" ");
    shorten(&one_line(&line), MAX_LINE_CHARS)
}

fn describe_argument(name: &str, value: &Value) -> String {
    match (name, value.as_str()) {
        ("command" | "path" | "url" | "method", Some(text)) => text.to_owned(),
        ("content" | "body", Some(text)) => format!("({})", count(text.len(), "byte")),
        _ => format!("{name}={value}"),
    }
}

/// The results that have a shorter form than their JSON. They are told apart by their fields.
#[derive(Deserialize)]
#[serde(untagged)]
enum KnownResult {
    Text(String),
    Command { exit_code: i64, stdout: Option<String>, stderr: Option<String>, note: Option<String> },
    Http { status: u64, saved_to: Option<String>, body: Option<String> },
    Sandbox { sandbox_claim_name: String },
}

/// A field of an MCP server's result may have the name of one of the hands', and mean something else.
fn describe_answer(call: &RecordedCall) -> String {
    if is_server_tool(&call.tool) && !call.result.is_string() {
        return first_and_last_lines(&call.result.to_string());
    }
    describe_result(&call.result)
}

fn describe_result(result: &Value) -> String {
    let text = match KnownResult::deserialize(result) {
        Ok(KnownResult::Text(text)) => text,
        Ok(KnownResult::Command { exit_code, stdout, stderr, note }) => {
            let ending = match exit_code {
                0 => note,
                code => Some(format!("exit {code} {}", note.unwrap_or_default())),
            };
            let parts = [stdout, stderr, ending];
            let text = parts.iter().flatten().map(|part| part.trim_end()).filter(|part| !part.is_empty()).join("\n");
            if text.is_empty() { "(no output)".to_owned() } else { text }
        }
        Ok(KnownResult::Http { status, saved_to, body }) => {
            format!("HTTP {status} {}{}", saved_to.unwrap_or_default(), body.unwrap_or_default())
        }
        Ok(KnownResult::Sandbox { sandbox_claim_name }) => sandbox_claim_name,
        Err(_) => result.to_string(),
    };
    first_and_last_lines(&text)
}

fn first_and_last_lines(text: &str) -> String {
    let mut lines: Vec<String> = text.lines().map(|line| shorten(line, MAX_LINE_CHARS)).collect();
    if lines.len() > MAX_RESULT_LINES {
        let hidden = MAX_RESULT_LINES / 2..lines.len() - MAX_RESULT_LINES / 2;
        let notice = format!("… {}", count(hidden.len(), "more line"));
        lines.splice(hidden, [notice]);
    }
    lines.join("\n")
}

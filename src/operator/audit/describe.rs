//! Puts an audit record into words.

use itertools::Itertools;

use crate::shared::audit::{AuditRecord, RecordKind};
use crate::shared::digest::abbreviated;
use crate::shared::mcp_servers::{ALL_ARGUMENTS, is_server_tool};
use crate::shared::text::{one_line, shorten};

const MAX_SUBJECT_CHARS: usize = 100;

/// A record as one line that is safe for a terminal. A piece of an input has none, since its decision shows the start.
pub fn describe(record: &AuditRecord) -> Option<String> {
    let (status, detail) = match (record.event, &record.error) {
        (RecordKind::Input, _) => return None,
        (RecordKind::Decision, _) => (record.decision.to_string(), grounds(record)),
        (RecordKind::Outcome, Some(error)) => ("error".to_owned(), format!("→ {error}")),
        (RecordKind::Outcome, None) => ("done".to_owned(), format!("→ {}", result(record))),
    };
    let call = [&record.tool, &subject(record), &detail].into_iter().filter(|part| !part.is_empty()).join(" ");
    Some(one_line(&format!("{:.0} {} {status:6} {call}", record.time, record.session)))
}

/// What decided a call, and for whom.
fn grounds(record: &AuditRecord) -> String {
    let mut text = format!("[{}]", record.error.as_ref().unwrap_or(&record.rule));
    if let Some(policy) = &record.policy {
        text += &format!(" policy {}", abbreviated(policy));
    }
    if !record.role().is_default() {
        text += &format!(" as {}", record.role());
    }
    if let Some(caller) = &record.caller {
        text += &format!(" by {caller}");
    }
    if let Some(approval) = &record.approval {
        text += &match approval.answer() {
            Some(answer) => format!(", approval {}: {answer}", record.call),
            None => format!(", approval {}", record.call),
        };
    }
    text
}

/// What a call was about: its arguments, model, request, command, path or claim.
pub fn subject(record: &AuditRecord) -> String {
    let field = |name: &str| record.input[name].as_str();
    if is_server_tool(&record.tool) {
        return shorten(field(ALL_ARGUMENTS).unwrap_or_default(), MAX_SUBJECT_CHARS);
    }
    if let (Some(agent), Some(model)) = (field("agent"), field("model")) {
        return shorten(&format!("{agent} to {model}"), MAX_SUBJECT_CHARS);
    }
    let subject = match field("host") {
        Some(host) => {
            let method = field("method").unwrap_or_default();
            let path = field("path").unwrap_or_default();
            format!("{method} {host}:{}{path}", record.input["port"])
        }
        None => field("command").or(field("path")).or(record.claim.as_deref()).unwrap_or_default().to_owned(),
    };
    shorten(&subject, MAX_SUBJECT_CHARS)
}

fn result(record: &AuditRecord) -> String {
    let millis = record.millis.unwrap_or(0);
    if let Some(code) = record.output["exit_code"].as_i64() {
        format!("exit code {code}, {millis} ms")
    } else if let Some(status) = record.output["status"].as_i64() {
        match (record.output["input_tokens"].as_u64(), record.output["output_tokens"].as_u64()) {
            (Some(input), Some(output)) => format!("status {status}, {input} tokens in, {output} out, {millis} ms"),
            _ => format!("status {status}, {millis} ms"),
        }
    } else {
        format!("{millis} ms")
    }
}

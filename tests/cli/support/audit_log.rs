//! Writes an audit log by the documented format, without using `bh`'s code.

use serde_json::{Value, json};

use super::fixtures::sha256;

/// A session that runs a command, is denied a request, is refused another, and fails to read a file.
pub fn audit_lines() -> Vec<String> {
    let claim = "sandbox-claim-0a1b2c3d";
    let command = json!({
        "call": "c1",
        "tool": "execute_command",
        "claim": claim,
        "input": {"sandbox_claim_name": claim, "command": "printf '\u{1b}[31m'\nls", "timeout": 60},
        "decision": "allow",
        "rule": "sandbox_tools",
    });
    let request = json!({
        "call": "c2",
        "tool": "http_request",
        "claim": null,
        "input": {"method": "GET", "host": "orders.example.com", "port": 443, "path": "/orders/7"},
        "decision": "deny",
        "rule": "default",
    });
    let read = json!({
        "call": "c4",
        "tool": "read_file",
        "claim": claim,
        "input": {"sandbox_claim_name": claim, "path": "absent.txt"},
        "decision": "allow",
        "rule": "sandbox_tools",
    });
    let refused = json!({"call": "c3", "decision": "refuse", "rule": "", "error": "the destination is not named"});
    chain(&[
        record("decision", &command, json!({})),
        record("outcome", &command, json!({"output": {"exit_code": 2}, "millis": 40})),
        record("decision", &request, json!({})),
        record("decision", &request, refused),
        record("decision", &read, json!({})),
        record("outcome", &read, json!({"error": "there is no such file", "millis": 3})),
    ])
}

fn record(event: &str, call: &Value, more: Value) -> Value {
    let mut record = json!({"bh_audit": 1, "session": "work-0123456789ab", "seq": 0, "time": "", "event": event});
    for part in [call, &more] {
        record.as_object_mut().unwrap().extend(part.as_object().unwrap().clone());
    }
    record
}

/// Each line ends with the hash of the rest of its own bytes, which hold the previous line's hash.
fn chain(records: &[Value]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut hash = String::new();
    for (seq, record) in records.iter().enumerate() {
        let mut record = record.clone();
        record["seq"] = json!(seq);
        record["time"] = json!(format!("2026-01-01T10:00:0{seq}Z"));
        record["prev"] = json!(hash);
        let text = record.to_string();
        let body = text.strip_suffix('}').unwrap();
        hash = sha256(body);
        lines.push(format!("{body},\"hash\":\"{hash}\"}}\n"));
    }
    lines
}

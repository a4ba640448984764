//! Shows a person the call that they are asked about. The model has chosen its text, which must not mislead.

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::Value;

use crate::shared::approval::ApprovalRequest;
use crate::shared::mcp_servers::ALL_ARGUMENTS;
use crate::shared::text::{count, duration, one_line, revealing};
use crate::shared::time::elapsed;

pub fn describe(request: &ApprovalRequest, now: Timestamp) -> String {
    let ApprovalRequest { id, tool, session, role, rule, reason, .. } = request;
    let time_left = duration(elapsed(now, request.expires));
    let mut lines = vec![
        format!("{id}  {tool}, in session {session} as {role}; it is denied in {time_left}"),
        one_line(format!("  rule {rule}: {reason}").trim_end_matches([':', ' '])),
    ];
    if request.head.is_empty() {
        lines.extend(fields(&request.input).map(|(name, value)| quoted(name, &value)));
    } else {
        lines.push(quoted("call", &request.head));
    }
    if request.body_bytes > 0 {
        lines.push(quoted(&format!("body ({})", count(request.body_bytes, "byte")), &request.body));
    }
    if !request.shows_whole_body() {
        lines.push(format!(
            "  THIS IS NOT THE EXACT BODY, which is long or not text; `bh approvals body {id}` prints it"
        ));
    }
    lines.join("\n")
}

/// The other fields of a server's tool only repeat some of its arguments.
fn fields(input: &Value) -> impl Iterator<Item = (&str, String)> {
    let all = input.as_object().into_iter().flatten();
    let telling = all.filter(|(name, _)| input.get(ALL_ARGUMENTS).is_none() || *name == ALL_ARGUMENTS);
    telling.map(|(name, value)| (name.as_str(), value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
}

/// Each line has a bar before it, so that none can pass for another call or for `bh`'s own words.
fn quoted(name: &str, text: &str) -> String {
    let lines = text.split('\n').map(|line| format!("  | {}", revealing(line))).join("\n");
    format!("  {name}:\n{lines}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nothing_in_a_call_can_hide_or_pass_for_something_else() {
        let now = Timestamp::now();
        let request = ApprovalRequest {
            id: "0a1b2c".into(),
            digest: String::new(),
            session: "fix-1".parse().unwrap(),
            role: Default::default(),
            tool: "upload_file".into(),
            input: json!({"path": "a\u{1b}[2K\rb", "bytes": 70000}),
            head: String::new(),
            body: "one\nffffff  file_exists\u{200d}".into(),
            body_bytes: 70000,
            body_sha256: String::new(),
            rule: "ask".into(),
            reason: String::new(),
            expires: now + std::time::Duration::from_secs(120),
        };
        insta::assert_snapshot!(describe(&request, now), @r"
        0a1b2c  upload_file, in session fix-1 as default; it is denied in 2m
          rule ask
          path:
          | a\u{1b}[2K\rb
          bytes:
          | 70000
          body (70000 bytes):
          | one
          | ffffff  file_exists\u{200d}
          THIS IS NOT THE EXACT BODY, which is long or not text; `bh approvals body 0a1b2c` prints it
        ");
    }
}

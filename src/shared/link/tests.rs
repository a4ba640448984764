//! The JSON of protocol 1, which released versions of `bh` send and expect, and the reading of Claude Code's lines.

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::agent::{AgentEvent, AgentOutcome, AgentResult, CallId, HandsStatus};
use super::claude_stream;
use super::greeting::{Hello, LinkOptions, Welcome};
use super::jobs::*;
use super::protocol::{Reply, Request};
use crate::shared::tools::Denial;

/// Asserts that `message` is written as exactly `json`, and is read back from it.
#[track_caller]
fn pin<T: Serialize + DeserializeOwned + PartialEq + Debug>(message: T, json: &str) {
    assert_eq!(serde_json::to_string(&message).unwrap(), json);
    assert_eq!(serde_json::from_str::<T>(json).unwrap(), message);
}

#[track_caller]
fn pin_job(job: impl JobKind, json: &str) {
    pin(Request::Start(job.into_job()), &format!(r#"{{"Start":{json}}}"#));
}

#[track_caller]
fn pin_result<J: JobKind<Output: PartialEq + Debug>>(output: J::Output, json: &str) {
    let received: JobResult = serde_json::from_str(json).unwrap();
    assert_eq!(received.read::<J>().unwrap(), output);
    pin(Reply::Done(JobResult::of::<J>(output)), &format!(r#"{{"Done":{json}}}"#));
}

#[test]
fn greetings_keep_their_form() {
    let link = serde_json::from_str(r#""ab""#).unwrap();
    let open = Some(LinkOptions { keep: true, ..LinkOptions::temporary("s-1".parse().unwrap()) });
    pin(
        Hello { protocol: 1, link, open },
        r#"{"protocol":1,"link":"ab","open":{"session":"s-1","keep":true,"holds_work":false}}"#,
    );
    pin(
        Welcome {
            shares_history: false,
            protocol: 1,
            version: "0.1.0".into(),
            now: "2030-01-01T00:00:00Z".parse().ok(),
            refusal: None,
            role: None,
            agent: None,
        },
        r#"{"protocol":1,"version":"0.1.0","now":"2030-01-01T00:00:00Z","refusal":null}"#,
    );
}

#[test]
fn the_version_can_be_read_from_a_greeting_of_any_protocol() {
    let greeting = r#"{"protocol":2,"other":[]}"#;
    assert_eq!(serde_json::from_str::<Hello>(greeting).unwrap().protocol, 2);
    assert_eq!(serde_json::from_str::<Welcome>(greeting).unwrap().protocol, 2);
}

#[test]
fn requests_keep_their_form() {
    pin(Request::EndOfData, r#""EndOfData""#);
    pin(Request::Interrupt, r#""Interrupt""#);
    pin(Request::Close { keep: true }, r#"{"Close":{"keep":true}}"#);
    pin_job(
        ClaimSandbox { claim: None, ready_seconds: 9, queue_seconds: None },
        r#"{"Sandbox":{"claim":null,"ready_seconds":9}}"#,
    );
    let ls = || RunCommand::new("c".parse().unwrap(), vec!["ls".into()]);
    pin_job(ls(), r#"{"Run":{"claim":"c","command":["ls"],"seconds":null}}"#);
    pin_job(
        RunCommand { audited: true, ..ls() },
        r#"{"Run":{"claim":"c","command":["ls"],"seconds":null,"audited":true}}"#,
    );
    pin_job(
        RunCommand { is_last: true, ..ls() },
        r#"{"Run":{"claim":"c","command":["ls"],"seconds":null,"is_last":true}}"#,
    );
    pin_job(ServeMcp, r#""Mcp""#);
    let in_sandbox = ServeMcpIn { sandbox: "c-1".parse().unwrap(), briefing: "Hi.".into() };
    pin_job(in_sandbox, r#"{"McpIn":{"sandbox":"c-1","briefing":"Hi."}}"#);
    pin_job(Echo, r#""Echo""#);
    pin_job(HasFile(SessionFile::Conversation("t".parse().unwrap())), r#"{"Has":{"Conversation":"t"}}"#);
    pin_job(FetchFile(SessionFile::Journal), r#"{"Save":"Journal"}"#);
    pin_job(RestoreFile(SessionFile::Journal), r#"{"Restore":"Journal"}"#);
}

#[test]
fn a_turn_gets_neutral_events_only_if_it_asks_for_them() {
    let released_fields = concat!(
        r#""prompt":"hi","max_turns":null,"max_budget_usd":null,"conversation":"t","resume":false,"#,
        r#""briefing":null,"sandbox":null"#
    );
    let turn = Turn::new("hi".into(), "t".parse().unwrap());
    pin_job(turn.clone(), &format!(r#"{{"Turn":{{{released_fields},"events":"Neutral"}}}}"#));
    let released: Turn = serde_json::from_str(&format!("{{{released_fields}}}")).unwrap();
    assert_eq!(released, Turn { events: EventFormat::Native, ..turn });
}

#[test]
fn a_conversation_cannot_name_a_file_outside_its_folder() {
    assert!(serde_json::from_str::<Request>(r#"{"Start":{"Save":{"Conversation":"../token"}}}"#).is_err());
}

#[test]
fn replies_keep_their_form() {
    pin(Reply::NativeEvent(json!({"type": "system"})), r#"{"Agent":{"type":"system"}}"#);
    pin(Reply::Audit("line".into()), r#"{"Audit":"line"}"#);
    pin(Reply::Listening(53), r#"{"Listening":53}"#);
    pin(Reply::Failed("why".into()), r#"{"Failed":"why"}"#);
    pin(Reply::Closed(Ok(vec!["c".into()])), r#"{"Closed":{"Ok":["c"]}}"#);
    pin(Reply::Closed(Err("why".into())), r#"{"Closed":{"Err":"why"}}"#);
}

#[test]
fn results_keep_their_form() {
    let sandbox = SandboxIdentity { claim: "c".parse().unwrap(), pod_uid: "u".into(), started: None };
    pin_result::<ClaimSandbox>(sandbox, r#"{"claim":"c","pod_uid":"u","started":null}"#);
    pin_result::<RunCommand>(CommandEnd::Exited(7), "7");
    pin_result::<RunCommand>(CommandEnd::TimedOut, "null");
    pin_result::<RunUserCommand>(CommandReport::new(CommandEnd::TimedOut, Vec::new()), "null");
    let denial = Denial { request: "GET a".into(), count: 1, reason: "no".into(), to_allow: None };
    pin_result::<RunUserCommand>(
        CommandReport::new(CommandEnd::Exited(7), vec![denial]),
        r#"{"end":7,"denials":[{"request":"GET a","count":1,"reason":"no"}]}"#,
    );
    pin_result::<Turn>(AgentExit { exit_code: None, stderr: "x".into() }, r#"{"exit_code":null,"stderr":"x"}"#);
    pin_result::<HasFile>(Presence::Present, "true");
    pin_result::<FetchFile>(Presence::Absent, "false");
    pin_result::<RestoreFile>((), "null");
    pin_result::<ServeMcp>((), "null");
}

#[test]
fn neutral_events_keep_their_form() {
    let pin_event = |event, json: &str| pin(Reply::Event(event), &format!(r#"{{"Event":{json}}}"#));
    let id = || CallId("1".into());
    pin_event(
        AgentEvent::Started { hands: HandsStatus::NotConnected { status: "failed".into() }, foreign_tools: Vec::new() },
        r#"{"Started":{"hands":{"NotConnected":{"status":"failed"}},"foreign_tools":[]}}"#,
    );
    pin_event(
        AgentEvent::ModelRetry { http_status: Some(429), error: "e".into() },
        r#"{"ModelRetry":{"http_status":429,"error":"e"}}"#,
    );
    pin_event(AgentEvent::Queued { place: 2 }, r#"{"Queued":{"place":2}}"#);
    pin_event(AgentEvent::Admitted, r#""Admitted""#);
    pin_event(AgentEvent::Text("t".into()), r#"{"Text":"t"}"#);
    pin_event(
        AgentEvent::ToolCall { id: id(), tool: "t".into(), input: json!({}) },
        r#"{"ToolCall":{"id":"1","tool":"t","input":{}}}"#,
    );
    pin_event(
        AgentEvent::ToolResult { id: id(), content: "c".into(), is_error: true },
        r#"{"ToolResult":{"id":"1","content":"c","is_error":true}}"#,
    );
    let outcome = AgentOutcome::Answered("a".into());
    pin_event(
        AgentEvent::Finished(AgentResult { conversation_cost_usd: Some(0.5), ..AgentResult::new(outcome) }),
        concat!(
            r#"{"Finished":{"outcome":{"Answered":"a"},"#,
            r#""tokens":{"input":0,"output":0,"cache_read":0,"cache_write":0},"conversation_cost_usd":0.5}}"#
        ),
    );
}

#[test]
fn a_start_that_cannot_be_read_counts_as_one_without_the_hands() {
    let servers = json!([{"name": "hands", "status": "connected"}]);
    let line = json!({"type": "system", "subtype": "init", "mcp_servers": servers, "tools": [{"name": "Bash"}]});
    let hands = HandsStatus::NotConnected { status: "missing".into() };
    assert_eq!(claude_stream::events(&line), [AgentEvent::Started { hands, foreign_tools: Vec::new() }]);
}

#[test]
fn an_unknown_block_does_not_hide_the_blocks_beside_it() {
    let blocks = json!([{"type": "thinking", "thinking": "hm"}, {"type": "text"}, {"type": "text", "text": "hi"}]);
    let line = json!({"type": "assistant", "message": {"content": blocks}});
    assert_eq!(claude_stream::events(&line), [AgentEvent::Text("hi".into())]);
}

#[test]
fn lines_that_say_nothing_about_the_turn_give_no_event() {
    let lines = [
        json!({"type": "system", "subtype": "compact_boundary"}),
        json!({"type": "user", "message": {"content": "a prompt"}}),
        json!({"type": "user", "message": {"content": [{"type": "text", "text": "not the model's"}]}}),
        Value::Null,
    ];
    for line in lines {
        assert_eq!(claude_stream::events(&line), [], "{line}");
    }
}

//! Turns, from streams that Claude Code really printed.

use std::future::pending;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::report::{Ending, Stop, TurnReport};
use super::run::{new_conversation, run};
use super::view::describe;
use crate::operator::target::connection::fake::FakeBrain;
use crate::operator::ui::{Exit, Failure};
use crate::shared::link::agent::{AgentEvent, CallId, HandsStatus};
use crate::shared::link::claude_stream;
use crate::shared::link::jobs::{AgentExit, Turn};
use crate::shared::link::protocol::{Reply, Request};

const LIMIT: Duration = Duration::from_secs(60);

/// The lines of a recording, as a brain that knows no neutral events sends them.
fn recorded(name: &str) -> Vec<Reply> {
    let path = format!("{}/tests/recorded/claude-code/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let lines = std::fs::read_to_string(path).unwrap();
    lines.lines().map(|line| Reply::NativeEvent(serde_json::from_str(line).unwrap())).collect()
}

fn neutral(replies: Vec<Reply>) -> Vec<Reply> {
    let events = |reply| match reply {
        Reply::NativeEvent(line) => claude_stream::events(&line),
        _ => Vec::new(),
    };
    replies.into_iter().flat_map(events).map(Reply::Event).collect()
}

struct Played {
    report: anyhow::Result<TurnReport>,
    shown: Vec<String>,
}

impl Played {
    fn failure(self) -> Failure {
        self.report.unwrap().outcome.unwrap_err()
    }
}

/// Runs a turn, while `script` plays the brain from the start of the job on.
async fn play_with(interrupted: impl Future<Output = ()>, script: impl AsyncFnOnce(&FakeBrain)) -> Played {
    let brain = FakeBrain::default();
    let connection = brain.connect().await.unwrap();
    let mut shown = Vec::new();
    let turn = Turn::new("Add.".into(), new_conversation());
    let stop = async {
        interrupted.await;
        Stop::interrupted()
    };
    let running = run(&connection.jobs, turn, LIMIT, stop, |event| shown.push(describe(&event)));
    let playing = async {
        brain.job().await;
        script(&brain).await;
    };
    let (report, ()) = tokio::join!(running, playing);
    Played { report, shown }
}

fn end_with(brain: &FakeBrain, replies: &[Reply], exit_code: i32) {
    for reply in replies {
        brain.link.send(reply);
    }
    brain.finish::<Turn>(AgentExit { exit_code: Some(exit_code), stderr: "last words".into() });
}

async fn play(replies: Vec<Reply>, exit_code: i32) -> Played {
    play_with(pending(), async |brain| end_with(brain, &replies, exit_code)).await
}

#[tokio::test(start_paused = true)]
async fn a_turn_is_shown_and_reported_alike_from_native_lines_and_from_neutral_events() {
    for replies in [recorded("answer"), neutral(recorded("answer"))] {
        let played = play(replies, 0).await;
        let expected = [
            "create_sandbox",
            "sandbox-claim-1",
            "Now a sum.",
            "execute_command expr 40 + 2",
            "42",
            "get_sandbox_status",
            "Sandbox claim 'none' is not found.",
        ];
        assert_eq!(played.shown, expected);
        let report = played.report.unwrap();
        assert_eq!(report.summary(), "0.0s · 3 tool calls · 492 tokens in, 40 out · $0.0025");
        insta::allow_duplicates! {
            insta::assert_snapshot!("report", serde_json::to_string_pretty(&report).unwrap());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_stopped_the_agent_is_named_with_its_flag() {
    for (recording, hint) in [("max-turns", "raise --max-turns"), ("max-budget", "raise --max-budget-usd")] {
        assert_eq!(play(recorded(recording), 1).await.failure().hint.unwrap(), hint);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_shown_and_a_refusal_is_no_answer() {
    let played = play(recorded("throttled"), 1).await;
    assert_eq!(played.shown, ["the model call failed (429 rate_limit); trying again"]);
    let json = serde_json::to_value(played.report.unwrap()).unwrap();
    assert_eq!(json["ok"], false);
    assert_eq!(json["answer"], Value::Null);
    assert_eq!(json["error"], "the agent failed: API Error: Request rejected (429) · Too many requests, please wait.");
}

#[tokio::test(start_paused = true)]
async fn each_refusal_by_bedrock_gets_its_own_hint() {
    let hints = [
        "Have an administrator invoke it once",
        "use-case form",
        "organisation denies the call",
        "permissions boundary must allow",
        "`bh setup` repairs the role",
        "must be an inference profile",
        "higher quota",
    ];
    for (refusal, hint) in itertools::zip_eq(recorded("bedrock-refusals"), hints) {
        let failure = play(vec![refusal], 1).await.failure();
        assert_eq!(failure.exit, Exit::Failed);
        assert!(failure.hint.as_ref().unwrap().contains(hint), "{failure:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_needs_both_a_result_and_a_clean_exit() {
    let failure = play(Vec::new(), 0).await.failure();
    assert_eq!(failure.message, "the agent ended without a result (exit code 0): last words");
    let failure = play(recorded("answer"), 1).await.failure();
    assert_eq!(failure.message, r#"the agent answered "It is 42.", but then failed (exit code 1): last words"#);
}

#[tokio::test(start_paused = true)]
async fn a_failure_without_a_reason_shows_how_the_agent_ended() {
    let result = json!({"type": "result", "subtype": "error_during_execution", "errors": []});
    let failure = play(vec![Reply::NativeEvent(result)], 1).await.failure();
    assert_eq!(failure.message, "the agent failed and gave no reason (exit code 1): last words");
}

#[tokio::test(start_paused = true)]
async fn an_agent_without_its_hands_fails_although_it_reports_success() {
    let failure = play(recorded("no-hands"), 0).await.failure();
    assert_eq!(failure.message, "the hands server did not connect (its status is failed), so the agent may not run");
}

#[tokio::test(start_paused = true)]
async fn an_agent_with_a_tool_of_its_own_is_stopped_at_once() {
    let servers = json!([{"name": "hands", "status": "connected"}]);
    let init = json!({"type": "system", "subtype": "init", "mcp_servers": servers, "tools": ["mcp__hands__x", "Bash"]});
    let played = play_with(pending(), async |brain| {
        brain.link.send(&Reply::NativeEvent(init));
        assert_eq!(brain.request().await, Request::Interrupt);
        end_with(brain, &[], 0);
    });
    assert_eq!(played.await.failure().message, "the agent has tools of its own (Bash), so it may not run");
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_turn_still_reports_its_cost() {
    let played = play_with(async {}, async |brain| {
        assert_eq!(brain.request().await, Request::Interrupt);
        end_with(brain, &recorded("answer"), 0);
    });
    let report = played.await.report.unwrap();
    assert!(report.cost.unwrap().usd() > 0.002);
    assert_eq!(report.outcome.unwrap_err().exit, Exit::Interrupted);
}

#[tokio::test(start_paused = true)]
async fn a_turn_times_out_even_if_the_brain_never_reports_its_end() {
    let started = Instant::now();
    let played = play_with(pending(), async |brain| assert_eq!(brain.request().await, Request::Interrupt)).await;
    let expected = "the turn timed out after 60 s, and the brain did not confirm that the agent has stopped";
    assert_eq!(played.report.unwrap_err().to_string(), expected);
    assert_eq!(started.elapsed().as_secs(), 68);
}

#[tokio::test(start_paused = true)]
async fn a_queued_turn_says_so_and_keeps_its_whole_time_limit() {
    let played = play_with(pending(), async |brain| {
        brain.link.send(&Reply::Event(AgentEvent::Queued { place: 2 }));
        sleep(LIMIT * 3 / 4).await;
        brain.link.send(&Reply::Event(AgentEvent::Admitted));
        sleep(LIMIT * 3 / 4).await;
        end_with(brain, &recorded("answer"), 0);
    });
    let played = played.await;
    assert!(played.shown[0].ends_with("number 2 in the queue"), "{:?}", played.shown);
    assert_eq!(played.report.unwrap().outcome.unwrap(), "It is 42.");
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_never_left_the_queue_did_not_time_out() {
    let played = play_with(pending(), async |brain| {
        brain.link.send(&Reply::Event(AgentEvent::Queued { place: 1 }));
        assert_eq!(brain.request().await, Request::Interrupt);
        brain.finish::<Turn>(AgentExit { exit_code: None, stderr: String::new() });
    });
    assert_eq!(played.await.failure().message, "the turn was still in the brain's queue after 60 s");
}

#[tokio::test(start_paused = true)]
async fn results_are_shortened_and_name_their_call_when_several_wait() {
    let call = |id: &str, tool: &str, input| AgentEvent::ToolCall { id: CallId(id.into()), tool: tool.into(), input };
    let result = |id: &str, content: Value| AgentEvent::ToolResult {
        id: CallId(id.into()),
        content: content.to_string(),
        is_error: false,
    };
    let events = [
        AgentEvent::Started { hands: HandsStatus::Connected, foreign_tools: Vec::new() },
        call("a", "execute_command", json!({"command": "seq\n9", "timeout": 5})),
        call("b", "http_request", json!({"url": "https://example.com", "body": "abc"})),
        result("b", json!({"status": 200, "body": "ok"})),
        result("a", json!({"exit_code": 3, "stdout": "1\n2\n3\n4\n5\n6\n7\n8\n9\n", "note": "odd"})),
    ];
    let expected = [
        "execute_command seq\\n9 timeout=5",
        "http_request https://example.com (3 bytes)",
        "http_request https://example.com (3 bytes): HTTP 200 ok",
        "1\n2\n3\n4\n… 2 more lines\n7\n8\n9\nexit 3 odd",
    ];
    assert_eq!(play(events.map(Reply::Event).into(), 0).await.shown, expected);
}

#[tokio::test(start_paused = true)]
async fn the_ending_tells_a_limit_from_a_refusal_from_a_crash() {
    let refusal = json!({"type": "result", "subtype": "success", "is_error": true, "stop_reason": "refusal"});
    for (replies, exit_code, ending) in [
        (recorded("answer"), 0, Ending::Succeeded),
        (recorded("max-turns"), 1, Ending::Limit),
        (recorded("max-budget"), 1, Ending::Limit),
        (vec![Reply::NativeEvent(refusal)], 1, Ending::Refused),
        (recorded("throttled"), 1, Ending::Failed),
        (Vec::new(), 137, Ending::Crashed),
    ] {
        assert_eq!(play(replies, exit_code).await.report.unwrap().ending, ending);
    }
}

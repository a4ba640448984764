//! Showing, filtering, following and replaying audit logs.

use std::cell::RefCell;
use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::brain::{journal_start, merge};
use super::{Filter, LogFiles, Replay, describe};
use crate::shared::audit::{AuditRecord, ChainHead, Decision, RUN_TOOL, RecordKind, UNPOLICED_RULE, split};
use crate::shared::policy::Policy;

const CHECK_BEFORE_DISPATCH: &str = include_str!("../../../policies/examples/check-before-dispatch.dw");

fn allowed(session: &str, tool: &str, input: Value) -> AuditRecord {
    let request = AuditRecord::request(&session.parse().unwrap(), tool, input);
    AuditRecord { time: Timestamp::UNIX_EPOCH, decision: Decision::Allow, rule: "all".into(), ..request }
}

fn dispatch(session: &str, method: &str) -> AuditRecord {
    let input = json!({
        "host": "orders.example.com", "port": 443, "method": method,
        "path": "/orders/1/dispatch", "query": "", "bytes": 0,
    });
    allowed(session, "http_request", input)
}

fn outcome(decision: &AuditRecord, output: Value) -> AuditRecord {
    AuditRecord { event: RecordKind::Outcome, output, millis: Some(7), ..decision.clone() }
}

/// A log in which session `a` checks an order and dispatches it, and session `b` then dispatches it unchecked.
fn dispatch_log() -> String {
    let check = dispatch("a", "GET");
    let refused = AuditRecord { decision: Decision::Refuse, ..dispatch("a", "POST") };
    let mut head = ChainHead::default();
    let records = [check.clone(), outcome(&check, json!({"status": 200})), refused, dispatch("a", "POST")];
    let mut lines = records.map(|record| head.seal(record)).to_vec();
    lines.push(ChainHead::default().seal(dispatch("b", "POST")));
    lines.join("\n")
}

fn replay(policy: &str, log: &str) -> Replay {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, log).unwrap();
    Replay::run(
        &Policy::parse("test", policy, &Default::default()).unwrap(),
        &Default::default(),
        &LogFiles::File(file.path().into()),
        None,
    )
    .unwrap()
}

fn replayed_decisions(policy: &str) -> Vec<Decision> {
    let replay = replay(policy, &dispatch_log());
    assert_eq!(replay.chains.faults, []);
    replay.calls.iter().map(|call| call.decision).collect()
}

#[test]
fn each_record_is_one_safe_line() {
    let command = allowed("s", "execute_command", json!({"sandbox_claim_name": "c", "command": "ls\n\u{1b}[2J"}));
    let request = dispatch("s", "GET");
    let status = allowed("s", "get_sandbox_status", json!({"sandbox_claim_name": "c"}));
    let records = [
        command.clone(),
        outcome(&command, json!({"exit_code": 3})),
        outcome(&request, json!({"status": 200})),
        AuditRecord { error: Some("cancelled".into()), ..outcome(&status, Value::Null) },
        AuditRecord { decision: Decision::Refuse, error: Some("no such tool".into()), ..allowed("s", "x", json!({})) },
        AuditRecord { policy: Some("0123456789abcdef".into()), caller: Some("alice".into()), ..status.clone() },
    ];
    insta::assert_snapshot!(records.map(|record| describe(&record).unwrap()).join("\n"), @r"
    1970-01-01T00:00:00Z s allow  execute_command ls\n\u{1b}[2J [all]
    1970-01-01T00:00:00Z s done   execute_command ls\n\u{1b}[2J → exit code 3, 7 ms
    1970-01-01T00:00:00Z s done   http_request GET orders.example.com:443/orders/1/dispatch → status 200, 7 ms
    1970-01-01T00:00:00Z s error  get_sandbox_status c → cancelled
    1970-01-01T00:00:00Z s refuse x [no such tool]
    1970-01-01T00:00:00Z s allow  get_sandbox_status c [all] policy 0123456789ab by alice
    ");
}

#[test]
fn a_session_is_chosen_by_its_whole_name_or_its_id() {
    let id = "my-fix-faf8c694a838".parse().unwrap();
    let chooses = |wanted: &str| Filter { session: Some(wanted.into()), ..Filter::default() }.includes_session(&id);
    assert!(chooses("my-fix"));
    assert!(chooses("my-fix-faf8c694a838"));
    assert!(!chooses("my"));
}

#[test]
fn a_filter_hides_other_tools_allowed_calls_and_old_records() {
    let record = dispatch("s", "GET");
    let now = record.time + Duration::from_secs(60);
    let shows = |filter: Filter| filter.includes(&record, now);
    assert!(shows(Filter { tool: Some("http_request".into()), ..Filter::default() }));
    assert!(!shows(Filter { tool: Some("list_files".into()), ..Filter::default() }));
    assert!(shows(Filter { max_age: Some(Duration::from_secs(60)), ..Filter::default() }));
    assert!(!shows(Filter { max_age: Some(Duration::from_secs(59)), ..Filter::default() }));

    let only_denied = Filter { only_denied: true, ..Filter::default() };
    assert!(!only_denied.includes(&record, now));
    assert!(only_denied.includes(&AuditRecord { decision: Decision::Refuse, ..record }, now));
}

#[test]
fn a_replay_keeps_each_sessions_history_apart_and_skips_refused_calls() {
    assert_eq!(replayed_decisions(CHECK_BEFORE_DISPATCH), [Decision::Allow, Decision::Allow, Decision::Deny]);
}

#[test]
fn a_call_that_is_now_denied_loses_its_outcome() {
    let no_checks = r#"forbid (principal, action == Bh::Action::"http_request", resource)
        when { context.input.method == "GET" };"#;
    assert_eq!(replayed_decisions(&format!("{CHECK_BEFORE_DISPATCH}\n{no_checks}")), [Decision::Deny; 3]);
}

#[tokio::test(start_paused = true)]
async fn following_waits_for_the_end_of_a_line_and_repeats_none() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s.jsonl");
    fs::write(&path, "one\ntw").unwrap();
    let files = LogFiles::Folder(folder.path().to_owned());
    let seen = RefCell::new(Vec::new());
    let mut following = Box::pin(files.follow(|line| seen.borrow_mut().push(line.to_owned())));

    tokio::time::timeout(Duration::from_secs(1), &mut following).await.unwrap_err();
    assert_eq!(*seen.borrow(), ["one\n"]);

    fs::write(&path, "one\ntwo\n").unwrap();
    tokio::time::timeout(Duration::from_secs(1), &mut following).await.unwrap_err();
    assert_eq!(*seen.borrow(), ["one\n", "two\n"]);

    fs::write(&path, "new\n").unwrap();
    tokio::time::timeout(Duration::from_secs(1), &mut following).await.unwrap_err();
    assert_eq!(*seen.borrow(), ["one\n", "two\n", "new\n"]);
}

#[test]
fn a_rule_about_history_tells_long_inputs_apart_by_their_ends() {
    let on_order = |method, order| {
        let mut record = dispatch("s", method);
        record.input["path"] = format!("/orders/{}{order}", "0".repeat(30_000)).into();
        record
    };
    let check = on_order("GET", 1);
    let records = [check.clone(), outcome(&check, json!({"status": 200})), on_order("POST", 2), on_order("POST", 1)];
    let mut head = ChainHead::default();
    let lines: Vec<String> = records.into_iter().flat_map(split).map(|record| head.seal(record)).collect();

    let whole = replay(CHECK_BEFORE_DISPATCH, &lines.join("\n"));
    let decisions: Vec<Decision> = whole.calls.iter().map(|call| call.decision).collect();
    assert_eq!(decisions, [Decision::Allow, Decision::Deny, Decision::Allow]);
    assert_eq!(replay(CHECK_BEFORE_DISPATCH, &lines[1..].join("\n")).incomplete_calls, 1);
}

#[test]
fn a_replay_leaves_out_what_no_policy_is_asked_about() {
    let named_verify = |session| AuditRecord { rule: UNPOLICED_RULE.into(), ..dispatch(session, "GET") };
    let records = [allowed("run-1", RUN_TOOL, json!({"command": "ls"})), named_verify("verify-1"), named_verify("s")];
    let log = records.map(|record| ChainHead::default().seal(record)).join("\n");
    let calls = replay(CHECK_BEFORE_DISPATCH, &log).calls;
    assert_eq!(calls.iter().map(|call| call.session.as_str()).collect::<Vec<_>>(), ["s"]);
}

#[test]
fn the_journal_and_the_log_give_each_line_once_by_time_and_no_session_is_reordered() {
    let line = |session, second| {
        let time = Timestamp::from_second(second).unwrap();
        ChainHead::default().seal(AuditRecord { time, ..dispatch(session, "GET") })
    };
    let [forgotten, first, between, late, stepped_back] =
        [line("old", 0), line("a", 1), line("b", 2), line("a", 4), line("a", 3)];
    let journal = format!("{first}\n{late}\n{stepped_back}\n{between}\n");
    let printed = [forgotten.clone(), "an entry of the log".into(), late.clone()];
    assert_eq!(merge(&journal, &printed), [forgotten, first, between, late, stepped_back]);
}

#[test]
fn the_journal_covers_the_pods_life_or_the_last_week() {
    let pod = serde_json::from_value(json!({"metadata": {"creationTimestamp": "2030-01-01T00:00:00Z"}})).unwrap();
    let start_on = |day: &str| journal_start(&pod, format!("{day}T00:00:00Z").parse().unwrap()).to_string();
    assert_eq!(start_on("2030-01-03"), "2030-01-01T00:00:00Z");
    assert_eq!(start_on("2030-01-20"), "2030-01-13T00:00:00Z");
}

//! The gate's order, its records and its history, with an audit sink in memory.

use std::future::pending;

use futures::FutureExt;
use futures::future::join_all;
use itertools::Itertools;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{CallKind, Content, Enforcement, Gate, PolicyOutput, Summary};
use crate::pod::journal::memory::MemorySink;
use crate::pod::rules::RulesSource;
use crate::pod::sandbox::fake::session;
use crate::shared::audit::AuditRecord;
use crate::shared::digest::sha256;
use crate::shared::policy::SANDBOX_REQUEST;
use crate::shared::role::RoleName;
use crate::shared::rules::{RoleRules, Rules};
use crate::shared::tools::{ErrorCode, ToolError, ToolName};

mod approvals;
mod shared_history;

const ALLOW_ALL: &str = r#"@id("all") permit (principal, action, resource);"#;
const DENY_ALL: &str = r#"@id("none") @description("Not today.") forbid (principal, action, resource);"#;
/// This policy reads history. It stops deployments after three have failed.
const COOLDOWN: &str = include_str!("../../../policies/examples/deployment-cooldown.dw");

#[derive(Debug)]
struct Answered(u16);

impl Summary for Answered {
    fn output(&self) -> Option<PolicyOutput> {
        Some(PolicyOutput::Status(self.0))
    }
}

fn gate(policy: &str, sink: &MemorySink) -> Gate {
    Gate::new(session("chat").id, fixed(policy), Enforcement::Policed, sink.clone())
}

fn fixed(policy: &str) -> RulesSource {
    RulesSource { file: "no-newer-rules".into(), initial: Rules::with_policy(policy), role: RoleName::DEFAULT }
}

/// A gate that starts with `ALLOW_ALL`, and takes newer rules from a file in `folder`.
fn changing_gate(folder: &TempDir, sink: &MemorySink) -> Gate {
    let rules = RulesSource { file: folder.path().join("rules"), ..fixed(ALLOW_ALL) };
    Gate::new(session("chat").id, rules, Enforcement::Policed, sink.clone())
}

fn change_policy(gate: &Gate, policy: &str) {
    std::fs::write(&gate.rules.file, json!(Rules::with_policy(policy)).to_string()).unwrap();
}

fn request(method: &str, path: &str) -> Value {
    json!({"host": "deploy.example.com", "port": 443, "method": method, "path": path, "query": "", "bytes": 0})
}

async fn deploy(gate: &Gate, work: impl Future<Output = Result<Answered, ToolError>>) -> Result<Answered, ToolError> {
    gate.pass(ToolName::HttpRequest, request("POST", "/deployments"), work).await
}

async fn pass_request(
    gate: &Gate,
    input: Value,
    work: impl Future<Output = Result<Answered, ToolError>>,
) -> Result<Answered, ToolError> {
    gate.pass_action(SANDBOX_REQUEST, CallKind::Request, input, async { Ok(Content::default()) }, work).await
}

/// Gives other calls a chance to run before it answers.
async fn failing_deployment() -> Result<Answered, ToolError> {
    tokio::task::yield_now().await;
    Ok(Answered(500))
}

async fn must_not_run() -> Result<Answered, ToolError> {
    panic!("the call ran")
}

fn log(sink: &MemorySink) -> Vec<String> {
    let describe = |record: &AuditRecord| {
        let error = record.error.as_deref().unwrap_or("-");
        format!("{:?} {} {error}", record.event, record.decision)
    };
    sink.records().iter().map(describe).collect()
}

#[tokio::test]
async fn the_decision_is_recorded_before_the_work_and_the_outcome_after_it() {
    let sink = MemorySink::default();
    let work = async {
        assert_eq!(log(&sink), ["Decision allow -"]);
        Ok(Answered(201))
    };
    deploy(&gate(ALLOW_ALL, &sink), work).await.unwrap();
    assert_eq!(log(&sink), ["Decision allow -", "Outcome allow -"]);
    assert!(sink.records().iter().map(|record| &record.call).all_equal());
    assert_eq!(sink.records()[1].output, json!({"status": 201}));
}

#[tokio::test]
async fn a_denied_call_does_not_run_unless_the_gate_is_unpoliced() {
    let sink = MemorySink::default();
    let error = deploy(&gate(DENY_ALL, &sink), must_not_run()).await.unwrap_err();
    assert_eq!(error.message, "Denied by the operator's policy (rule: none). Not today.");
    assert_eq!(log(&sink), ["Decision deny -"]);

    let unpoliced = Gate::new(session("chat").id, fixed(DENY_ALL), Enforcement::Unpoliced, sink.clone());
    deploy(&unpoliced, failing_deployment()).await.unwrap();
    assert_eq!(sink.records()[1].rule, "verify");
}

#[tokio::test]
async fn a_call_that_cannot_be_decided_or_recorded_does_not_run() {
    let sink = MemorySink::default();
    let undecided = deploy(&gate("permit (", &sink), must_not_run()).await.unwrap_err();
    assert_eq!(undecided.code, ErrorCode::GateUnavailable);

    sink.set_full(true);
    let unrecorded = deploy(&gate(ALLOW_ALL, &sink), must_not_run()).await.unwrap_err();
    assert_eq!(unrecorded.message, "Denied by the operator's policy, which cannot be applied: the log is full");
}

#[tokio::test]
async fn after_a_failed_write_the_history_is_what_the_log_holds() {
    let sink = MemorySink::default();
    let gate = gate(COOLDOWN, &sink);
    for _ in 0..3 {
        let fill_the_log = async {
            sink.set_full(true);
            Ok(Answered(500))
        };
        deploy(&gate, fill_the_log).await.unwrap();
        sink.set_full(false);
    }
    // None of the three failures reached the log, so none counts.
    deploy(&gate, failing_deployment()).await.unwrap();
}

#[tokio::test]
async fn a_call_is_recorded_whether_it_is_cancelled_in_the_queue_or_while_it_runs() {
    let sink = MemorySink::default();
    let gate = gate(COOLDOWN, &sink);
    let mut running = Box::pin(deploy(&gate, pending()));
    assert!(running.as_mut().now_or_never().is_none());
    assert!(deploy(&gate, must_not_run()).now_or_never().is_none());
    drop(running);
    assert_eq!(
        log(&sink),
        ["Decision allow -", "Decision refuse cancelled before its turn", "Outcome allow cancelled"]
    );
}

#[tokio::test]
async fn calls_run_side_by_side_when_no_rule_reads_history() {
    let sink = MemorySink::default();
    let gate = gate(ALLOW_ALL, &sink);
    join_all([deploy(&gate, failing_deployment()), deploy(&gate, failing_deployment())]).await;
    assert_eq!(log(&sink), ["Decision allow -", "Decision allow -", "Outcome allow -", "Outcome allow -"]);
}

#[tokio::test]
async fn a_later_gate_replays_its_own_sessions_history() {
    let sink = MemorySink::default();
    let first = gate(COOLDOWN, &sink);
    for _ in 0..3 {
        deploy(&first, failing_deployment()).await.unwrap();
    }
    let error = deploy(&gate(COOLDOWN, &sink), must_not_run()).await.unwrap_err();
    assert_eq!(error.rule.as_deref(), Some("deployment_cooldown"));

    let other_session = Gate::new(session("other").id, fixed(COOLDOWN), Enforcement::Policed, sink.clone());
    deploy(&other_session, failing_deployment()).await.unwrap();
}

#[tokio::test]
async fn an_input_past_the_limit_is_refused_before_the_policy_sees_it() {
    let sink = MemorySink::default();
    let input = request("GET", &"/".repeat(256 * 1024));
    let error = gate(ALLOW_ALL, &sink).pass(ToolName::HttpRequest, input, must_not_run()).await.unwrap_err();
    assert_eq!(error.code, ErrorCode::InvalidArgument);
    assert_eq!(log(&sink), [format!("Decision refuse {}", error.message)]);
}

#[tokio::test]
async fn a_new_policy_decides_the_next_call_on_the_whole_history_and_is_named_in_its_record() {
    let (folder, sink) = (TempDir::new().unwrap(), MemorySink::default());
    let gate = changing_gate(&folder, &sink);
    deploy(&gate, failing_deployment()).await.unwrap();
    deploy(&gate, failing_deployment()).await.unwrap();
    let mut third = Box::pin(deploy(&gate, failing_deployment()));
    assert!(third.as_mut().now_or_never().is_none());

    // The call under the new policy waits for the one that began under the old, whose failure then counts.
    change_policy(&gate, COOLDOWN);
    let (fourth, third) = tokio::join!(biased; deploy(&gate, must_not_run()), third);
    third.unwrap();
    assert_eq!(fourth.unwrap_err().rule.as_deref(), Some("deployment_cooldown"));
    let policies: Vec<String> = sink.records().into_iter().filter_map(|record| record.policy).dedup().collect();
    assert_eq!(policies, [sha256(ALLOW_ALL), sha256(COOLDOWN)]);
}

#[tokio::test]
async fn rules_that_cannot_be_used_stop_every_call_on_the_record_until_they_are_mended() {
    let (folder, sink) = (TempDir::new().unwrap(), MemorySink::default());
    let gate = changing_gate(&folder, &sink);
    let spoil_the_rules = async {
        std::fs::write(&gate.rules.file, "{").unwrap();
        Ok(Answered(201))
    };
    deploy(&gate, spoil_the_rules).await.unwrap();
    assert_eq!(deploy(&gate, must_not_run()).await.unwrap_err().code, ErrorCode::GateUnavailable);
    change_policy(&gate, "permit (");
    assert_eq!(deploy(&gate, must_not_run()).await.unwrap_err().code, ErrorCode::GateUnavailable);
    let decisions: Vec<String> = sink.records().iter().map(|record| record.decision.to_string()).collect();
    assert_eq!(decisions, ["allow", "allow", "refuse", "refuse"]);

    change_policy(&gate, ALLOW_ALL);
    deploy(&gate, failing_deployment()).await.unwrap();
}

/// The policy stops a sandbox's deployments, as `COOLDOWN` does the tool's.
fn gateway_cooldown() -> String {
    COOLDOWN.replace("http_request", "sandbox_request").replace("unless {", "unless { false &&")
}

#[tokio::test]
async fn requests_during_a_command_do_not_wait_for_it_and_cannot_slip_past_a_count() {
    let gate = gate(&gateway_cooldown(), &MemorySink::default());
    let command = async {
        let deployments = (0..8).map(|_| pass_request(&gate, request("POST", "/deployments"), failing_deployment()));
        let answered = join_all(deployments).await.into_iter().flatten().count();
        assert_eq!(answered, 3);
        Ok(Answered(0))
    };
    gate.pass(ToolName::ExecuteCommand, json!({}), command).await.unwrap();
}

#[tokio::test]
async fn a_request_whose_outcome_no_rule_reads_waits_for_no_other() {
    let gate = gate(&gateway_cooldown(), &MemorySink::default());
    let mut deployment =
        Box::pin(pass_request(&gate, request("POST", "/deployments"), pending::<Result<Answered, _>>()));
    assert!(deployment.as_mut().now_or_never().is_none());
    let status = pass_request(&gate, request("GET", "/status"), async { Ok(Answered(200)) });
    assert!(status.now_or_never().is_some());
}

#[tokio::test]
async fn a_tool_call_and_a_request_at_once_share_one_count() {
    let policy = r#"permit (principal, action, resource);
        @id("once") forbid (principal, action, resource) when temporal {
            !(!(formerly within 1h Bh::Action::"http_request"::response{}) &&
              !(formerly within 1h Bh::Action::"sandbox_request"::response{}))
        };"#;
    let gate = gate(policy, &MemorySink::default());
    let by_program = pass_request(&gate, request("POST", "/deployments"), must_not_run());
    let (by_tool, by_program) = tokio::join!(biased; deploy(&gate, failing_deployment()), by_program);
    by_tool.unwrap();
    assert_eq!(by_program.unwrap_err().rule.as_deref(), Some("once"));
}

#[tokio::test]
async fn the_policy_sees_a_secret_in_a_query_and_the_log_does_not() {
    let policy = r#"permit (principal, action == Bh::Action::"http_request", resource)
        when { context.input.query == "secret_name=test" };"#;
    let sink = MemorySink::default();
    let mut input = request("GET", "/");
    input["query"] = "secret_name=test".into();
    gate(policy, &sink).pass(ToolName::HttpRequest, input, failing_deployment()).await.unwrap();
    let logged: Vec<Value> = sink.records().iter().map(|record| record.input["query"].clone()).collect();
    assert_eq!(logged, ["secret_name=removed"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_never_ends_does_not_hold_up_the_next_for_ever() {
    let gate = gate(&gateway_cooldown(), &MemorySink::default());
    let mut stuck = Box::pin(pass_request(&gate, request("POST", "/deployments"), pending::<Result<Answered, _>>()));
    assert!(stuck.as_mut().now_or_never().is_none());
    let next = pass_request(&gate, request("POST", "/deployments"), must_not_run()).await;
    assert_eq!(next.unwrap_err().code, ErrorCode::TimedOut);
}

/// A gate for one role of an install that has a reader and a writer, both held to `policy`.
fn gate_of(role: &str, policy: &str, sink: &MemorySink) -> Gate {
    let mut rules = RulesSource { role: role.parse().unwrap(), ..fixed(policy) };
    for name in ["reader", "writer"] {
        rules.initial.roles.insert(name.parse().unwrap(), RoleRules::example());
    }
    Gate::new(session("chat").id, rules, Enforcement::Policed, sink.clone())
}

#[tokio::test]
async fn the_role_is_the_principal_and_is_in_every_line() {
    let sink = MemorySink::default();
    let policy = r#"permit (principal == Bh::Agent::"writer", action, resource);
        permit (principal == Bh::Agent::"self", action, resource);"#;
    for (role, is_allowed) in [("writer", true), ("reader", false), ("default", true)] {
        assert_eq!(deploy(&gate_of(role, policy, &sink), failing_deployment()).await.is_ok(), is_allowed, "{role}");
    }
    let roles = sink.records().iter().map(|record| record.role.unwrap().to_string()).collect_vec();
    assert_eq!(roles, ["writer", "writer", "reader", "default", "default"]);
}

#[tokio::test]
async fn one_roles_calls_are_no_part_of_anothers_history() {
    let sink = MemorySink::default();
    for _ in 0..3 {
        deploy(&gate_of("writer", COOLDOWN, &sink), failing_deployment()).await.unwrap();
    }
    assert_eq!(deploy(&gate_of("writer", COOLDOWN, &sink), must_not_run()).await.unwrap_err().code, ErrorCode::Denied);
    deploy(&gate_of("reader", COOLDOWN, &sink), failing_deployment()).await.unwrap();
}

#[tokio::test]
async fn a_role_that_the_install_does_not_have_can_make_no_call() {
    let error = deploy(&gate_of("gone", ALLOW_ALL, &MemorySink::default()), must_not_run()).await.unwrap_err();
    assert_eq!(error.code, ErrorCode::GateUnavailable);
    assert!(error.message.ends_with("has no role gone; it has: default, reader, writer"), "{}", error.message);
}

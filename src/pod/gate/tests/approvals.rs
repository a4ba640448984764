//! Calls that wait for a person.

use std::time::Duration;

use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::{ALLOW_ALL, Answered, COOLDOWN, deploy, failing_deployment, gate, log, must_not_run, request};
use crate::pod::gate::{Approvals, Content, Gate};
use crate::pod::journal::memory::MemorySink;
use crate::shared::approval::{Answer, ApprovalRequest};
use crate::shared::tools::{ErrorCode, ToolError, ToolName};

const ASK: &str = r#"
    @id("ask") @approval("5m") @description("It is large.")
    forbid (principal, action == Bh::Action::"http_request", resource) when { context.input.bytes > 0 };
"#;

struct Rig {
    gate: Gate,
    sink: MemorySink,
    approvals: Approvals,
    _folder: TempDir,
}

impl Rig {
    /// The gate has `policy` and the rule `ASK`.
    fn new(policy: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let approvals = Approvals { requests: folder.path().join("requests"), answers: folder.path().join("answers") };
        let sink = MemorySink::default();
        let gate = gate(&format!("{policy}{ASK}"), &sink).with_approvals(approvals.clone());
        Self { gate, sink, approvals, _folder: folder }
    }

    async fn post(
        &self,
        body: &'static str,
        work: impl Future<Output = Result<Answered, ToolError>>,
    ) -> Result<Answered, ToolError> {
        let mut input = request("POST", "/deployments");
        input["bytes"] = body.len().into();
        self.gate.pass_with(ToolName::HttpRequest, input, Content::of_body(body.into()), work).await
    }

    async fn waiting_call(&self) -> ApprovalRequest {
        sleep(Duration::from_secs(1)).await;
        let [request] = self.approvals.list().unwrap().waiting.try_into().unwrap();
        request
    }

    fn answer(&self, request: ApprovalRequest, is_allowed: bool) {
        let ApprovalRequest { digest, expires, .. } = request;
        let answers = [Answer { digest, is_allowed, approver: "on-call".into(), expires }];
        std::fs::write(&self.approvals.answers, serde_json::to_vec(&answers).unwrap()).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_approval_lets_that_call_through_once_and_the_log_names_the_approver() {
    let rig = Rig::new(ALLOW_ALL);
    let person = async {
        let request = rig.waiting_call().await;
        assert_eq!([&request.body, &request.rule, &request.reason], ["v1", "ask", "It is large."]);
        rig.answer(request.clone(), true);
        request
    };
    let (outcome, request) = tokio::join!(rig.post("v1", failing_deployment()), person);
    outcome.unwrap();
    assert_eq!(log(&rig.sink), ["Decision wait -", "Decision allow -", "Outcome allow -"]);
    let allowed = &rig.sink.records()[1];
    assert_eq!(allowed.call, request.id);
    assert_eq!(allowed.approval.as_ref().unwrap().approver.as_deref(), Some("on-call"));
    assert_eq!(rig.approvals.list().unwrap().answered, [request.digest]);

    // The answer is still in its file, and the same call gets nothing from it.
    let started = Instant::now();
    let silence = rig.post("v1", must_not_run()).await.unwrap_err();
    assert_eq!(started.elapsed().as_secs(), 300);
    assert_eq!(silence.code, ErrorCode::Denied);
    assert!(silence.message.ends_with("(rule: ask). Nobody has approved this call within 5m."), "{}", silence.message);
    assert_eq!(rig.approvals.list().unwrap().waiting, []);
}

#[test]
fn the_digest_follows_the_head_and_all_of_the_body() {
    let record = crate::shared::audit::AuditRecord::request(&"chat".parse().unwrap(), "tool", request("POST", "/"));
    let digest = |head: &str, end: &str| {
        let content = Content { head: head.into(), body: ("x".repeat(100_000) + end).into() };
        content.request(&record, "", Duration::ZERO).digest
    };
    assert_eq!(digest("a", "a"), digest("a", "a"));
    assert_ne!(digest("a", "a"), digest("a", "b"));
    assert_ne!(digest("a", "a"), digest("b", "a"));
}

#[tokio::test(start_paused = true)]
async fn a_person_can_deny() {
    let rig = Rig::new(ALLOW_ALL);
    let person = async { rig.answer(rig.waiting_call().await, false) };
    let (outcome, ()) = tokio::join!(rig.post("v1", must_not_run()), person);
    assert_eq!(outcome.unwrap_err().rule.unwrap(), "ask");
    assert_eq!(log(&rig.sink), ["Decision wait -", "Decision deny A person has denied this call."]);
}

#[tokio::test(start_paused = true)]
async fn nobody_is_asked_about_a_call_that_is_denied_anyway() {
    let forbidding = format!(r#"{ALLOW_ALL} @id("never") forbid (principal, action, resource);"#);
    for (policy, rule) in [("", "default-deny"), (&forbidding, "never")] {
        let rig = Rig::new(policy);
        assert_eq!(rig.post("v1", must_not_run()).await.unwrap_err().rule.unwrap(), rule);
        assert_eq!(log(&rig.sink), ["Decision deny -"]);
    }
}

#[tokio::test(start_paused = true)]
async fn other_calls_go_on_meanwhile_and_an_approval_does_not_outrank_their_cooldown() {
    let rig = Rig::new(COOLDOWN);
    let meanwhile = async {
        let request = rig.waiting_call().await;
        for _ in 0..3 {
            deploy(&rig.gate, failing_deployment()).await.unwrap();
        }
        rig.answer(request, true);
    };
    let (outcome, ()) = tokio::join!(rig.post("v1", must_not_run()), meanwhile);
    assert_eq!(outcome.unwrap_err().rule.unwrap(), "deployment_cooldown");
}

#[tokio::test(start_paused = true)]
async fn an_approval_lifts_only_the_rules_that_the_person_was_shown() {
    let after_another = r#"@id("again") @approval forbid (principal, action, resource)
        when temporal { formerly within 1h Bh::Action::"http_request"::response{} };"#;
    let rig = Rig::new(&format!("{ALLOW_ALL}{after_another}"));
    let meanwhile = async {
        let request = rig.waiting_call().await;
        deploy(&rig.gate, failing_deployment()).await.unwrap();
        rig.answer(request, true);
    };
    let (outcome, ()) = tokio::join!(rig.post("v1", must_not_run()), meanwhile);
    assert!(outcome.unwrap_err().message.ends_with("Make the call again."));

    let person = async {
        let request = rig.waiting_call().await;
        assert_eq!(request.rule, "again, ask");
        rig.answer(request, true);
    };
    tokio::join!(rig.post("v1", failing_deployment()), person).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_call_that_has_waited_is_in_the_history_once() {
    let twice = r#"@id("twice") forbid (principal, action, resource) when temporal {
        exists (n: Long). ((count_within(1h, Bh::Action::"http_request"::request{})) == n && n > 2)
    };"#;
    let rig = Rig::new(&format!("{ALLOW_ALL}{twice}"));
    let person = async { rig.answer(rig.waiting_call().await, true) };
    tokio::join!(rig.post("v1", failing_deployment()), person).0.unwrap();
    deploy(&rig.gate, failing_deployment()).await.unwrap();
    assert_eq!(deploy(&rig.gate, must_not_run()).await.unwrap_err().rule.unwrap(), "twice");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_cancelled_while_it_waits_is_recorded_and_no_longer_listed() {
    let rig = Rig::new(ALLOW_ALL);
    tokio::select! {
        _ = rig.post("v1", must_not_run()) => panic!("the call did not wait"),
        _ = rig.waiting_call() => {}
    }
    assert_eq!(log(&rig.sink), ["Decision wait -", "Decision refuse cancelled while it waited for approval"]);
    assert_eq!(rig.sink.records()[1].rule, "ask");
    assert_eq!(rig.approvals.list().unwrap().waiting, []);
}

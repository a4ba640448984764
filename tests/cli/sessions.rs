//! `bh sessions`, on a session that a released `bh` stored.

use serde_json::{Value, json};

use crate::mock::fault::{Effect, Fault};
use crate::support::fixtures::{self, condition, copy_stored, live, object, session_claim};
use crate::support::{NAMESPACE, TestContext, assert_filtered_snapshot, assert_snapshot};

const SESSION: &str = "fix-faf8c694a838";
const CLAIM: &str = "sandbox-claim-e148c9bc";
/// An install's sessions are in a folder named after its namespace and its cluster's ARN.
const FOLDER: &str = "state/bh/sessions/brain-and-hands-fa5f6ddba3b7/fix";

fn with_expired_session() -> TestContext {
    let context = fixtures::installed();
    copy_stored("sessions/install/fix", &context, FOLDER);
    context
}

fn with_running_session() -> TestContext {
    let context = with_expired_session();
    let pod = json!({"spec": {"containers": [{"name": "sandboxd", "command": ["from-an-older-template"]}]}});
    let volume = json!({"metadata": {"name": "workspace"}, "spec": {}});
    let spec = json!({"podTemplate": pod, "volumeClaimTemplates": [volume]});
    context.world().put(object("agents.x-k8s.io/v1beta1", "Sandbox", CLAIM, json!({"spec": spec})));
    context.world().put(session_claim(CLAIM, SESSION));
    context
}

fn edit_session(context: &TestContext, edit: impl FnOnce(&mut Value)) {
    let path = format!("{FOLDER}/session.json");
    let mut session = serde_json::from_str(&context.read(&path)).unwrap();
    edit(&mut session);
    context.write(&path, session.to_string());
}

/// Puts the session on record as one whose `bh` was killed.
fn leave_uncollected(context: &TestContext, namespace_uid: &Value) {
    let uncollected = json!({"since": "2026-01-01T10:00:00Z", "namespace": NAMESPACE, "namespace_uid": namespace_uid});
    edit_session(context, |session| session["uncollected"] = uncollected);
}

fn uncollected_claims(context: &TestContext) -> usize {
    context.bh("changes list --uncollected --output json").succeeds().json().as_array().unwrap().len()
}

/// Plays the controller: once `bh` waits for it, the Sandbox reports this condition.
fn controller_reports(kind: &'static str) -> Fault {
    let report = Effect::race(move |world| {
        let mut sandbox = world.cluster.get("sandboxes", NAMESPACE, CLAIM).unwrap();
        let generation = sandbox["metadata"]["generation"].as_u64().unwrap();
        sandbox["status"] = json!({"conditions": [condition(kind, generation)]});
        world.put(sandbox);
        let mut claim = session_claim(CLAIM, SESSION);
        claim["status"]["conditions"] = json!([condition(kind, 1)]);
        world.put(claim);
    });
    Fault::at("WATCH sandboxes", report)
}

#[test]
fn the_list_shows_each_sessions_state() {
    let mut transcript = TestContext::new().text_and_json(&["sessions list"]);
    transcript += &with_expired_session().text_and_json(&["sessions list"]);
    transcript += &with_running_session().text_and_json(&["sessions list"]);
    let time_left = [(r"EXPIRES IN +", "EXPIRES IN  "), (r"ready  .*  sandbox-claim", "ready  [TIME]  sandbox-claim")];
    assert_filtered_snapshot("sessions_list", transcript, &time_left);
}

#[test]
fn a_session_is_suspended_and_resumes_with_the_current_token() {
    let context = with_running_session();
    let suspended = context.bh("sessions suspend fix --output json").fault(controller_reports("Suspended")).succeeds();
    assert_eq!(context.bh("sessions list --output json").succeeds().json()[0]["state"], "suspended");

    let resumed = context.bh("sessions resume fix --output json").fault(controller_reports("Ready")).succeeds();
    let command = "/spec/podTemplate/spec/containers/0/command";
    let template = live(&context, "sandboxtemplates", "hands");
    assert_eq!(live(&context, "sandboxes", CLAIM).pointer(command), template.pointer(command));
    assert_snapshot("sessions_suspend", format!("{suspended}{resumed}"));
}

#[test]
fn delete_releases_only_the_sessions_own_claim() {
    let context = with_running_session();
    edit_session(&context, |session| session["has_spoken"] = json!(false));
    context.world().put(session_claim("sandbox-claim-00000000", "another-session"));
    let deleted = context.bh("sessions delete fix --output json").succeeds();
    assert_eq!(deleted.writes(), [format!("DELETE sandboxclaims/{CLAIM}")]);
    assert!(!context.path(FOLDER).exists());
    assert_snapshot("sessions_delete", deleted);
}

#[test]
fn an_unknown_or_expired_session_is_refused() {
    let commands = ["sessions delete absent", "sessions suspend ../fix", "sessions suspend fix"];
    assert_snapshot("sessions_refused", with_expired_session().transcript(&commands));
}

#[test]
fn a_session_is_not_called_gone_while_the_brain_may_have_its_conversation() {
    let context = with_running_session();
    context
        .bh("sessions delete fix")
        .exits(3)
        .assert_says("may still have its conversation")
        .assert_never_says("is gone");
    assert!(!context.path(FOLDER).exists());
}

#[test]
fn a_session_whose_work_cannot_be_collected_is_not_deleted() {
    let context = with_running_session();
    leave_uncollected(&context, &Value::Null);
    let refused = context.bh("sessions delete fix").output();
    refused.assert_says("session fix was not deleted").assert_says(&format!("bh changes drop {CLAIM}"));
    assert!(!refused.writes().iter().any(|write| write.starts_with("DELETE")));
    assert_eq!(uncollected_claims(&context), 1);
}

#[test]
fn uncollected_work_is_listed_until_it_is_given_up() {
    let context = with_expired_session();
    leave_uncollected(&context, &Value::Null);
    let drop = format!("changes drop {CLAIM}");
    let commands = [
        "changes list",
        "changes list --uncollected --output json",
        "changes recover sandbox-claim-00000000",
        &drop,
        "changes list --uncollected",
        "changes recover",
    ];
    let age = [(r"AGE +STATE", "AGE  STATE"), (r"(e148c9bc  ).*?uncollected", "$1[AGE]  uncollected")];
    assert_filtered_snapshot("sessions_uncollected", context.transcript(&commands), &age);
    assert!(context.path(FOLDER).exists());
}

#[test]
fn a_missing_claim_is_called_gone_only_in_the_install_that_made_it() {
    let context = with_expired_session();
    leave_uncollected(&context, &json!("of-another-cluster"));
    context.bh("changes recover").exits_without_writes(3).assert_never_says("is gone");
    context.bh("changes recover --namespace another").succeeds().assert_says("is in another install");
    assert_eq!(uncollected_claims(&context), 1);

    let namespace = context.world().cluster.get("namespaces", "", NAMESPACE).unwrap();
    leave_uncollected(&context, &namespace["metadata"]["uid"]);
    context.bh("changes recover").exits_without_writes(1).assert_says(&format!("claim {CLAIM} is gone"));
    assert_eq!(uncollected_claims(&context), 0);
}

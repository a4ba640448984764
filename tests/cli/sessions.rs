//! `bh sessions`, on a session that a released `bh` stored.

use serde_json::json;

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

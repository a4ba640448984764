//! `bh status`, and the commands that need a brain when there is none.

use serde_json::json;

use crate::mock::account::Tags;
use crate::mock::fault::{Effect, Fault};
use crate::support::fixtures::{self, session_claim, use_plain_kubernetes};
use crate::support::{NAMESPACE, ROLE, TestContext, assert_filtered_snapshot, assert_snapshot};

#[test]
fn before_setup_everything_is_absent() {
    assert_snapshot("status_absent", TestContext::new().text_and_json(&["status"]));
}

#[test]
fn another_cluster_has_no_aws_resources() {
    let mut context = TestContext::new();
    use_plain_kubernetes(&mut context);
    assert_snapshot("status_kubernetes", context.text_and_json(&["status"]));
}

#[test]
fn a_healthy_install_shows_its_brain_its_pool_and_its_claims() {
    let context = fixtures::installed();
    context.world().put(session_claim("sandbox-claim-0a1b2c3d", "work-0123456789ab"));
    let times = [(r"AGE +EXPIRES", "AGE  EXPIRES"), (r"(?m)(^sandbox-claim.*work-0123456789ab) .*", "$1  [TIMES]")];
    assert_filtered_snapshot("status_healthy", context.text_and_json(&["status"]), &times);
}

#[test]
fn drifted_foreign_and_unreadable_resources_are_told_apart() {
    let context = fixtures::installed();
    context.world().cluster.edit("roles", NAMESPACE, "brain", &json!({"rules": []}));
    context.world().account.role(ROLE).tags = Tags::new();
    let outputs = ["status", "status --output json"].map(|command| {
        let unreadable = Fault::at("GET rolebindings/brain", Effect::status(403));
        context.bh(command).fault(unreadable).exits_without_writes(3).to_string()
    });
    assert_snapshot("status_troubled", outputs.concat());
}

#[test]
fn without_a_brain_a_command_that_needs_one_says_so() {
    let commands = ["drive hello", "drive hello --output json", "run -- true", "audit"];
    assert_snapshot("no_brain", TestContext::new().transcript(&commands));
}

#[test]
fn what_depends_on_a_failed_read_is_called_neither_absent_nor_drifted() {
    let context = fixtures::installed();
    let cases = [
        ("DescribeRepositories", ["image", "brain"]),
        ("GetRole", ["iam-role", "association"]),
        ("DescribeCluster", ["iam-role", "namespace"]),
        ("LIST pods", ["pool", "brain"]),
    ];
    for (read, dependents) in cases {
        let states = context.bh("status --output json").fault(Fault::at(read, Effect::status(403))).exits(3).states();
        assert_eq!(dependents.map(|resource| states[resource].as_str()), ["undetermined"; 2], "{read}");
    }
}

#[test]
fn logs_says_when_the_log_is_not_that_of_a_healthy_brains_whole_life() {
    let context = fixtures::installed();
    let brain = fixtures::pods_with_label(&context, "pod-template-hash").remove(0);
    let brain = brain["metadata"]["name"].as_str().unwrap();
    let status = json!({"phase": "Failed", "reason": "Evicted", "containerStatuses": [{"restartCount": 2}]});
    context.world().cluster.edit("pods", NAMESPACE, brain, &json!({"status": status}));
    let log = Fault::at(&format!("GET pods/{brain}/log"), Effect::Reply(json!("its last words")));
    context.bh("logs").fault(log).succeeds().assert_says("not ready: Failed Evicted").assert_says("2 restarts");
}

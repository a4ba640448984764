//! `bh cleanup` goes in a safe order, and says so when something stays.

use itertools::Itertools;
use serde_json::json;

use crate::mock::account::CLUSTER;
use crate::mock::fault::{Effect, Fault, INJECTED};
use crate::support::fixtures::{self, PUBLISHED_IMAGE, assert_cleans_up, assert_nothing_is_left, leftovers};
use crate::support::{NAMESPACE, ROLE, TestContext, assert_snapshot, in_parallel};

fn with_a_claim() -> TestContext {
    let context = fixtures::installed();
    context.world().put(fixtures::session_claim("sandbox-claim-0a1b2c3d", "work-0123456789ab"));
    context
}

#[test]
fn a_dry_run_prints_the_plan_and_writes_nothing() {
    let context = with_a_claim();
    let commands = ["cleanup --dry-run", "cleanup --dry-run --output json"];
    assert_snapshot("cleanup_plan", commands.map(|each| context.bh(each).exits_without_writes(0).to_string()).concat());
}

#[test]
fn it_removes_everything() {
    let context = with_a_claim();
    let output = context.bh("cleanup --yes --output json").succeeds();
    assert_nothing_is_left(&context);
    let writes = output.writes().into_iter().sorted().join("\n");
    assert_snapshot("cleanup", format!("{}{writes}", output.with_sorted_events()));
}

#[test]
fn the_brain_goes_first_and_the_namespace_last_and_each_by_its_uid() {
    let output = with_a_claim().bh("cleanup --yes").succeeds();
    let writes = output.writes();
    let position = |write: &str| writes.iter().position(|each| *each == write).unwrap();
    assert_eq!(position("DELETE deployments/brain"), 0);
    assert!(position("DELETE sandboxwarmpools/hands-pool") < position("DELETE sandboxtemplates/hands"));
    assert!(position("DeletePodIdentityAssociation") < position("DeleteRole"));
    assert_eq!(position("DELETE namespaces/brain-and-hands"), writes.len() - 1);
    for delete in output.calls.iter().filter(|call| call.operation.starts_with("DELETE ")) {
        assert!(delete.params["preconditions"]["uid"].is_string(), "{delete:?}");
    }
}

#[test]
fn the_sandbox_that_a_run_has_left_stops_it() {
    let context = fixtures::installed();
    context.world().put(fixtures::session_claim("sandbox-claim-0a1b2c3d", "20300131-120000-19b25856"));
    let output = context.bh("cleanup --yes").exits_without_writes(1);
    output.assert_says("their sandboxes may hold work: 20300131-120000-19b25856");
}

#[test]
fn without_a_terminal_it_needs_yes() {
    fixtures::installed().bh("cleanup").exits_without_writes(2).assert_says("bh cleanup --yes");
}

#[test]
fn a_cleanup_of_nothing_succeeds_without_a_write() {
    TestContext::new().bh("cleanup --yes").exits_without_writes(0).assert_says("nothing of this install was found");
}

#[test]
fn the_template_with_its_network_policy_outlives_the_last_hands_pod() {
    let context = fixtures::installed();
    let pod = fixtures::pods_with_label(&context, "agents.x-k8s.io/warm-pool-sandbox").remove(0);
    let pod = pod["metadata"]["name"].as_str().unwrap();
    context.world().cluster.edit("pods", NAMESPACE, pod, &json!({"metadata": {"finalizers": ["mock.test/hold"]}}));

    let output = context.bh("cleanup --yes --wait-timeout 1s").exits(1);
    output.assert_says(pod);
    assert!(!output.writes().contains(&"DELETE sandboxtemplates/hands"));
    assert!(context.world().account.roles.is_empty());
}

#[test]
fn a_deleted_cluster_leaves_the_role_and_the_repository_to_remove() {
    let context = fixtures::with_image();
    fixtures::add_role(&mut context.world(), ROLE, fixtures::our_tags());
    context.world().account.clusters.remove(CLUSTER);
    let output = context.bh("cleanup --yes").succeeds();
    output.assert_says("this cluster does not exist");
    assert_nothing_is_left(&context);
    assert!(output.calls.iter().all(|call| call.service != "kube"));
}

#[test]
fn a_cluster_that_does_not_answer_is_not_taken_for_deleted() {
    let context = fixtures::installed();
    for effect in [Effect::Hang, Effect::Disconnect] {
        context
            .bh("cleanup --yes --request-timeout 2s")
            .fault(Fault::in_service("kube", effect))
            .exits_without_writes(3);
    }
    context.world().account.cluster().status = "DELETING";
    context.bh("cleanup --yes").exits_without_writes(3).assert_says("is DELETING");
}

#[test]
fn a_mistyped_cluster_name_deletes_nothing() {
    let output = fixtures::installed().bh("cleanup --yes --cluster-name mistyped").exits_without_writes(1);
    output.assert_says("tagged for the install us-west-2/demo/brain-and-hands");
}

#[test]
fn the_repository_goes_although_the_image_now_comes_from_elsewhere() {
    let mut context = fixtures::installed();
    context.set("BRAIN_IMAGE", PUBLISHED_IMAGE);
    assert_cleans_up(&context);
}

#[test]
fn an_operator_with_a_published_image_needs_no_access_to_ecr() {
    let context = TestContext::new();
    fixtures::add_role(&mut context.world(), ROLE, fixtures::our_tags());
    context.world().put(fixtures::namespace(fixtures::install_labels(NAMESPACE)));
    let no_ecr = Fault::in_service("ecr", Effect::status(403));
    context.bh("cleanup --yes").env("BRAIN_IMAGE", PUBLISHED_IMAGE).fault(no_ecr).succeeds();
    assert_nothing_is_left(&context);
}

#[test]
fn a_delete_that_is_acknowledged_but_not_done_is_not_called_gone() {
    let success = json!({"apiVersion": "v1", "kind": "Status", "status": "Success"});
    let lies = vec![
        Fault::at("DeleteRole", Effect::error(404, "NoSuchEntity", "it is gone already")),
        Fault::at("DELETE namespaces/brain-and-hands", Effect::Reply(success)),
    ];
    in_parallel(lies, |lie| {
        let context = fixtures::installed();
        let output = context.bh("cleanup --yes --request-timeout 5s --wait-timeout 1s").fault(lie).output();
        assert!(matches!(output.code, 1 | 3), "{output}");
        output.assert_never_says("the install is gone");
        assert!(!leftovers(&context).is_empty());
    });
}

#[test]
fn whichever_delete_is_refused_the_next_run_finishes_the_cleanup() {
    let whole_run = with_a_claim().bh("cleanup --yes").succeeds();
    in_parallel(whole_run.writes(), |write| {
        let context = with_a_claim();
        let cut_short = context.bh("cleanup --yes").fault(Fault::at(write, Effect::status(403))).exits(1);
        cut_short.assert_says(INJECTED).assert_never_says("the install is gone");
        assert_cleans_up(&context);
    });
}

#[test]
fn a_delete_that_is_denied_because_another_run_was_first_is_no_failure() {
    let context = fixtures::installed();
    let other_run = Fault::at("DeleteRolePolicy", Effect::race(|world| world.account.roles.clear()));
    let denial = Fault::at("DeleteRole", Effect::status(403));
    context.bh("cleanup --yes").fault(other_run).fault(denial).succeeds();
    assert_nothing_is_left(&context);
}

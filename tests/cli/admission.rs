//! A cluster whose admission refuses the install's pods, limits them by a quota, or rewrites them.

use serde_json::{Value, json};

use crate::mock::fault::{Effect, Fault};
use crate::support::fixtures::{self, assert_healthy, live, object};
use crate::support::{NAMESPACE, TestContext};

const ROTATION: &str = "setup --rotate-token";
const HANDS_POD: &str = "DRY-RUN pods/hands-pool-dry-run";
const BRAIN_POD: &str = "DRY-RUN pods/brain-dry-run";
const OVER_QUOTA: &str = "exceeded quota: team, requested: limits.cpu=2, used: limits.cpu=4";
const NO_RIGHT: &str = r#"it is forbidden: User "reader" cannot patch resource "it" in API group """#;

fn refuse(operation: &str, message: &str) -> Fault {
    Fault::at(operation, Effect::error(403, "Forbidden", &format!("it is forbidden: {message}")))
}

fn without_the_right_to_write() -> Fault {
    Fault::when(|call| call.operation.starts_with("DRY-RUN"), Effect::error(403, "Forbidden", NO_RIGHT))
}

/// An install whose brain and one warm pod use all of the quota.
fn with_full_quota() -> TestContext {
    let context = fixtures::installed();
    context.world().put(object("v1", "ResourceQuota", "team", json!({"spec": {"hard": {"limits.cpu": "4"}}})));
    context
}

#[test]
fn a_refusal_stops_setup_before_it_touches_a_running_install() {
    let cases = [
        ("DRY-RUN sandboxtemplates/hands-dry-run", "must tolerate the taint", "HANDS_TOLERATIONS"),
        ("DRY-RUN sandboxes/hands-pool-dry-run", "needs the nodeSelector a=b", "HANDS_NODE_SELECTOR"),
        (HANDS_POD, "maximum cpu usage per Container is 1", "HANDS_CPU_LIMIT"),
        ("DRY-RUN deployments/brain-dry-run", "untrusted registry", "BRAIN_IMAGE"),
        (BRAIN_POD, "minimum memory usage per Container is 1Gi", "BRAIN_MEMORY,"),
        (BRAIN_POD, "only controllers may create pods", "ADMISSION_CHECK=skip"),
    ];
    for (operation, reason, setting) in cases {
        let output = fixtures::installed().bh(ROTATION).fault(refuse(operation, reason)).exits_without_writes(1);
        output.assert_says(reason).assert_says(setting);
    }
}

#[test]
fn a_first_setup_makes_no_pool_that_could_never_fill() {
    let output = fixtures::with_image().bh("setup").fault(refuse(HANDS_POD, "violates PodSecurity")).exits(1);
    output.assert_says("the cluster would refuse the hands' pods: it is forbidden: violates PodSecurity");
    assert!(!output.writes().iter().any(|write| write.contains("sandbox") || write.contains("deployments")));
}

#[test]
fn a_check_that_gets_no_answer_permits_no_write() {
    for status in [403, 500] {
        fixtures::installed().bh(ROTATION).fault(Fault::at(BRAIN_POD, Effect::status(status))).exits_without_writes(3);
    }
}

#[test]
fn setup_goes_on_when_the_operator_may_not_ask_or_has_said_not_to() {
    let context = fixtures::installed();
    context.bh(ROTATION).fault(without_the_right_to_write()).succeeds();
    context.bh(ROTATION).env("ADMISSION_CHECK", "skip").fault(refuse(BRAIN_POD, "not by you")).succeeds();
}

#[test]
fn a_setup_with_nothing_to_change_makes_no_dry_run() {
    let output = fixtures::installed().bh("setup").exits_without_writes(0);
    assert!(!output.calls.iter().any(|call| call.operation.starts_with("DRY-RUN")));
}

#[test]
fn a_full_quota_is_no_obstacle_to_pods_that_replace_their_like() {
    let context = with_full_quota();
    context.bh(ROTATION).fault(refuse(HANDS_POD, OVER_QUOTA)).fault(refuse(BRAIN_POD, OVER_QUOTA)).succeeds();
    assert_healthy(&context);
}

#[test]
fn pods_that_would_not_fit_a_quota_together_are_refused() {
    let context = with_full_quota();
    let larger = context.bh("setup --hands-cpu-limit 3").fault(refuse(HANDS_POD, OVER_QUOTA)).exits_without_writes(1);
    larger.assert_says("would need limits.cpu=5000m, and the quota team allows 4").assert_says(OVER_QUOTA);
    context.bh("setup --pool-size 2").exits_without_writes(1).assert_says("BRAIN_CPU_LIMIT or POOL_SIZE");
    context.bh("setup --pool-size 2 --hands-cpu-limit 1").succeeds();
}

#[test]
fn a_quota_counts_the_pods_as_admission_leaves_them() {
    let context = fixtures::installed();
    context.world().put(object("v1", "ResourceQuota", "team", json!({"spec": {"hard": {"requests.cpu": "280m"}}})));
    context.bh(ROTATION).succeeds();
    context.world().mutation = rewrite;
    context.bh(ROTATION).exits_without_writes(1).assert_says("would need requests.cpu=301m");
}

#[test]
fn a_full_quota_on_what_bh_does_not_add_up_is_a_warning() {
    let reason = "exceeded quota: team, requested: count/sandboxes.agents.x-k8s.io=1, used: count/sandboxes=1";
    let refusal = refuse("DRY-RUN sandboxes/hands-pool-dry-run", reason);
    let output = with_full_quota().bh(ROTATION).fault(refusal).succeeds();
    output.assert_says("a quota may have no room for the hands' pods").assert_says(reason);
}

/// Rewrites the brain as Autopilot does, the template's image for a mirror, and each Sandbox for a platform's needs.
fn rewrite(object: &mut Value) {
    let kind = object["kind"].as_str().unwrap_or_default().to_owned();
    match (kind.as_str(), object.get_mut("spec")) {
        ("Deployment", Some(spec)) => {
            spec["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("50m")
        }
        ("SandboxTemplate", Some(spec)) => {
            spec["podTemplate"]["spec"]["containers"][0]["image"] = json!("mirror.test/hands")
        }
        ("Sandbox", Some(spec)) => spec["podTemplate"]["spec"]["priorityClassName"] = json!("low"),
        _ => {}
    }
}

fn rewritten() -> TestContext {
    let context = fixtures::with_image();
    context.world().mutation = rewrite;
    context.bh("setup").succeeds();
    context
}

#[test]
fn what_admission_has_rewritten_is_not_drift() {
    let context = rewritten();
    let brain = live(&context, "deployments", "brain");
    assert_eq!(brain["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"], "50m");
    assert_healthy(&context);
    context.bh("setup").exits_without_writes(0).assert_says("nothing to change");
}

#[test]
fn drift_is_still_found_beside_what_admission_has_rewritten() {
    let context = rewritten();
    let mut world = context.world();
    // A field that is removed leaves no editor's name behind.
    let mut brain = world.cluster.get("deployments", NAMESPACE, "brain").unwrap();
    brain["spec"]["template"]["spec"].as_object_mut().unwrap().remove("securityContext");
    world.put(brain);
    let mut sandbox = world.cluster.list("sandboxes").remove(0);
    sandbox["spec"]["podTemplate"]["spec"]["hostNetwork"] = json!(true);
    world.put(sandbox);
    drop(world);

    let states = context.bh("status --output json").succeeds().states();
    assert_eq!(["brain", "pool", "template"].map(|part| states[part].as_str()), ["drifted", "drifted", "present"]);
    context.bh("setup").succeeds();
    assert_healthy(&context);
}

#[test]
fn a_container_that_nobody_owns_and_admission_would_not_add_is_drift() {
    let context = rewritten();
    let mut brain = live(&context, "deployments", "brain");
    brain["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "left-behind"}));
    context.world().put(brain);
    assert_eq!(context.bh("status --output json").succeeds().states()["brain"], "drifted");
}

#[test]
fn a_reader_is_told_what_is_certain_and_what_only_a_dry_run_could_tell() {
    let context = rewritten();
    context.world().cluster.edit("roles", NAMESPACE, "brain", &json!({"rules": []}));
    let status = context.bh("status --output json").fault(without_the_right_to_write()).exits(3);
    let states = status.states();
    assert_eq!(["brain", "role", "token"].map(|part| states[part].as_str()), ["undetermined", "drifted", "present"]);
    assert!(status.stdout.contains("it differs from its manifest, which admission may have caused"), "{status}");

    fixtures::installed().bh("status").fault(without_the_right_to_write()).succeeds();
}

//! Suspending and resuming sandboxes.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use crate::operator::session::control::SandboxControl;
use crate::shared::kube::Sandbox;
use crate::shared::kube::mock::{self, Answer, Calls};

/// A suspended sandbox at generation 2, whose Ready condition is that of `observed_generation`.
fn sandbox(volumes: Value, observed_generation: u32) -> Value {
    let ready = json!({
        "type": "Ready",
        "status": "True",
        "reason": "Up",
        "message": "up",
        "lastTransitionTime": "2030-01-01T00:00:00Z",
        "observedGeneration": observed_generation,
    });
    let container = json!({"name": "hands", "command": ["old-token"], "laterField": 1});
    json!({
        "metadata": {"name": "box", "uid": "u", "generation": 2},
        "spec": {
            "operatingMode": "Suspended",
            "volumeClaimTemplates": volumes,
            "podTemplate": {"spec": {"containers": [container]}},
        },
        "status": {"conditions": [ready]},
    })
}

fn typed(sandbox: Value) -> Sandbox {
    serde_json::from_value(sandbox).unwrap()
}

fn cluster_with(sandbox: Value) -> (SandboxControl, Calls) {
    let pod = json!({"spec": {"containers": [{"name": "hands", "command": ["new-token"]}]}});
    let template = json!({"metadata": {}, "spec": {"podTemplate": pod}});
    let (kube, calls) = mock::kube(move |call| match call.path.rsplit('/').next() {
        _ if call.is_watch() => Answer::Silence,
        Some("hands") => Answer::ok(&template),
        Some("box") => Answer::ok(&sandbox),
        _ => Answer::list([&sandbox]),
    });
    (SandboxControl { kube, namespace: "ns".into(), wait_timeout: Duration::from_secs(30) }, calls)
}

#[tokio::test]
async fn no_sandbox_is_suspended_if_one_would_lose_its_files() {
    let (control, calls) = cluster_with(Value::Null);
    let sandboxes = [typed(sandbox(json!([{"spec": {}}]), 2)), typed(sandbox(json!([]), 2))];
    assert!(control.suspend(&sandboxes).await.unwrap_err().to_string().ends_with("would destroy its files"));
    assert!(calls.all().is_empty());
}

#[tokio::test]
async fn a_resumed_sandbox_gets_the_current_token_and_keeps_its_other_fields() {
    let suspended = sandbox(json!([]), 2);
    let (control, calls) = cluster_with(suspended.clone());
    control.resume(&[typed(suspended)]).await.unwrap();
    let [patch] = &calls.writes()[..] else { panic!("there is one write") };
    assert_eq!(patch.method, Method::PATCH);
    let containers = json!([{"name": "hands", "command": ["new-token"], "laterField": 1}]);
    assert_eq!(
        patch.body["spec"],
        json!({"operatingMode": "Running", "podTemplate": {"spec": {"containers": containers}}})
    );
}

#[tokio::test(start_paused = true)]
async fn a_condition_from_before_the_patch_does_not_count() {
    let stale = sandbox(json!([]), 1);
    let (control, _) = cluster_with(stale.clone());
    let error = control.resume(&[typed(stale)]).await.unwrap_err();
    assert_eq!(error.to_string(), "sandbox box is not Ready after 30 s: up");
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_that_is_not_suspended_counts_as_resumed_only_once_it_is_ready() {
    let mut starting = sandbox(json!([]), 2);
    starting["spec"]["operatingMode"] = json!("Running");
    let (kube, _) = mock::kube(|call| if call.is_watch() { Answer::Silence } else { Answer::list([(); 0]) });
    let control = SandboxControl { kube, namespace: "ns".into(), wait_timeout: Duration::from_secs(30) };
    let error = control.resume(&[typed(starting)]).await.unwrap_err();
    assert_eq!(error.to_string(), "sandbox box is not ready after 30 s");
}

/// The writes that resuming makes of a sandbox whose pod has failed, when the pod at its name is as given.
async fn writes_for_failed_pod(phase: &str, owner_uid: &str) -> Vec<String> {
    let mut failed = sandbox(json!([]), 2);
    failed["spec"]["operatingMode"] = json!("Running");
    let ready = failed["status"]["conditions"][0].clone();
    failed["status"]["conditions"][0]["reason"] = json!("PodFailed");
    let owner = json!({"apiVersion": "v1", "kind": "Sandbox", "name": "box", "uid": owner_uid});
    let pod = json!({"metadata": {"name": "box", "uid": "p", "ownerReferences": [owner]}, "status": {"phase": phase}});
    let status = json!({"sandbox": {"name": "box"}, "conditions": [ready]});
    let claim = json!({"metadata": {"name": "c"}, "spec": {"warmPoolRef": {"name": "pool"}}, "status": status});
    let (kube, calls) =
        mock::kube(move |call| if call.path.ends_with("pods/box") { Answer::ok(&pod) } else { Answer::list([&claim]) });
    let control = SandboxControl { kube, namespace: "ns".into(), wait_timeout: Duration::from_secs(30) };
    control.resume(&[typed(failed)]).await.unwrap();
    calls.writes().iter().map(|call| format!("{} {}", call.method, call.path)).collect()
}

#[tokio::test]
async fn a_pod_is_deleted_only_if_it_has_failed_and_is_the_sandboxs_own() {
    assert_eq!(writes_for_failed_pod("Failed", "u").await, ["DELETE /api/v1/namespaces/ns/pods/box"]);
    assert!(writes_for_failed_pod("Running", "u").await.is_empty());
    assert!(writes_for_failed_pod("Failed", "another").await.is_empty());
}

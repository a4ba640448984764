//! Tests of claims, ceilings and lost sandboxes, against a fake cluster.

use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::timeout;

use super::fake::{Controller, FakeCluster, eventually, session};
use super::{Endpoint, Ports, SandboxError, Sandboxes, Session, token_answers};
use crate::shared::claims::Occupant;
use crate::shared::config::{BrainConfig, read_token};
use crate::shared::ids::ClaimName;
use crate::shared::kube::mock::Call;
use crate::shared::text::causes;
use crate::shared::tools::Readiness;

const MINUTE: Duration = Duration::from_secs(60);

fn sandboxes(cluster: &FakeCluster, id: &str) -> Sandboxes {
    cluster.sandboxes(BrainConfig::example(), session(id))
}

async fn create(sandboxes: &Sandboxes) -> Result<ClaimName, SandboxError> {
    sandboxes.create(MINUTE, MINUTE).await
}

#[tokio::test]
async fn a_warm_claim_takes_one_write_one_count_and_one_watch() {
    let cluster = FakeCluster::start().await;
    let sandboxes = sandboxes(&cluster, "chat");
    let claim = create(&sandboxes).await.unwrap();
    assert_eq!(sandboxes.get(&claim).await.unwrap().pod_uid, "first-pod");

    let mut calls = cluster.api.calls.all();
    // The count and the watch run side by side, in either order.
    calls.sort_by_key(Call::is_watch);
    let [write, count, watch] = calls.try_into().unwrap();
    assert_eq!(write.method, Method::POST);
    assert!(count.query.contains("resourceVersion=7&resourceVersionMatch=NotOlderThan"), "{count:?}");
    assert!(watch.is_watch());

    let expiry = write.body["spec"]["lifecycle"]["shutdownTime"].as_str().unwrap();
    let seconds_left = Timestamp::now().duration_until(expiry.parse().unwrap()).as_secs();
    assert!((30..=60).contains(&seconds_left) && !expiry.contains('.'), "{expiry}");
    let labels = json!({
        "app.kubernetes.io/managed-by": "brain-and-hands",
        "brain-and-hands/install": "team",
        "mcp.k8s-agent-sandbox/session-id": "chat",
    });
    let manifest = json!({
        "apiVersion": "extensions.agents.x-k8s.io/v1beta1",
        "kind": "SandboxClaim",
        "metadata": {"name": claim, "namespace": "team", "labels": labels},
        "spec": {
            "warmPoolRef": {"name": "hands-pool"},
            "lifecycle": {"shutdownTime": expiry, "shutdownPolicy": "Delete"},
        },
    });
    assert_eq!(write.body, manifest);
}

#[tokio::test]
async fn a_creation_whose_reply_was_lost_still_succeeds() {
    let cluster = FakeCluster::start().await;
    cluster.api.state().loses_replies = true;
    let claim = create(&sandboxes(&cluster, "chat")).await.unwrap();
    assert_eq!(cluster.api.claim_names(), [claim.as_str()]);
}

#[tokio::test]
async fn parallel_creations_fill_the_sessions_ceiling_and_then_the_installs() {
    let cluster = FakeCluster::start().await;
    let mine = sandboxes(&cluster, "mine");
    let (first, second, third) = tokio::join!(create(&mine), create(&mine), create(&mine));
    let first = first.unwrap();
    let refusal = third.unwrap_err().to_string();
    assert!(refusal.contains("allows 2 sandboxes per session"), "{refusal}");
    assert!(refusal.contains(first.as_str()) && refusal.contains(second.unwrap().as_str()), "{refusal}");

    let other = sandboxes(&cluster, "other");
    create(&other).await.unwrap();
    assert!(create(&other).await.unwrap_err().to_string().contains("allows 3 sandboxes in this install"));
    assert_eq!(cluster.api.claim_names().len(), 3);

    mine.delete(&first).await.unwrap();
    create(&other).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_does_not_become_ready_is_explained_and_deleted() {
    let cluster = FakeCluster::start().await;
    let cases = [
        (Controller::LacksNode, "within 60 s (it was waiting for a node: says the scheduler)"),
        (Controller::Reports("SandboxNotReady"), "was not ready within 60 s (SandboxNotReady: says the controller)"),
        (Controller::Reports("WarmPoolNotFound"), "cannot be used (WarmPoolNotFound: says the controller)"),
        (Controller::Reports("ClaimExpired"), "It has expired (a sandbox lives at most 20m)"),
    ];
    for (controller, words) in cases {
        cluster.api.state().controller = controller;
        let message = create(&sandboxes(&cluster, "chat")).await.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
        assert!(cluster.api.claim_names().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_creation_leaves_no_claim() {
    let cluster = FakeCluster::start().await;
    cluster.api.state().controller = Controller::Reports("SandboxMissing");
    let sandboxes = sandboxes(&cluster, "chat");
    let observe_claim = async {
        eventually("the claim", || !cluster.api.claim_names().is_empty()).await;
        sandboxes.status(&cluster.api.claim_names()[0].parse().unwrap()).await.unwrap()
    };
    tokio::select! {
        _ = create(&sandboxes) => panic!("the claim is never ready"),
        report = observe_claim => assert_eq!(report.status, Readiness::NotFound),
    }
    eventually("the claim to go", || cluster.api.claim_names().is_empty()).await;
}

#[tokio::test]
async fn a_young_sandbox_is_not_used_until_its_network_has_settled() {
    let cluster = FakeCluster::start().await;
    let mut config = BrainConfig::example();
    config.limits.settle_seconds = 30;
    let sandboxes = cluster.sandboxes(config, session("chat"));
    let old = create(&sandboxes).await.unwrap();
    timeout(MINUTE / 3, sandboxes.get(&old)).await.expect("an old sandbox is used at once").unwrap();

    cluster.sandboxd.pod().uptime_seconds = 0;
    let young = create(&sandboxes).await.unwrap();
    let moment = Duration::from_millis(300);
    assert!(timeout(moment, sandboxes.get(&young)).await.is_err());
    assert!(timeout(moment, sandboxes.reconnect(&young)).await.is_err());

    cluster.sandboxd.pod().uptime_seconds = 29;
    assert_eq!(sandboxes.reconnect(&young).await.unwrap().pod_uid, "first-pod");
}

#[tokio::test]
async fn a_process_releases_its_claims_unless_a_supervisor_will() {
    let cluster = FakeCluster::start().await;
    let bare = sandboxes(&cluster, "bare");
    let supervised = cluster.sandboxes(BrainConfig::example(), Session { supervised: true, ..session("chat") });
    create(&bare).await.unwrap();
    let kept = create(&supervised).await.unwrap();
    bare.release_created().await;
    supervised.release_created().await;
    assert_eq!(cluster.api.claim_names(), [kept.as_str()]);
}

#[tokio::test]
async fn the_agent_can_neither_see_nor_use_the_sandbox_of_its_mcp_server() {
    let cluster = FakeCluster::start().await;
    let agents = cluster.sandboxes(BrainConfig::example(), Session { supervised: true, ..session("chat") });
    let servers = agents.for_occupant(Occupant::McpServer, agents.session.role);
    let of_server = create(&servers).await.unwrap();
    let own = [create(&agents).await.unwrap(), create(&agents).await.unwrap()];
    assert_eq!(agents.held().await.unwrap().len(), own.len());
    assert!(matches!(agents.get(&of_server).await, Err(SandboxError::NotFound { .. })));
    assert!(matches!(agents.delete(&of_server).await, Err(SandboxError::NotFound { .. })));

    servers.release_created().await;
    assert_eq!(cluster.api.claim_names().len(), own.len());
    assert!(!cluster.api.claim_names().contains(&of_server.to_string()));
}

#[tokio::test]
async fn a_deletion_that_nobody_waits_for_takes_only_a_claim_of_this_process() {
    let cluster = FakeCluster::start().await;
    let ours = sandboxes(&cluster, "run");
    let spent = create(&ours).await.unwrap();
    let foreign = create(&sandboxes(&cluster, "chat")).await.unwrap();
    ours.start_deleting(foreign.clone());
    ours.start_deleting(spent.clone());
    eventually("the deletion", || !cluster.api.claim_names().contains(&spent.to_string())).await;
    assert_eq!(cluster.api.claim_names(), [foreign.as_str()]);
}

#[tokio::test(start_paused = true)]
async fn a_supervised_process_still_releases_a_claim_that_it_is_waiting_for() {
    let cluster = FakeCluster::start().await;
    cluster.api.state().controller = Controller::Reports("SandboxNotReady");
    let sandboxes = cluster.sandboxes(BrainConfig::example(), Session { supervised: true, ..session("chat") });
    let stop = async {
        eventually("the claim", || !cluster.api.claim_names().is_empty()).await;
        sandboxes.release_created().await;
        assert!(cluster.api.claim_names().is_empty());
    };
    tokio::select! {
        _ = create(&sandboxes) => panic!("the claim is never ready"),
        () = stop => {}
    }
}

#[tokio::test]
async fn a_lost_sandbox_is_found_to_be_the_same_restarted_or_replaced() {
    let cluster = FakeCluster::start().await;
    let sandboxes = sandboxes(&cluster, "chat");
    let claim = create(&sandboxes).await.unwrap();
    let earlier = sandboxes.get(&claim).await.unwrap();
    let explain = || sandboxes.explain(&claim, &earlier, SandboxError::lost("reset"));

    assert_eq!(
        causes(&explain().await),
        "the connection to the sandbox was lost: reset. The sandbox answers again; the call may or may not have taken \
         effect."
    );

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(10)).await;
    tokio::time::resume();
    cluster.sandboxd.pod().uptime_seconds = 0;
    assert!(matches!(explain().await, SandboxError::Crashed { .. }));

    cluster.sandboxd.pod().uid = "second-pod".into();
    assert!(matches!(sandboxes.reconnect_to_same_pod(&claim).await, Err(SandboxError::Replaced)));
    assert!(matches!(explain().await, SandboxError::Replaced));
    assert_eq!(sandboxes.get(&claim).await.unwrap().pod_uid, "second-pod");
}

#[tokio::test]
async fn a_timeout_holds_for_a_sandbox_that_was_busy_but_not_for_one_that_crashed() {
    let cluster = FakeCluster::start().await;
    let sandboxes = sandboxes(&cluster, "chat");
    let claim = create(&sandboxes).await.unwrap();
    let sandboxd = sandboxes.get(&claim).await.unwrap();
    cluster.sandboxd.pod().failing_health_checks = 1;
    sandboxes.confirm_timeout(&claim, &sandboxd).await.unwrap();

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(10)).await;
    tokio::time::resume();
    cluster.sandboxd.pod().uptime_seconds = 0;
    assert!(matches!(sandboxes.confirm_timeout(&claim, &sandboxd).await, Err(SandboxError::Crashed { .. })));
}

#[tokio::test]
async fn a_rotated_token_and_a_foreign_template_are_named() {
    let cluster = FakeCluster::start().await;
    let sandboxes = sandboxes(&cluster, "chat");
    let claim = create(&sandboxes).await.unwrap();
    cluster.sandboxd.pod().uid.clear();
    assert!(matches!(sandboxes.reconnect(&claim).await, Err(SandboxError::ForeignTemplate)));
    std::fs::write(&cluster.token_file, "rotated").unwrap();
    assert!(matches!(sandboxes.reconnect(&claim).await, Err(SandboxError::StaleToken)));
}

#[tokio::test]
async fn the_token_probe_reports_the_grpc_code() {
    let cluster = FakeCluster::start().await;
    let ports = Ports { rest: cluster.sandboxd.port, grpc: cluster.sandboxd.port };
    let ask = |token| token_answers(Endpoint { address: [127, 0, 0, 1].into(), ports, token });
    assert_eq!(ask(None).await.grpc, "Unauthenticated");
    assert_eq!(ask(Some(read_token(cluster.token_file.path()).unwrap().into())).await.grpc, "Ok");
}

//! Finds the brain's pod, and reads its log and what `setup` configured it with.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{AsyncBufReadExt, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use super::exec::Container;
use super::pods;
use crate::operator::ui::Failure;
use crate::shared::config::BrainConfig;
use crate::shared::kube::{Kube, KubeError, Object, Select};
use crate::shared::names;

/// How long a brain that is starting is expected to take over from the one that runs.
const ROLLOUT_TIME: Duration = Duration::from_secs(90);

/// Whether the pod belongs to the Deployment `brain`. Its label is no proof, since anyone can give a pod that.
pub fn is_brain(pod: &Pod) -> bool {
    let replica_set = format!("{}-{}", names::BRAIN, pod.label("pod-template-hash").unwrap_or_default());
    let mut owners = pod.metadata.owner_references.iter().flatten();
    owners.any(|owner| owner.kind == "ReplicaSet" && owner.name == replica_set)
}

/// The newest brain pod that is ready.
pub async fn find(kube: &Kube, namespace: &str) -> Result<Pod> {
    match best(kube, namespace).await? {
        Some(pod) if pods::is_ready(&pod) => Ok(pod),
        _ => {
            let failure = Failure::failed(format!("no brain is ready in namespace {namespace}"));
            bail!(failure.hint("bh status, then bh setup"))
        }
    }
}

/// Like `find`, and first lets a rollout end, since work that began on the old brain would be cut off with it.
pub async fn find_for_new_work(kube: &Kube, namespace: &str) -> Result<Pod> {
    let settled = |all: &[Pod]| {
        let Some(successor) = successor(all, Timestamp::now()) else { return Some(best_of(all).cloned()) };
        tracing::info!("waiting for pod {}, which is about to replace the brain", successor.name());
        None
    };
    match kube.namespaced::<Pod>(namespace).wait(Select::Labels(names::BRAIN_SELECTOR), ROLLOUT_TIME, settled).await? {
        Some(Some(pod)) if pods::is_ready(&pod) => Ok(pod),
        _ => find(kube, namespace).await,
    }
}

/// The pod that is starting in order to replace a ready brain, unless it is stuck.
fn successor(all: &[Pod], now: Timestamp) -> Option<&Pod> {
    let current = best_of(all).filter(|pod| pods::is_ready(pod))?;
    let is_starting = |pod: &&Pod| {
        let waits_for = pods::waiting_container(pod).and_then(|waiting| waiting.reason.as_deref());
        let is_recent = pod.created().is_some_and(|created| now < created + ROLLOUT_TIME);
        is_recent && matches!(waits_for, None | Some("ContainerCreating"))
    };
    let others = all.iter().filter(|pod| is_brain(pod) && pods::is_live(pod) && !pods::is_ready(pod));
    others.filter(|pod| pod.created() >= current.created()).find(is_starting)
}

/// Like `find`, but a pod that is not ready will do when there is no other.
pub async fn find_in_any_state(kube: &Kube, namespace: &str) -> Result<Pod> {
    match best(kube, namespace).await? {
        Some(pod) => Ok(pod),
        None => bail!(Failure::failed(format!("there is no brain pod in namespace {namespace}")).hint("bh setup")),
    }
}

/// Whether a brain pod is running, be it ready or not.
pub async fn is_running(kube: &Kube, namespace: &str) -> Result<bool, KubeError> {
    let labelled = kube.namespaced::<Pod>(namespace).list(Select::Labels(names::BRAIN_SELECTOR)).await?;
    Ok(labelled.iter().any(|pod| is_brain(pod) && pods::phase(pod) == Some("Running")))
}

async fn best(kube: &Kube, namespace: &str) -> Result<Option<Pod>, KubeError> {
    let labelled = kube.namespaced::<Pod>(namespace).list(Select::Labels(names::BRAIN_SELECTOR)).await?;
    Ok(best_of(&labelled).cloned())
}

/// The pod that counts as the brain. There are several during a rollout, and after an eviction.
pub fn best_of(all: &[Pod]) -> Option<&Pod> {
    all.iter().filter(|pod| is_brain(pod)).max_by_key(|pod| (pods::is_ready(pod), pods::is_live(pod), pod.created()))
}

/// Hands each line of the pod's log to `on_line`. With `follow` it goes on until the log ends, which is a failure.
pub async fn read_log(kube: &Kube, pod: &Pod, follow: bool, mut on_line: impl FnMut(&str)) -> Result<()> {
    let log = Container::new(kube, pod, names::BRAIN).log(follow).await?;
    let mut lines = Box::pin(log).lines();
    while let Some(line) = lines.next().await {
        on_line(&line.context(Failure::undetermined("read the brain's log"))?);
    }
    if follow {
        let ended = Failure::undetermined("the brain's log has ended; its pod or the API server may have restarted");
        bail!(ended.hint("run this command again"));
    }
    Ok(())
}

/// What `setup` configured this brain pod with when it was made. `LiveRules` has the rules that are in force.
pub fn config(pod: &Pod) -> Result<BrainConfig> {
    match pod.annotation(names::CONFIG_ANNOTATION).map(serde_json::from_str) {
        Some(Ok(config)) => Ok(config),
        Some(Err(_)) | None => {
            let failure = Failure::failed(format!("pod {} was not set up by this version of bh", pod.name()));
            bail!(failure.hint("bh setup"))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn brain(name: &str, created: &str, status: Value) -> Pod {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "brain-1", "uid": "1"});
        let metadata = json!({
            "name": name,
            "creationTimestamp": format!("2030-01-01T{created}Z"),
            "labels": {"pod-template-hash": "1"},
            "ownerReferences": [owner],
        });
        serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap()
    }

    fn waiting(reason: &str) -> Value {
        json!({"phase": "Pending", "containerStatuses": [{"name": "brain", "state": {"waiting": {"reason": reason}}}]})
    }

    #[test]
    fn a_pod_that_has_failed_is_the_brain_only_if_there_is_no_other() {
        let all = [
            brain("starting", "10:00:00", waiting("ContainerCreating")),
            brain("dead", "11:00:00", json!({"phase": "Failed"})),
        ];
        assert_eq!(best_of(&all).unwrap().name(), "starting");
        assert_eq!(best_of(&all[1..]).unwrap().name(), "dead");
    }

    #[test]
    fn new_work_waits_only_for_a_successor_that_is_on_its_way() {
        let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        let is_awaited = |created, status| {
            let all = [brain("old", "10:00:00", ready.clone()), brain("new", created, status)];
            successor(&all, "2030-01-01T12:00:00Z".parse().unwrap()).is_some()
        };
        assert!(is_awaited("11:59:50", waiting("ContainerCreating")));
        assert!(!is_awaited("11:50:00", waiting("ContainerCreating")));
        assert!(!is_awaited("11:59:50", waiting("ImagePullBackOff")));
        assert!(!is_awaited("11:59:50", json!({"phase": "Failed"})));
        assert!(!is_awaited("11:59:50", ready.clone()));
    }
}

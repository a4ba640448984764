//! Finds the brain's pod, and reads its log and what `setup` configured it with.

use anyhow::{Context, Result, bail};
use futures::{AsyncBufReadExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;

use super::exec::Container;
use super::pods;
use crate::operator::ui::Failure;
use crate::shared::config::BrainConfig;
use crate::shared::kube::{Kube, KubeError, Object, Select};
use crate::shared::names;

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

/// Like `find`, but a pod that is not ready will do when there is no other.
pub async fn find_in_any_state(kube: &Kube, namespace: &str) -> Result<Pod> {
    match best(kube, namespace).await? {
        Some(pod) => Ok(pod),
        None => bail!(Failure::failed(format!("there is no brain pod in namespace {namespace}")).hint("bh setup")),
    }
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

/// What `setup` configured this brain pod with.
pub fn config(pod: &Pod) -> Result<BrainConfig> {
    match pod.annotation(names::CONFIG_ANNOTATION).map(serde_json::from_str) {
        Some(Ok(config)) => Ok(config),
        Some(Err(_)) | None => {
            let failure = Failure::failed(format!("pod {} was not set up by this version of bh", pod.name()));
            bail!(failure.hint("bh setup"))
        }
    }
}

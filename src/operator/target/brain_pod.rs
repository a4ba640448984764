//! Finds the brain's pod, and reads what `setup` configured it with.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Pod;

use super::pods;
use crate::operator::ui::Failure;
use crate::shared::config::BrainConfig;
use crate::shared::kube::{Kube, Object, Select};
use crate::shared::names;

/// Whether the pod belongs to the Deployment `brain`. Its label is no proof, since anyone can give a pod that.
pub fn is_brain(pod: &Pod) -> bool {
    let replica_set = format!("{}-{}", names::BRAIN, pod.label("pod-template-hash").unwrap_or_default());
    let mut owners = pod.metadata.owner_references.iter().flatten();
    owners.any(|owner| owner.kind == "ReplicaSet" && owner.name == replica_set)
}

/// The newest brain pod that is ready.
pub async fn find(kube: &Kube, namespace: &str) -> Result<Pod> {
    let labelled = kube.namespaced::<Pod>(namespace).list(Select::Labels(names::BRAIN_SELECTOR)).await?;
    let ready = labelled.into_iter().filter(|pod| is_brain(pod) && pods::is_ready(pod));
    match ready.max_by_key(Pod::created) {
        Some(pod) => Ok(pod),
        None => {
            let failure = Failure::failed(format!("no brain is ready in namespace {namespace}"));
            bail!(failure.hint("bh status, then bh setup"))
        }
    }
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

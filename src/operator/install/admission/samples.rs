//! The objects that the controllers would make from ours, to be sent in dry runs.

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaimVolumeSource, Pod, PodTemplateSpec, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use crate::shared::kube::{Object, Sandbox, SandboxWarmPool};
use crate::shared::role::RoleName;

/// The same object under a name that is free, so that it can be created beside the live one.
pub(super) fn renamed(mut object: DynamicObject) -> DynamicObject {
    object.metadata.name = Some(sample_name(object.name()));
    object
}

/// A warm Sandbox, with every field that the template has for it.
pub(super) fn sandbox(role: RoleName, template: &DynamicObject) -> DynamicObject {
    let mut spec = json!({});
    for field in ["podTemplate", "volumeClaimTemplates"] {
        if let Some(value) = template.data["spec"].get(field) {
            spec[field] = value.clone();
        }
    }
    let selectors = [role.hands_selector(), role.warm_selector()];
    let labels = selectors.iter().filter_map(|label| label.split_once('='));
    let mut sandbox = DynamicObject::new(&sample_name(&role.pool()), &ApiResource::erase::<Sandbox>(&()));
    sandbox.metadata.namespace.clone_from(&template.metadata.namespace);
    sandbox.metadata.labels = Some(labels.map(|(key, value)| (key.into(), value.into())).collect());
    sandbox.metadata.owner_references = Some(vec![owner::<SandboxWarmPool>(&role.pool())]);
    sandbox.data(json!({"spec": spec}))
}

pub(super) fn hands_pod(sandbox: &DynamicObject) -> Result<Pod> {
    let sandbox: Sandbox = sandbox.clone().try_parse().context("read the sample Sandbox")?;
    let mut pod = pod(&sandbox.metadata, sandbox.spec.pod_template.clone(), owner::<Sandbox>(sandbox.name()));
    pod.metadata.labels.get_or_insert_default().extend(sandbox.metadata.labels.clone().unwrap_or_default());
    for claim in &sandbox.spec.volume_claim_templates {
        let name = claim.metadata.as_ref().and_then(|metadata| metadata.name.clone()).unwrap_or_default();
        let source =
            PersistentVolumeClaimVolumeSource { claim_name: format!("{name}-{}", sandbox.name()), read_only: None };
        let volume = Volume { name, persistent_volume_claim: Some(source), ..Volume::default() };
        pod.spec.get_or_insert_default().volumes.get_or_insert_default().push(volume);
    }
    Ok(pod)
}

pub(super) fn brain_pod(deployment: &DynamicObject) -> Result<Pod> {
    let template =
        PodTemplateSpec::deserialize(&deployment.data["spec"]["template"]).context("read the sample Deployment")?;
    Ok(pod(&deployment.metadata, template, owner::<ReplicaSet>(deployment.name())))
}

fn pod(maker: &ObjectMeta, template: PodTemplateSpec, owner: OwnerReference) -> Pod {
    let metadata = ObjectMeta {
        name: maker.name.clone(),
        namespace: maker.namespace.clone(),
        owner_references: Some(vec![owner]),
        ..template.metadata.unwrap_or_default()
    };
    Pod { metadata, spec: template.spec, status: None }
}

/// A common policy refuses what has no owner, and the real object has one.
fn owner<K: kube::Resource<DynamicType = ()>>(name: &str) -> OwnerReference {
    OwnerReference {
        api_version: K::api_version(&()).into(),
        kind: K::kind(&()).into(),
        name: name.into(),
        uid: Uuid::nil().to_string(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}

fn sample_name(name: &str) -> String {
    format!("{name}-dry-run")
}

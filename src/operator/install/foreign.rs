//! Finds the objects that somebody else put in our namespace. Deleting the namespace would destroy them.

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service, ServiceAccount};
use k8s_openapi::api::networking::v1::{Ingress, NetworkPolicy};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ApiResource;

use super::observe::Observed;
use super::ownership::Owner;
use super::resource::Resource;
use crate::operator::reading::Reading;
use crate::operator::target::Target;
use crate::shared::kube::{Object, Sandbox, SandboxClaim, SandboxTemplate, SandboxWarmPool, Select};
use crate::shared::role::RoleName;

/// The ConfigMaps that Kubernetes, Istio and OpenShift put in every namespace.
const DEFAULT_CONFIG_MAPS: [&str; 4] =
    ["kube-root-ca.crt", "istio-ca-root-cert", "istio-ca-crl", "openshift-service-ca.crt"];

/// Names each foreign object by its kind and name. Nothing is read for a namespace that is gone or going.
pub async fn read(target: &Target, observed: &Observed) -> Reading<Vec<String>> {
    match observed.object(Resource::Namespace) {
        Some(namespace) if !namespace.is_terminating() => find(target, observed).await.map(Some).into(),
        _ => Reading::Absent,
    }
}

async fn find(target: &Target, observed: &Observed) -> Result<Vec<String>> {
    let kube = target.kube()?;
    let namespace = target.namespace();
    let owner = observed.owner(&target.settings);
    let kinds = searched_kinds();
    let lists = kinds.iter().map(async |kind| kube.dynamic(kind, Some(namespace)).list_metadata(Select::All).await);
    let lists = try_join_all(lists).await?;

    let mut foreign = Vec::new();
    for (kind, objects) in kinds.iter().zip(lists) {
        for object in objects.iter().filter(|object| is_foreign(kind, *object, namespace, &owner)) {
            foreign.push(format!("{} {}", kind.kind, object.name()));
        }
    }
    for claim in observed.claims.items().iter().filter(|claim| !owner.claim(claim).is_ours()) {
        foreign.push(format!("SandboxClaim {}", claim.name()));
    }
    Ok(foreign)
}

/// A fixed list avoids discovery, which one broken API can fail. Claims are left out, since they are observed already.
pub(super) fn searched_kinds() -> Vec<ApiResource> {
    vec![
        ApiResource::erase::<Pod>(&()),
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<ReplicaSet>(&()),
        ApiResource::erase::<StatefulSet>(&()),
        ApiResource::erase::<DaemonSet>(&()),
        ApiResource::erase::<Job>(&()),
        ApiResource::erase::<CronJob>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<Ingress>(&()),
        ApiResource::erase::<NetworkPolicy>(&()),
        ApiResource::erase::<PersistentVolumeClaim>(&()),
        ApiResource::erase::<Secret>(&()),
        ApiResource::erase::<ConfigMap>(&()),
        ApiResource::erase::<ServiceAccount>(&()),
        ApiResource::erase::<Role>(&()),
        ApiResource::erase::<RoleBinding>(&()),
        ApiResource::erase::<SandboxTemplate>(&()),
        ApiResource::erase::<SandboxWarmPool>(&()),
        ApiResource::erase::<Sandbox>(&()),
    ]
}

fn is_foreign(kind: &ApiResource, object: &impl Object, namespace: &str, owner: &Owner) -> bool {
    // An object under one of the install's names has a finding of its own.
    let objects = Resource::objects(namespace, [RoleName::DEFAULT]);
    let has_finding = objects.iter().any(|(_, id)| id.kind == *kind && id.name == object.name());
    let is_dependent = object.meta().owner_references.iter().flatten().any(is_searched_for);
    let is_accounted_for = has_finding
        || is_dependent
        || object.is_terminating()
        || is_namespace_default(kind, object.name())
        || owner.labelled(object).is_ours();
    !is_accounted_for
}

/// An owner that the search sees is judged in place of its dependents. An owner of any other kind would go unseen.
fn is_searched_for(owner: &OwnerReference) -> bool {
    let mut kinds = searched_kinds().into_iter().chain([ApiResource::erase::<SandboxClaim>(&())]);
    // The core group has no name, so its API version is just `v1`.
    let group = owner.api_version.split_once('/').map_or("", |(group, _version)| group);
    kinds.any(|kind| kind.kind == owner.kind && kind.group == group)
}

fn is_namespace_default(kind: &ApiResource, name: &str) -> bool {
    match kind.kind.as_str() {
        "ServiceAccount" => name == "default",
        "ConfigMap" => DEFAULT_CONFIG_MAPS.contains(&name),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::fixtures;
    use super::super::ownership::Origin;
    use super::*;
    use crate::shared::names;

    fn keeps_the_namespace(metadata: Value) -> bool {
        let object: ConfigMap = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        let owner = Owner::new(&fixtures::settings(""), Origin::NotBlueprint);
        is_foreign(&ApiResource::erase::<ConfigMap>(&()), &object, "ns", &owner)
    }

    fn owned_by(api_version: &str, kind: &str) -> Value {
        json!({"name": "a", "ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": "o", "uid": "1"}]})
    }

    #[test]
    fn only_what_neither_we_nor_the_cluster_made_keeps_the_namespace() {
        assert!(keeps_the_namespace(json!({"name": "notes"})));
        assert!(keeps_the_namespace(json!({"name": "brain"})));
        assert!(!keeps_the_namespace(json!({"name": "kube-root-ca.crt"})));
        assert!(!keeps_the_namespace(json!({"name": "notes", "labels": names::install_labels("ns")})));
    }

    #[test]
    fn a_dependent_is_passed_over_only_when_its_owner_is_searched_for() {
        assert!(!keeps_the_namespace(owned_by("apps/v1", "Deployment")));
        assert!(keeps_the_namespace(owned_by("example.com/v1", "Deployment")));
        assert!(keeps_the_namespace(owned_by("example.com/v1", "Database")));
        assert!(!keeps_the_namespace(owned_by("v1", "Service")));
        assert!(keeps_the_namespace(owned_by("example.com/v1", "Service")));
    }
}

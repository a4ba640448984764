//! Objects that somebody else put in our namespace. Deleting the namespace would destroy them.

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::Value;

use super::Resource;
use super::observe::Observed;
use super::survey::{is_our_claim, object_state};
use crate::operator::reading::Reading;
use crate::operator::target::Target;
use crate::shared::kube::Select;
use crate::shared::untyped::kinds::*;
use crate::shared::untyped::{Kind, Object};

const SEARCHED: &[Kind] = &[
    POD,
    DEPLOYMENT,
    REPLICA_SET,
    STATEFUL_SET,
    DAEMON_SET,
    JOB,
    CRON_JOB,
    SERVICE,
    INGRESS,
    NETWORK_POLICY,
    VOLUME_CLAIM,
    SECRET,
    CONFIG_MAP,
    SERVICE_ACCOUNT,
    ROLE,
    ROLE_BINDING,
    TEMPLATE,
    POOL,
    SANDBOX,
];

/// What a cluster puts in every namespace.
fn is_furniture(kind: Kind, object: &Value) -> bool {
    match kind {
        SERVICE_ACCOUNT => object.name() == "default",
        CONFIG_MAP => ["kube-root-ca.crt", "istio-ca-root-cert", "istio-ca-crl", "openshift-service-ca.crt"]
            .contains(&object.name()),
        _ => false,
    }
}

async fn find(target: &Target, observed: &Observed) -> Result<Vec<String>> {
    let (kube, namespace) = (target.kube()?, target.namespace());
    let lists = try_join_all(SEARCHED.iter().map(|kind| kube.list_metadata(*kind, namespace, Select::All))).await?;
    let is_stranger = |kind: Kind, object: &Value| {
        let surveyed = Resource::OBJECTS.iter().any(|(_, known, name)| *known == kind && *name == object.name());
        // An owner that is searched for speaks for its dependents. Any other kind of owner would go unseen.
        let is_searched = |owner: &Value| {
            SEARCHED
                .iter()
                .chain([&CLAIM])
                .any(|kind| owner["kind"] == kind.name && owner.text("/apiVersion").starts_with(kind.group()))
        };
        let dependent = object.items("/metadata/ownerReferences").iter().any(is_searched) || object.is_terminating();
        !(surveyed || dependent || is_furniture(kind, object) || object_state(object, namespace, false).is_ours())
    };
    let objects = SEARCHED
        .iter()
        .zip(&lists)
        .flat_map(|(kind, list)| list.iter().map(move |object| (*kind, object)))
        .filter(|(kind, object)| is_stranger(*kind, object));
    let claims = observed
        .claims
        .found()
        .iter()
        .filter(|claim| !is_our_claim(claim, namespace, observed.is_blueprint()))
        .map(|claim| (CLAIM, claim));
    Ok(objects.chain(claims).map(|(kind, object)| format!("{} {}", kind.name, object.name())).collect())
}

/// Absent when the namespace is not there to delete, or is already on its way out.
pub async fn read(target: &Target, observed: &Observed) -> Reading<Vec<String>> {
    match observed.object(Resource::Namespace) {
        Some(namespace) if !namespace.is_terminating() => find(target, observed).await.map(Some).into(),
        _ => Reading::Absent,
    }
}

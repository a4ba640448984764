//! Finds what the operator must be allowed to do in Kubernetes, and is not.

use anyhow::{Result, bail};
use futures::future::try_join_all;
use itertools::Itertools;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Node, Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};
use kube::api::ApiResource;

use super::foreign::searched_kinds;
use super::resource::Resource;
use crate::operator::settings::Settings;
use crate::operator::ui::Failure;
use crate::shared::kube::{Kube, Sandbox, SandboxClaim};

const MANAGING_VERBS: [&str; 6] = ["get", "list", "watch", "create", "patch", "delete"];

/// The Kubernetes permissions that the caller lacks, each such as `create pods/exec`.
pub async fn missing_in_kubernetes(kube: &Kube, settings: &Settings) -> Result<Vec<String>> {
    let needs = needs(settings);
    let verdicts = try_join_all(needs.iter().map(|need| need.is_allowed(kube))).await?;
    let missing = needs.iter().zip(verdicts).filter(|(_, is_allowed)| !is_allowed);
    Ok(missing.map(|(need, _)| need.describe()).unique().collect())
}

/// One verb on one kind.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Need {
    verb: &'static str,
    kind: ApiResource,
    subresource: Option<&'static str>,
    namespace: Option<String>,
}

impl Need {
    fn new<K: kube::Resource<DynamicType = ()>>(verb: &'static str, namespace: Option<&str>) -> Self {
        Self { verb, kind: ApiResource::erase::<K>(&()), subresource: None, namespace: namespace.map(Into::into) }
    }

    fn describe(&self) -> String {
        match self.subresource {
            Some(subresource) => format!("{} {}/{subresource}", self.verb, self.kind.plural),
            None => format!("{} {}", self.verb, self.kind.plural),
        }
    }

    async fn is_allowed(&self, kube: &Kube) -> Result<bool> {
        let attributes = ResourceAttributes {
            verb: Some(self.verb.into()),
            group: Some(self.kind.group.clone()),
            resource: Some(self.kind.plural.clone()),
            subresource: Some(self.subresource.unwrap_or_default().into()),
            namespace: Some(self.namespace.clone().unwrap_or_default()),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), non_resource_attributes: None };
        let question = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
        match kube.all::<SelfSubjectAccessReview>().review(&question).await?.status {
            Some(status) => Ok(status.allowed),
            None => bail!(Failure::undetermined("cannot ask a SelfSubjectAccessReview: the answer has no verdict")),
        }
    }
}

fn needs(settings: &Settings) -> Vec<Need> {
    let namespace = settings.namespace.as_str();
    let inside = Some(namespace);
    let mut needs = vec![
        // An exec over a WebSocket is a `get`. From Kubernetes 1.35 it needs `create` as well.
        Need { subresource: Some("exec"), ..Need::new::<Pod>("get", inside) },
        Need { subresource: Some("exec"), ..Need::new::<Pod>("create", inside) },
        Need { subresource: Some("log"), ..Need::new::<Pod>("get", inside) },
        Need::new::<SubjectAccessReview>("create", None),
        Need::new::<Node>("get", None),
    ];
    if settings.runner.is_some() {
        needs.extend(MANAGING_VERBS.map(|verb| Need::new::<Job>(verb, inside)));
    }
    let objects = Resource::objects(namespace, settings.role_names()).into_iter();
    for (_, id) in objects.filter(|(resource, _)| settings.runner.is_some() || !resource.is_for_runs()) {
        let need = |verb| Need { verb, kind: id.kind.clone(), subresource: None, namespace: id.namespace.clone() };
        needs.extend(MANAGING_VERBS.map(need));
    }
    needs.extend(MANAGING_VERBS.map(|verb| Need::new::<Pod>(verb, inside)));
    needs.extend(MANAGING_VERBS.map(|verb| Need::new::<SandboxClaim>(verb, inside)));
    needs.extend(MANAGING_VERBS.map(|verb| Need::new::<Sandbox>(verb, inside)));
    needs.extend([
        Need::new::<ClusterRole>("list", None),
        Need::new::<ClusterRoleBinding>("list", None),
        Need::new::<Event>("list", inside),
        // `verify` looks for what listens on the hands' node, and for the API's servers.
        Need::new::<Pod>("list", None),
        Need::new::<Service>("list", None),
        Need::new::<EndpointSlice>("list", Some("default")),
    ]);
    // `cleanup` deletes nothing unless it can see what else the namespace holds.
    for kind in searched_kinds() {
        needs.push(Need { verb: "list", kind, subresource: None, namespace: Some(namespace.into()) });
    }
    needs.into_iter().unique().collect()
}

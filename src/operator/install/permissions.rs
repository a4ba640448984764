//! Finds what the operator must be allowed to do, and is not.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use futures::future::try_join_all;
use itertools::Itertools;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
};
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};
use kube::api::ApiResource;
use serde::Deserialize;

use super::desired::operator_policy;
use super::foreign::searched_kinds;
use super::resource::Resource;
use crate::operator::aws::Profile;
use crate::operator::settings::Settings;
use crate::operator::target::Account;
use crate::operator::ui::Failure;
use crate::shared::kube::{Kube, Sandbox, SandboxClaim};

const MANAGING_VERBS: [&str; 6] = ["get", "list", "watch", "create", "patch", "delete"];

/// A statement of the operator's policy, as far as the simulator needs it.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Statement {
    action: Vec<String>,
    resource: Arns,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Arns {
    One(String),
    Many(Vec<String>),
}

impl Arns {
    /// The first ARN is that of the resource which the settings name.
    fn first(&self) -> &str {
        match self {
            Self::One(arn) => arn,
            Self::Many(arns) => arns.first().map_or("", String::as_str),
        }
    }
}

/// The actions of the operator's policy that IAM's simulator denies to the caller.
pub async fn missing_in_aws(settings: &Settings, account: &Account, profile: &Profile) -> Result<Vec<String>> {
    let identity = account.identity.clone()?;
    let policy = operator_policy(settings, &identity, account.cluster()?, profile);
    let statements = Vec::<Statement>::deserialize(&policy["Statement"])?;
    let principal = account.aws.principal(&identity).await?;
    let simulations = statements
        .iter()
        .map(|statement| account.aws.denied_actions(&principal, statement.action.clone(), statement.resource.first()));
    let denied: BTreeSet<String> = try_join_all(simulations).await?.into_iter().flatten().collect();
    Ok(denied.into_iter().collect())
}

/// The Kubernetes permissions that the caller lacks, each such as `create pods/exec`.
pub async fn missing_in_kubernetes(kube: &Kube, namespace: &str) -> Result<Vec<String>> {
    let needs = needs(namespace);
    let verdicts = try_join_all(needs.iter().map(|need| need.is_allowed(kube))).await?;
    let missing = needs.iter().zip(verdicts).filter(|(_, is_allowed)| !is_allowed);
    Ok(missing.map(|(need, _)| need.describe()).collect())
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

fn needs(namespace: &str) -> Vec<Need> {
    let inside = Some(namespace);
    let mut needs = vec![
        Need { subresource: Some("exec"), ..Need::new::<Pod>("create", inside) },
        Need { subresource: Some("log"), ..Need::new::<Pod>("get", inside) },
        Need::new::<SubjectAccessReview>("create", None),
        Need::new::<Node>("get", None),
    ];
    for (_, id) in Resource::objects(namespace) {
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
    ]);
    // `cleanup` deletes nothing unless it can see what else the namespace holds.
    for kind in searched_kinds() {
        needs.push(Need { verb: "list", kind, subresource: None, namespace: Some(namespace.into()) });
    }
    needs.into_iter().unique().collect()
}

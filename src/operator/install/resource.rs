//! The parts of an install, and the order between them.
//!
//! To add a part, add a variant to `Resource` and to `Resource::ALL`, and fill in the matches that the compiler names.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Namespace, Secret, ServiceAccount};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::{ApiResource, DynamicObject};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::shared::kube::{ApplicationNetworkPolicy, Kube, Objects, SandboxTemplate, SandboxWarmPool};
use crate::shared::names;

/// One part of an install. Reports list the parts in the order of these variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    Namespace,
    Repository,
    Image,
    IamRole,
    Association,
    ServiceAccount,
    Role,
    RoleBinding,
    Token,
    ModelKey,
    PullSecret,
    HttpCredentials,
    EgressPolicy,
    DomainPolicy,
    /// The policy and the destinations, once they have changed under a running brain.
    Rules,
    Template,
    Pool,
    /// The claims that the brain has made.
    Claims,
    Brain,
    /// The pods and namespaces that an interrupted `verify` or `setup` left.
    Probes,
}

impl Resource {
    pub const ALL: &[Self] = &[
        Self::Namespace,
        Self::Repository,
        Self::Image,
        Self::IamRole,
        Self::Association,
        Self::ServiceAccount,
        Self::Role,
        Self::RoleBinding,
        Self::Token,
        Self::ModelKey,
        Self::PullSecret,
        Self::HttpCredentials,
        Self::EgressPolicy,
        Self::DomainPolicy,
        Self::Rules,
        Self::Template,
        Self::Pool,
        Self::Claims,
        Self::Brain,
        Self::Probes,
    ];

    /// What `setup` writes before this resource, and `cleanup` removes after it. The planners add only their waits and
    /// a few special cases, such as an adoption, to this order.
    fn prerequisites(self) -> &'static [Self] {
        match self {
            Self::Namespace => &[],
            // The namespace records their names, so that `cleanup` finds them under any settings.
            Self::Repository | Self::IamRole => &[Self::Namespace],
            Self::Image => &[Self::Repository],
            Self::Association => &[Self::IamRole],
            Self::ServiceAccount
            | Self::Role
            | Self::Token
            | Self::ModelKey
            | Self::PullSecret
            | Self::HttpCredentials
            | Self::DomainPolicy
            | Self::Probes => &[Self::Namespace],
            Self::RoleBinding => &[Self::ServiceAccount, Self::Role],
            // Without the rules by domain, this policy would cut a running brain off from its model.
            Self::EgressPolicy => &[Self::DomainPolicy],
            // A new destination needs its credential and its way out first.
            Self::Rules => &[Self::Token, Self::HttpCredentials, Self::EgressPolicy],
            Self::Template => &[Self::Token, Self::PullSecret],
            Self::Pool | Self::Claims => &[Self::Template],
            Self::Brain => &[
                Self::Image,
                Self::Association,
                Self::RoleBinding,
                Self::ModelKey,
                Self::HttpCredentials,
                Self::EgressPolicy,
                Self::Rules,
                Self::Pool,
                Self::Claims,
            ],
        }
    }

    /// Whether `other` is a prerequisite of this resource, directly or through others.
    pub fn needs(self, other: Self) -> bool {
        self.prerequisites().iter().any(|&direct| direct == other || direct.needs(other))
    }

    /// The resources that need this one.
    pub fn dependents(self) -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(move |other| other.needs(self))
    }

    /// The Kubernetes object that this resource is in the install in `namespace`, if it is exactly one.
    pub fn object(self, namespace: &str) -> Option<ObjectId> {
        let id = match self {
            Self::Namespace => ObjectId::new::<Namespace>(namespace, None),
            Self::ServiceAccount => ObjectId::new::<ServiceAccount>(names::BRAIN, Some(namespace)),
            Self::Role => ObjectId::new::<Role>(names::BRAIN, Some(namespace)),
            Self::RoleBinding => ObjectId::new::<RoleBinding>(names::BRAIN, Some(namespace)),
            Self::Token => ObjectId::new::<Secret>(names::TOKEN_SECRET, Some(namespace)),
            Self::ModelKey => ObjectId::new::<Secret>(names::MODEL_SECRET, Some(namespace)),
            Self::PullSecret => ObjectId::new::<Secret>(names::PULL_SECRET, Some(namespace)),
            Self::HttpCredentials => ObjectId::new::<Secret>(names::HTTP_SECRET, Some(namespace)),
            Self::EgressPolicy => ObjectId::new::<NetworkPolicy>(names::EGRESS_POLICY, Some(namespace)),
            Self::DomainPolicy => ObjectId::new::<ApplicationNetworkPolicy>(names::DOMAIN_POLICY, Some(namespace)),
            Self::Rules => ObjectId::new::<Secret>(names::RULES_SECRET, Some(namespace)),
            Self::Template => ObjectId::new::<SandboxTemplate>(names::HANDS, Some(namespace)),
            Self::Pool => ObjectId::new::<SandboxWarmPool>(names::POOL, Some(namespace)),
            Self::Brain => ObjectId::new::<Deployment>(names::BRAIN, Some(namespace)),
            Self::Repository | Self::Image | Self::IamRole | Self::Association | Self::Claims | Self::Probes => {
                return None;
            }
        };
        Some(id)
    }

    pub fn is_object(self) -> bool {
        self.object("").is_some()
    }

    /// Every resource that is one Kubernetes object.
    pub fn objects(namespace: &str) -> impl Iterator<Item = (Self, ObjectId)> {
        Self::ALL.iter().filter_map(|&resource| Some((resource, resource.object(namespace)?)))
    }

    /// Whether only some installs have it. The blueprint has none of these.
    pub fn is_optional(self) -> bool {
        matches!(
            self,
            Self::ModelKey
                | Self::PullSecret
                | Self::HttpCredentials
                | Self::EgressPolicy
                | Self::DomainPolicy
                | Self::Rules
        )
    }

    /// How messages refer to the resource of this name, such as `IAM role team-brain`.
    pub fn title(self, name: &str) -> String {
        let noun = match self {
            Self::Repository => "ECR repository".into(),
            Self::Image => "brain image".into(),
            Self::IamRole => "IAM role".into(),
            Self::Association => "Pod Identity association".into(),
            Self::Claims => "claims".into(),
            Self::Probes => "probes".into(),
            object => object.object("").expect("every other resource is an object").kind.kind,
        };
        format!("{noun} {name}")
    }
}

/// The kind and the place of one Kubernetes object.
#[derive(Clone, Debug)]
pub struct ObjectId {
    pub kind: ApiResource,
    pub name: String,
    /// `None` for a Namespace.
    pub namespace: Option<String>,
    /// Passes a tree through the Rust type of the kind.
    round_trip: fn(&Value) -> serde_json::Result<Value>,
}

impl ObjectId {
    pub fn new<K>(name: &str, namespace: Option<&str>) -> Self
    where
        K: kube::Resource<DynamicType = ()> + Serialize + DeserializeOwned,
    {
        Self {
            kind: ApiResource::erase::<K>(&()),
            name: name.into(),
            namespace: namespace.map(Into::into),
            round_trip: |tree| serde_json::to_value(K::deserialize(tree)?),
        }
    }

    /// Reads of an install's objects keep every field, since drift can be in any.
    pub fn api(&self, kube: &Kube) -> Objects<DynamicObject> {
        kube.dynamic(&self.kind, self.namespace.as_deref())
    }

    /// Deserialises a manifest into the type of its kind, and returns what that type would send.
    pub fn parse(&self, manifest: &Value) -> serde_json::Result<DynamicObject> {
        serde_json::from_value((self.round_trip)(manifest)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_has_each_variant_once_and_in_order() {
        let positions: Vec<usize> = Resource::ALL.iter().map(|&resource| resource as usize).collect();
        assert_eq!(positions, Vec::from_iter(0..=Resource::Probes as usize));
    }

    #[test]
    fn everything_needs_the_namespace_and_the_brain_needs_all_that_setup_makes() {
        for &resource in Resource::ALL {
            assert_eq!(resource.needs(Resource::Namespace), resource != Resource::Namespace, "{resource:?}");
            let is_needed = !matches!(resource, Resource::Brain | Resource::Probes);
            assert_eq!(Resource::Brain.needs(resource), is_needed, "{resource:?}");
        }
    }
}

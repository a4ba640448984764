//! The parts of an install, and the order between them.
//!
//! To add a part, add a variant to `Resource` and to `Resource::all`, and fill in the matches that the compiler names.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::{Namespace, Secret, ServiceAccount};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::{ApiResource, DynamicObject};
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::operator::settings::{ScheduleName, Settings};
use crate::shared::kube::{ApplicationNetworkPolicy, Kube, Objects, SandboxTemplate, SandboxWarmPool};
use crate::shared::names;
use crate::shared::role::RoleName;

/// One part of an install. Reports list the parts in the order of these variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
    Template(RoleName),
    Pool(RoleName),
    /// The claims that the brain has made.
    Claims,
    Brain,
    RunnerAccount,
    RunnerRole,
    RunnerBinding,
    RunnerSecret,
    /// The Jobs of runs.
    Runs,
    /// The CronJob that holds the pattern of a detached run's Job.
    Runner,
    Schedule(ScheduleName),
    /// The pods and namespaces that an interrupted `verify` or `setup` left.
    Probes,
}

impl Resource {
    /// Every part of an install that has these roles, in order.
    pub fn all(roles: impl IntoIterator<Item = RoleName>) -> Vec<Self> {
        let mut all = vec![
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
            Self::Claims,
            Self::Brain,
            Self::RunnerAccount,
            Self::RunnerRole,
            Self::RunnerBinding,
            Self::RunnerSecret,
            Self::Runs,
            Self::Runner,
            Self::Probes,
        ];
        all.extend(roles.into_iter().flat_map(|role| [Self::Template(role), Self::Pool(role)]));
        all.sort();
        all
    }

    /// Every part that these settings can ask for, in order.
    pub fn wanted(settings: &Settings) -> Vec<Self> {
        let mut all = Self::all(settings.role_names());
        all.extend(settings.schedules.keys().copied().map(Self::Schedule));
        all.sort();
        all
    }

    /// The role whose template or pool this is.
    pub fn role(self) -> Option<RoleName> {
        match self {
            Self::Template(role) | Self::Pool(role) => Some(role),
            _ => None,
        }
    }

    /// The word for this kind of part in `--output json`.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Namespace => "namespace",
            Self::Repository => "repository",
            Self::Image => "image",
            Self::IamRole => "iam-role",
            Self::Association => "association",
            Self::ServiceAccount => "service-account",
            Self::Role => "role",
            Self::RoleBinding => "role-binding",
            Self::Token => "token",
            Self::ModelKey => "model-key",
            Self::PullSecret => "pull-secret",
            Self::HttpCredentials => "http-credentials",
            Self::EgressPolicy => "egress-policy",
            Self::DomainPolicy => "domain-policy",
            Self::Rules => "rules",
            Self::Template(_) => "template",
            Self::Pool(_) => "pool",
            Self::Claims => "claims",
            Self::Brain => "brain",
            Self::RunnerAccount => "runner-account",
            Self::RunnerRole => "runner-role",
            Self::RunnerBinding => "runner-binding",
            Self::RunnerSecret => "runner-secret",
            Self::Runs => "runs",
            Self::Runner => "runner",
            Self::Schedule(_) => "schedule",
            Self::Probes => "probes",
        }
    }

    /// What `setup` writes before this resource, and `cleanup` removes after it. The planners add only their waits and
    /// a few special cases, such as an adoption, to this order.
    ///
    /// Where a resource needs a part of every role, only that of `role` is named.
    fn prerequisites(self, role: RoleName) -> Vec<Self> {
        match self {
            Self::Namespace => vec![],
            // The namespace records their names, so that `cleanup` finds them under any settings.
            Self::Repository | Self::IamRole => vec![Self::Namespace],
            Self::Image => vec![Self::Repository],
            Self::Association => vec![Self::IamRole],
            Self::ServiceAccount
            | Self::Role
            | Self::Token
            | Self::ModelKey
            | Self::PullSecret
            | Self::HttpCredentials
            | Self::DomainPolicy
            | Self::RunnerAccount
            | Self::RunnerRole
            | Self::RunnerSecret
            | Self::Probes => vec![Self::Namespace],
            Self::RunnerBinding => vec![Self::RunnerAccount, Self::RunnerRole],
            // A run that `cleanup` stops still collects its work, through the brain.
            Self::Runs => vec![Self::Brain, Self::RunnerBinding, Self::RunnerSecret],
            Self::Runner | Self::Schedule(_) => vec![Self::Runs],
            Self::RoleBinding => vec![Self::ServiceAccount, Self::Role],
            // Without the rules by domain, this policy would cut a running brain off from its model.
            Self::EgressPolicy => vec![Self::DomainPolicy],
            // A new destination needs its credential and its way out first.
            Self::Rules => vec![Self::Token, Self::HttpCredentials, Self::EgressPolicy],
            Self::Template(_) => vec![Self::Token, Self::PullSecret],
            Self::Pool(own) => vec![Self::Template(own)],
            Self::Claims => vec![Self::Template(role)],
            Self::Brain => vec![
                Self::Image,
                Self::Association,
                Self::RoleBinding,
                Self::ModelKey,
                Self::HttpCredentials,
                Self::EgressPolicy,
                Self::Rules,
                Self::Pool(role),
                Self::Claims,
            ],
        }
    }

    /// Whether `other` is a prerequisite of this resource, directly or through others.
    pub fn needs(self, other: Self) -> bool {
        let prerequisites = self.prerequisites(other.role().unwrap_or_default());
        prerequisites.into_iter().any(|direct| direct == other || direct.needs(other))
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
            Self::Template(role) => ObjectId::new::<SandboxTemplate>(&role.template(), Some(namespace)),
            Self::Pool(role) => ObjectId::new::<SandboxWarmPool>(&role.pool(), Some(namespace)),
            Self::Brain => ObjectId::new::<Deployment>(names::BRAIN, Some(namespace)),
            Self::RunnerAccount => ObjectId::new::<ServiceAccount>(names::RUNNER, Some(namespace)),
            Self::RunnerRole => ObjectId::new::<Role>(names::RUNNER, Some(namespace)),
            Self::RunnerBinding => ObjectId::new::<RoleBinding>(names::RUNNER, Some(namespace)),
            Self::RunnerSecret => ObjectId::new::<Secret>(names::RUNNER, Some(namespace)),
            Self::Runner => ObjectId::new::<CronJob>(names::RUNNER, Some(namespace)),
            Self::Schedule(name) => ObjectId::new::<CronJob>(&name.cron_job(), Some(namespace)),
            Self::Repository
            | Self::Image
            | Self::IamRole
            | Self::Association
            | Self::Claims
            | Self::Runs
            | Self::Probes => {
                return None;
            }
        };
        Some(id)
    }

    pub fn is_object(self) -> bool {
        self.object("").is_some()
    }

    /// Every resource that is one Kubernetes object, in an install that has these roles.
    pub fn objects(namespace: &str, roles: impl IntoIterator<Item = RoleName>) -> Vec<(Self, ObjectId)> {
        Self::all(roles).into_iter().filter_map(|resource| Some((resource, resource.object(namespace)?))).collect()
    }

    /// Whether only some installs have it. The blueprint has none of these.
    pub fn is_optional(self) -> bool {
        if let Some(role) = self.role() {
            return !role.is_default();
        }
        self.is_for_runs()
            || matches!(
                self,
                Self::ModelKey
                    | Self::PullSecret
                    | Self::HttpCredentials
                    | Self::EgressPolicy
                    | Self::DomainPolicy
                    | Self::Rules
            )
    }

    /// Whether it is an object that only an install with runs has.
    pub fn is_for_runs(self) -> bool {
        matches!(self, Self::RunnerAccount | Self::RunnerRole | Self::RunnerBinding | Self::RunnerSecret)
            || self.is_cron_job()
    }

    pub fn is_cron_job(self) -> bool {
        matches!(self, Self::Runner | Self::Schedule(_))
    }

    /// How messages refer to the resource of this name, such as `IAM role team-brain`.
    pub fn title(self, name: &str) -> String {
        let noun = match self {
            Self::Repository => "ECR repository".into(),
            Self::Image => "brain image".into(),
            Self::IamRole => "IAM role".into(),
            Self::Association => "Pod Identity association".into(),
            Self::Claims => "claims".into(),
            Self::Runs => "runs".into(),
            Self::Probes => "probes".into(),
            object => object.object("").expect("every other resource is an object").kind.kind,
        };
        format!("{noun} {name}")
    }
}

impl Serialize for Resource {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.kind())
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

    fn reader() -> RoleName {
        "reader".parse().unwrap()
    }

    #[test]
    fn everything_needs_the_namespace_and_the_brain_needs_all_that_setup_makes() {
        for resource in Resource::all([RoleName::DEFAULT, reader()]) {
            assert_eq!(resource.needs(Resource::Namespace), resource != Resource::Namespace, "{resource:?}");
            let is_needed =
                !matches!(resource, Resource::Brain | Resource::Runs | Resource::Probes) && !resource.is_for_runs();
            assert_eq!(Resource::Brain.needs(resource), is_needed, "{resource:?}");
        }
    }

    #[test]
    fn a_pool_needs_only_its_own_roles_template() {
        assert!(Resource::Pool(reader()).needs(Resource::Template(reader())));
        assert!(!Resource::Pool(reader()).needs(Resource::Template(RoleName::DEFAULT)));
        assert!(Resource::Claims.needs(Resource::Template(reader())));
    }
}

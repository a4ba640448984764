use serde::Serialize;

use crate::shared::names;
use crate::shared::untyped::{Kind, kinds};

/// The parts of an install, in order of creation.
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
    Template,
    Pool,
    Claims,
    Brain,
    /// What an interrupted `verify` left.
    Probes,
}

impl Resource {
    /// The resources that are one Kubernetes object. The namespace's name is the install's.
    pub const OBJECTS: &[(Self, Kind, &str)] = &[
        (Self::Namespace, kinds::NAMESPACE, ""),
        (Self::ServiceAccount, kinds::SERVICE_ACCOUNT, names::BRAIN),
        (Self::Role, kinds::ROLE, names::BRAIN),
        (Self::RoleBinding, kinds::ROLE_BINDING, names::BRAIN),
        (Self::Token, kinds::SECRET, names::TOKEN_SECRET),
        (Self::ModelKey, kinds::SECRET, names::MODEL_SECRET),
        (Self::PullSecret, kinds::SECRET, names::PULL_SECRET),
        (Self::HttpCredentials, kinds::SECRET, names::HTTP_SECRET),
        (Self::EgressPolicy, kinds::NETWORK_POLICY, names::EGRESS_POLICY),
        (Self::DomainPolicy, kinds::APPLICATION_POLICY, names::DOMAIN_POLICY),
        (Self::Template, kinds::TEMPLATE, names::HANDS),
        (Self::Pool, kinds::POOL, names::POOL),
        (Self::Brain, kinds::DEPLOYMENT, names::BRAIN),
    ];

    pub fn object(self, namespace: &str) -> Option<(Kind, &str)> {
        let (_, kind, name) = Self::OBJECTS.iter().find(|(resource, ..)| *resource == self)?;
        Some((*kind, if name.is_empty() { namespace } else { name }))
    }

    /// Only some installs have it.
    pub fn is_optional(self) -> bool {
        matches!(
            self,
            Self::ModelKey | Self::PullSecret | Self::HttpCredentials | Self::EgressPolicy | Self::DomainPolicy
        )
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Repository => "ECR repository",
            Self::Image => "brain image",
            Self::IamRole => "IAM role",
            Self::Association => "Pod Identity association",
            Self::Claims => "claims",
            Self::Probes => "probes",
            object => object.object("").map_or("", |(kind, _)| kind.name),
        }
    }
}

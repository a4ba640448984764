//! The IAM policy that the operator needs, and what each of its statements is for.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::operator::aws::{Cluster, Identity};
use crate::operator::install::profiles::Profiles;
use crate::operator::settings::{ImageSource, Settings};
use crate::operator::target::install_id;
use crate::operator::template::fill;
use crate::shared::names;

const TEMPLATE: &str = include_str!("../../../policies/operator.json");
/// The most that IAM accepts in a managed policy.
pub const MAX_CHARACTERS: usize = 6144;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct OperatorPolicy {
    version: String,
    #[serde(rename = "Statement")]
    pub statements: Vec<Statement>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub struct Statement {
    sid: Sid,
    effect: String,
    #[serde(rename = "Action")]
    pub actions: Vec<String>,
    resource: Arns,
    #[serde(skip_serializing_if = "Option::is_none")]
    condition: Option<Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Arns {
    One(String),
    Many(Vec<String>),
}

/// The name of a statement.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Sid {
    Cluster,
    AccessEntries,
    AccessPolicies,
    Associations,
    Role,
    RoleRights,
    Profile,
    Repository,
    RepositoryLogin,
    Choices,
    Simulator,
    ListRoles,
    ReadRoles,
    ReadRepositories,
    EarlierRoles,
    EarlierRepositories,
    SharedRepository,
    VpcCni,
    VpcCniRole,
    ReadClusters,
    ReadAssociations,
    PruneAssociations,
    PruneRoles,
    PruneRepositories,
}

/// What cannot be done without a statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// To set up, use, verify and clean up the install that the settings describe.
    Install,
    Verify,
    Init,
    Doctor,
    Search,
    EarlierNames,
    ImagePush,
    Prepare,
    Installs,
    Prune,
}

impl Purpose {
    /// Whether it reaches what other installs own or share.
    pub fn is_shared(self) -> bool {
        matches!(self, Self::ImagePush | Self::Prepare | Self::Installs | Self::Prune)
    }

    pub fn commands(self) -> &'static str {
        match self {
            Self::Install => "`bh setup`, `bh verify` and `bh cleanup`",
            Self::Verify => "the check `iam.access-entries` of `bh verify`",
            Self::Init => "`bh init`",
            Self::Doctor => "`bh doctor`",
            Self::Search => "`bh installs`, and a `bh cleanup` that searches by tags",
            Self::EarlierNames => "a `bh cleanup` of a role or a repository with an earlier name",
            Self::ImagePush => "`bh image push`",
            Self::Prepare => "`bh prepare`",
            Self::Installs => "`bh installs`",
            Self::Prune => "`bh installs prune`",
        }
    }
}

impl Statement {
    /// `None` if the settings make the statement needless.
    pub fn purpose(&self, settings: &Settings) -> Option<Purpose> {
        let setup_pushes = settings.image.source == ImageSource::Ecr;
        let image_push_uses_ecr = settings.image.repository.is_none();
        match self.sid {
            Sid::Cluster | Sid::Associations | Sid::Role | Sid::RoleRights | Sid::Profile => Some(Purpose::Install),
            Sid::AccessEntries | Sid::AccessPolicies => Some(Purpose::Verify),
            Sid::Repository | Sid::RepositoryLogin if setup_pushes => Some(Purpose::Install),
            Sid::SharedRepository | Sid::RepositoryLogin if image_push_uses_ecr => Some(Purpose::ImagePush),
            Sid::Repository | Sid::RepositoryLogin | Sid::SharedRepository => None,
            Sid::Choices => Some(Purpose::Init),
            Sid::Simulator => Some(Purpose::Doctor),
            Sid::ListRoles | Sid::ReadRoles | Sid::ReadRepositories => Some(Purpose::Search),
            Sid::EarlierRoles | Sid::EarlierRepositories => Some(Purpose::EarlierNames),
            Sid::VpcCni | Sid::VpcCniRole => Some(Purpose::Prepare),
            Sid::ReadClusters | Sid::ReadAssociations => Some(Purpose::Installs),
            Sid::PruneAssociations | Sid::PruneRoles | Sid::PruneRepositories => Some(Purpose::Prune),
        }
    }

    /// Of several ARNs, the first is that of the resource which the settings name.
    pub fn main_resource(&self) -> &str {
        match &self.resource {
            Arns::One(arn) => arn,
            Arns::Many(arns) => arns.first().map_or("", String::as_str),
        }
    }
}

impl OperatorPolicy {
    /// Allows every AWS call of every command.
    pub fn new(settings: &Settings, identity: &Identity, cluster: &Cluster, profiles: &Profiles) -> Self {
        let filled = fill(TEMPLATE, &values(settings, identity, cluster, profiles));
        let mut policy: Self = serde_json::from_value(filled).expect("the embedded policy has this shape");
        policy.statements.retain(|statement| statement.purpose(settings).is_some());
        policy
    }

    /// Leaves out what reaches beyond the install that the settings describe.
    pub fn keep_to_own_install(&mut self, settings: &Settings) {
        self.statements.retain(|statement| !statement.purpose(settings).is_some_and(Purpose::is_shared));
    }

    /// The size as IAM counts it, which is without white space.
    pub fn characters(&self) -> usize {
        json!(self).to_string().len()
    }
}

/// The resources may not exist yet, so their ARNs are built, in the caller's partition.
fn values(settings: &Settings, identity: &Identity, cluster: &Cluster, profiles: &Profiles) -> Value {
    let aws = &settings.aws;
    let arn = |service: &str, region: &str, resource: &str| {
        format!("arn:{}:{service}:{region}:{}:{resource}", identity.partition(), identity.account)
    };
    let mut roles = Vec::new();
    // A role that does not exist has no path, so a read of it is authorised without one.
    for path in [aws.role_path.as_str(), "/"].into_iter().dedup() {
        for name in possible_names(&aws.role, names::STOCK_ROLE, &format!("{}-brain", settings.namespace)) {
            roles.push(arn("iam", "", &format!("role{path}{name}")));
        }
    }
    let mut repositories = Vec::new();
    for name in possible_names(&aws.repository, names::PRODUCT, &settings.namespace) {
        repositories.push(arn("ecr", &aws.region, &format!("repository/{name}")));
    }
    let profile_arns = match profiles.of_agents[..] {
        [] => json!(profiles.of_install.arn),
        _ => profiles.all().map(|profile| profile.arn.as_str()).collect(),
    };
    let within_boundary = |boundary| json!({"StringEquals": {"iam:PermissionsBoundary": boundary}});
    json!({
        "install": install_id(settings),
        "cluster": cluster.arn,
        "associations": arn("eks", &aws.region, &format!("podidentityassociation/{}/*", cluster.name)),
        "access_entries": arn("eks", &aws.region, &format!("access-entry/{}/*/*/*/*", cluster.name)),
        "vpc_cni": arn("eks", &aws.region, &format!("addon/{}/vpc-cni/*", cluster.name)),
        "roles": roles,
        "boundary_action": aws.boundary.as_ref().map(|_| "iam:PutRolePermissionsBoundary"),
        "boundary_condition": aws.boundary.as_ref().map(within_boundary),
        "profile": profile_arns,
        "repositories": repositories,
        "shared_repository": arn("ecr", &aws.region, &format!("repository/{}-shared", names::PRODUCT)),
        "any_role": arn("iam", "", "role/*"),
        "any_user": arn("iam", "", "user/*"),
        "any_repository": arn("ecr", "*", "repository/*"),
        "any_cluster": arn("eks", "*", "cluster/*"),
        "any_association": arn("eks", "*", "podidentityassociation/*"),
    })
}

/// A stock name is looked at first, and may then give way to the namespace's own.
fn possible_names<'a>(configured: &'a str, stock: &str, own: &'a str) -> Vec<&'a str> {
    if configured == stock && configured != own { vec![configured, own] } else { vec![configured] }
}

//! The IAM documents: the brain's trust policy and inline policy, and the policy that the operator needs.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::operator::aws::{Cluster, Identity, Profile};
use crate::operator::settings::{ImageSource, Settings};
use crate::operator::template::fill;
use crate::shared::names;

const TRUST: &str = include_str!("../../../../policies/trust.json");
const INVOKE: &str = include_str!("../../../../policies/bedrock-invoke.json");
const OPERATOR: &str = include_str!("../../../../policies/operator.json");

/// Lets only the brain's ServiceAccount, in this cluster and namespace, assume the role.
pub fn trust(cluster_arn: &str, namespace: &str) -> Value {
    fill(TRUST, &json!({"cluster": cluster_arn, "namespace": namespace}))
}

/// Lets the brain invoke one inference profile, and its models only through that profile.
pub fn invoke_policy(profile: &Profile) -> Value {
    fill(INVOKE, &json!({"profile": profile.arn, "models": profile.models}))
}

/// Allows every AWS call of `bh`. The resources may not exist yet, so their ARNs are built, in the caller's partition.
pub fn operator_policy(settings: &Settings, identity: &Identity, cluster: &Cluster, profile: &Profile) -> Value {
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
    let values = json!({
        "cluster": cluster.arn,
        "associations": arn("eks", &aws.region, &format!("podidentityassociation/{}/*", cluster.name)),
        "roles": roles,
        "boundary_action": aws.boundary.as_ref().map(|_| "iam:PutRolePermissionsBoundary"),
        "profile": profile.arn,
        "repositories": repositories,
    });
    let mut policy = fill(OPERATOR, &values);
    if settings.image.source != ImageSource::Ecr
        && let Value::Array(statements) = &mut policy["Statement"]
    {
        statements.retain(|statement| !is_about_ecr(statement));
    }
    policy
}

/// A stock name is looked at first, and may then give way to the namespace's own.
fn possible_names<'a>(configured: &'a str, stock: &str, own: &'a str) -> Vec<&'a str> {
    if configured == stock && configured != own { vec![configured, own] } else { vec![configured] }
}

fn is_about_ecr(statement: &Value) -> bool {
    statement["Sid"].as_str().is_some_and(|id| id.starts_with("Repository"))
}

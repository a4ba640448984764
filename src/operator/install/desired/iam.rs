//! The IAM documents of the brain's role: its trust policy and its inline policy.

use serde_json::{Value, json};

use crate::operator::aws::Profile;
use crate::operator::install::profiles::Profiles;
use crate::operator::template::fill;

const TRUST: &str = include_str!("../../../../policies/trust.json");
const INVOKE: &str = include_str!("../../../../policies/bedrock-invoke.json");
const HAS_STATEMENTS: &str = "the embedded policy has a list of statements";

/// Lets only the brain's ServiceAccount, in this cluster and namespace, assume the role.
pub fn trust(cluster_arn: &str, namespace: &str) -> Value {
    fill(TRUST, &json!({"cluster": cluster_arn, "namespace": namespace}))
}

/// Lets the brain invoke each inference profile, and its models only through that profile.
pub fn invoke_policy(profiles: &Profiles) -> Value {
    let mut policy = allowing(&profiles.of_install);
    let statements = policy["Statement"].as_array_mut().expect(HAS_STATEMENTS);
    for (number, profile) in (1..).zip(&profiles.of_agents) {
        for statement in allowing(profile)["Statement"].as_array_mut().expect(HAS_STATEMENTS) {
            // No two statements of a policy may have the same name.
            statement["Sid"] = format!("Agent{number}{}", statement["Sid"].as_str().unwrap_or_default()).into();
            statements.push(statement.take());
        }
    }
    policy
}

fn allowing(profile: &Profile) -> Value {
    fill(INVOKE, &json!({"profile": profile.arn, "models": profile.models}))
}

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

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::operator::install::fixtures;

    #[test]
    fn an_agents_profile_adds_the_same_statements_under_other_names() {
        let usual = invoke_policy(&fixtures::profiles());
        let of_agent = Profile { arn: "arn:other".into(), models: vec!["arn:large".into()], invoked_as: "id".into() };
        let grown = invoke_policy(&Profiles { of_agents: vec![of_agent], ..fixtures::profiles() });

        let usual = usual["Statement"].as_array().unwrap();
        let grown = grown["Statement"].as_array().unwrap();
        assert!(grown.iter().map(|statement| statement["Sid"].as_str()).all_unique());
        let (kept, added) = grown.split_at(usual.len());
        assert_eq!(kept, usual);
        let added = json!(added).to_string();
        let as_usual = added.replace("arn:other", "arn:profile").replace("arn:large", "arn:model");
        assert_ne!(as_usual, added);
        assert_eq!(as_usual.replace("Agent1", ""), json!(usual).to_string());
    }
}

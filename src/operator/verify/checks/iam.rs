//! Checks what the brain's IAM role may do, and who may assume it.

use anyhow::Result;
use futures::TryFutureExt;
use serde_json::Value;

use super::access_entries::access_entries;
use super::fixes;
use crate::operator::aws::document::differences;
use crate::operator::aws::{Association, Profile};
use crate::operator::install::desired;
use crate::operator::install::profiles::Profiles;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::Fixtures;
use crate::shared::names;
use crate::shared::readings::{CredentialsTrial, IdentityAnswer};
use crate::shared::text::count;

pub const CHECKS: &[Check] = &[
    Check {
        id: "iam.policy",
        claim: "The brain's role may invoke the inference profiles that the settings name, and do nothing else",
        fix: "Run `bh setup` with the BEDROCK_MODEL_ID that you mean.",
        subject: Subject::Install,
        needs: Needs::Eks,
        probe: |fixtures, evidence| Box::pin(policy(fixtures, evidence)),
    },
    Check {
        id: "iam.other-policies",
        claim: "The role has no other policy and no instance profile",
        fix: "Remove what is named; bh never removes what it did not add.",
        subject: Subject::Install,
        needs: Needs::Eks,
        probe: |fixtures, evidence| Box::pin(other_policies(fixtures, evidence)),
    },
    Check {
        id: "iam.trust",
        claim: "Only this cluster's, this namespace's brain may assume the role",
        fix: fixes::REPAIR,
        subject: Subject::Install,
        needs: Needs::Eks,
        probe: |fixtures, evidence| Box::pin(trust(fixtures, evidence)),
    },
    Check {
        id: "iam.associations",
        claim: "The brain's association is the cluster's only one to the role",
        fix: "Delete the other association; `bh setup` restores ours.",
        subject: Subject::Install,
        needs: Needs::Eks,
        probe: |fixtures, evidence| Box::pin(associations(fixtures, evidence)),
    },
    Check {
        id: "iam.access-entries",
        claim: "The brain's role is not let into the cluster",
        fix: "Delete the access entry, or take the role out of the ConfigMap aws-auth.",
        subject: Subject::Install,
        needs: Needs::Eks,
        probe: |fixtures, evidence| Box::pin(access_entries(fixtures, evidence)),
    },
    Check {
        id: "iam.credentials",
        claim: "Pod Identity gives the brain credentials, and no variable overrides them",
        fix: "Run `bh setup`. If it still fails, check that the Pod Identity agent runs on the brain's node, and take \
              any role annotation off the ServiceAccount brain.",
        subject: Subject::Install,
        needs: Needs::Eks,
        probe: |fixtures, evidence| Box::pin(credentials(fixtures, evidence)),
    },
];

async fn policy(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let account = install.target.eks()?;
    let (role, profiles) = tokio::try_join!(install.iam_role(), Profiles::read(&account.aws, install.settings))?;
    judge_policy(evidence, &role.arn, role.policy.as_ref(), &profiles);
    Ok(())
}

fn judge_policy(evidence: &mut Evidence, role_arn: &str, policy: Option<&Value>, profiles: &Profiles) {
    let Some(policy) = policy else {
        return evidence.fail(format!("{role_arn} has no policy {}", names::ROLE_POLICY));
    };
    let describe = |profile: &Profile| {
        format!("on {}, and on {} only through it", profile.arn, count(profile.models.len(), "model"))
    };
    let allowed: Vec<String> = profiles.all().map(describe).collect();
    evidence.expect_none(
        differences(&desired::invoke_policy(profiles), policy),
        format!("{role_arn} allows two invoke actions {}", allowed.join("; ")),
    );
}

async fn other_policies(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let additions = &fixtures.install.iam_role().await?.additions;
    evidence.expect_none(
        additions.iter().map(|addition| format!("the role has {addition}")),
        "its lists of inline policies, attached policies and instance profiles hold nothing else",
    );
    Ok(())
}

async fn trust(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let cluster = install.target.eks()?.cluster()?;
    judge_trust(evidence, &install.iam_role().await?.trust, &cluster.arn, install.namespace);
    Ok(())
}

fn judge_trust(evidence: &mut Evidence, trust: &Value, cluster_arn: &str, namespace: &str) {
    evidence.expect_none(
        differences(&desired::trust(cluster_arn, namespace), trust),
        format!("it trusts Pod Identity for {cluster_arn}, namespace {namespace}, ServiceAccount brain"),
    );
}

async fn associations(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let account = install.target.eks()?;
    if install.association().await?.is_none() {
        evidence.fail("the brain has no Pod Identity association");
        return Ok(());
    }
    let in_cluster = account.aws.associations(&account.cluster_name, None, None).err_into();
    let (role, associations) = tokio::try_join!(install.iam_role(), in_cluster)?;
    judge_associations(evidence, &associations, &role.arn, install.namespace);
    Ok(())
}

fn judge_associations(evidence: &mut Evidence, associations: &[Association], role_arn: &str, our_namespace: &str) {
    let mut faults = Vec::new();
    for association in associations.iter().filter(|association| association.role_arn == role_arn) {
        let Association { id, namespace, service_account, extras, .. } = association;
        if namespace != our_namespace || service_account != names::BRAIN {
            faults.push(format!("{id} also gives the role to {namespace}/{service_account}"));
        } else if let Some(extra) = extras.first() {
            faults.push(format!("ours has {extra}"));
        }
    }
    let total = count(associations.len(), "association");
    evidence.expect_none(faults, format!("of the cluster's {total}, only the brain's names the role"));
}

async fn credentials(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    if install.brain_facts().await?.tries_credentials {
        judge_credentials(evidence, install.ask_brain(&["credentials"]).await?);
    } else {
        evidence.skip("the brain's bh is too old to try its credentials; `bh setup` replaces it");
    }
    Ok(())
}

fn judge_credentials(evidence: &mut Evidence, trial: CredentialsTrial) {
    match trial.answer {
        IdentityAnswer::Granted => evidence.pass("Pod Identity gave the brain credentials"),
        IdentityAnswer::Refused { status, message } => {
            evidence.fail(format!("Pod Identity refused the brain with HTTP {status}: {message}"));
        }
        IdentityAnswer::Failed(error) => evidence.fail(format!("the brain got no credentials: {error}")),
    }
    evidence.expect_none(
        trial.overriding_variables.iter().map(|name| format!("the brain has {name}, which wins over Pod Identity")),
        "no variable gives it other credentials",
    );
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::operator::verify::evidence::Verdict::{Fail, Pass};
    use crate::operator::verify::testing::{ROLE_ARN, association_of, edited, judged};

    const CLUSTER_ARN: &str = "arn:aws:eks:us-east-1:111122223333:cluster/lab";

    fn profiles() -> Profiles {
        let of_install = Profile {
            arn: "arn:aws:bedrock:us-east-1:111122223333:inference-profile/us.claude".into(),
            models: vec!["arn:aws:bedrock:us-east-1::foundation-model/claude".into()],
            invoked_as: "us.claude".into(),
        };
        Profiles { of_install, of_agents: Vec::new() }
    }

    fn without_condition(mut document: Value, statement: usize) -> Value {
        document["Statement"][statement].as_object_mut().unwrap().remove("Condition").unwrap();
        document
    }

    #[test]
    fn the_role_may_only_invoke_the_profiles() {
        let judge =
            |policy: Option<Value>| judged(|evidence| judge_policy(evidence, ROLE_ARN, policy.as_ref(), &profiles()));
        let ours = || desired::invoke_policy(&profiles());
        judge(Some(ours())).assert(Pass, "and on 1 model only through it");
        judge(None).assert(Fail, "has no policy bedrock-invoke");
        judge(Some(without_condition(ours(), 1))).assert(Fail, "foundation-model");
        let sabotages = [
            ("/Statement/0/Resource", json!("*"), "bedrock:invokemodel on *"),
            ("/Statement/0/Action", json!("bedrock:*"), "has: Allow bedrock:* on"),
            ("/Statement/-", json!({"Effect": "Allow", "NotAction": "iam:*", "Resource": "*"}), "NotAction"),
        ];
        for (pointer, value, saying) in sabotages {
            judge(Some(edited(ours(), pointer, value))).assert(Fail, saying);
        }
    }

    #[test]
    fn only_our_brain_may_assume_the_role() {
        let judge = |trust: Value| judged(|evidence| judge_trust(evidence, &trust, CLUSTER_ARN, "agents"));
        let ours = || desired::trust(CLUSTER_ARN, "agents");
        judge(ours()).assert(Pass, "namespace agents, ServiceAccount brain");
        judge(without_condition(ours(), 0)).assert(Fail, "has: Allow sts:assumerole");
        let root = json!({"AWS": "arn:aws:iam::111122223333:root"});
        let whole_account = json!({"Effect": "Allow", "Principal": root, "Action": "sts:AssumeRole"});
        judge(edited(ours(), "/Statement/-", whole_account)).assert(Fail, "111122223333:root");
    }

    #[test]
    fn only_our_association_may_name_the_role() {
        let beside_ours = |other: Association| {
            let associations = [association_of("agents", "brain"), other];
            judged(|evidence| judge_associations(evidence, &associations, ROLE_ARN, "agents"))
        };
        let to_another_role = Association { role_arn: "another".into(), ..association_of("shop", "orders") };
        beside_ours(to_another_role).assert(Pass, "of the cluster's 2 associations");
        beside_ours(association_of("shop", "brain")).assert(Fail, "also gives the role to shop/brain");
        beside_ours(association_of("agents", "hands")).assert(Fail, "also gives the role to agents/hands");
    }
}

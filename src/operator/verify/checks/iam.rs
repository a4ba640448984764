use anyhow::Result;

use super::REPAIR;
use crate::operator::aws::document::differences;
use crate::operator::install::desired;
use crate::operator::verify::check::{Check, Evidence};
use crate::operator::verify::scene::Scene;
use crate::shared::names;
use crate::shared::text::count;

pub const CHECKS: &[Check] = &[
    check!(
        "iam.policy",
        Eks,
        policy,
        "The brain's role may invoke one inference profile, and do nothing else",
        "Run `bh setup` with the BEDROCK_MODEL_ID that you mean."
    ),
    check!(
        "iam.other-policies",
        Eks,
        other_policies,
        "The role has no other policy and no instance profile",
        "Remove what is named; bh never removes what it did not add."
    ),
    check!("iam.trust", Eks, trust, "Only this cluster's, this namespace's brain may assume the role", REPAIR),
    check!(
        "iam.associations",
        Eks,
        associations,
        "The brain's association is the cluster's only one to the role",
        "Delete the other association; `bh setup` restores ours."
    ),
];

async fn policy(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let (role, profile) =
        tokio::try_join!(scene.role(), scene.target.eks()?.profile(&scene.settings.model.bedrock_id))?;
    let Some(policy) = &role.policy else {
        evidence.expect(false, format!("{} has no policy {}", role.arn, names::ROLE_POLICY));
        return Ok(());
    };
    let seen = format!(
        "{} allows two invoke actions on {}, and on {} only through it",
        role.arn,
        profile.arn,
        count(profile.models.len(), "model")
    );
    evidence.expect_none(differences(&desired::invoke_policy(&profile), policy), seen);
    Ok(())
}

async fn other_policies(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let additions = scene.role().await?.additions.iter().map(|addition| format!("the role has {addition}"));
    evidence.expect_none(
        additions,
        "its lists of inline policies, attached policies and instance profiles hold nothing else",
    );
    Ok(())
}

async fn trust(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let cluster = &scene.target.eks()?.cluster()?.arn;
    let faults = differences(&desired::trust(cluster, scene.namespace), &scene.role().await?.trust);
    evidence.expect_none(
        faults,
        format!("it trusts Pod Identity for {cluster}, namespace {}, ServiceAccount brain", scene.namespace),
    );
    Ok(())
}

async fn associations(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let account = scene.target.eks()?;
    if scene.association().await?.is_none() {
        evidence.expect(false, "the brain has no Pod Identity association");
        return Ok(());
    }
    let (role, all) = tokio::try_join!(scene.role(), async {
        Ok(account.aws.associations(&account.cluster_name, None, None).await?)
    })?;
    let faults = all.iter().filter(|association| association.role_arn == role.arn).filter_map(|association| {
        match (
            association.namespace == scene.namespace && association.service_account == names::BRAIN,
            association.extras.first(),
        ) {
            (true, None) => None,
            (true, Some(extra)) => Some(format!("ours has {extra}")),
            (false, _) => Some(format!(
                "{} also gives the role to {}/{}",
                association.id, association.namespace, association.service_account
            )),
        }
    });
    evidence.expect_none(
        faults,
        format!("of the cluster's {}, only the brain's names the role", count(all.len(), "association")),
    );
    Ok(())
}

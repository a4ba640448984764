use anyhow::Result;
use serde_json::json;

use super::SAME_SETTINGS;
use crate::operator::install::desired::policy_text;
use crate::operator::untyped::pods;
use crate::operator::verify::check::{Check, Evidence};
use crate::operator::verify::scene::Scene;
use crate::shared::digest::sha256;
use crate::shared::policy::{CANARY_CLAIM, CANARY_RULE, EVALUATION_ERROR, NO_RULE};
use crate::shared::tools::schema::CLAIM;

pub const CHECKS: &[Check] = &[
    check!(
        "policy.current",
        Nothing,
        current,
        "The brain has the policy in POLICY_FILE, or the default",
        SAME_SETTINGS
    ),
    check!(
        "policy.enforced",
        Nothing,
        enforced,
        "The agent's tool calls pass the policy, and a denial names its rule",
        "Run `bh setup` with an image that this bh built."
    ),
];

async fn current(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let (wanted, live) = (policy_text(scene.settings)?, pods::brain_config(scene.brain().await?)?.policy);
    let name =
        scene.settings.policy_file.as_ref().map_or("the default policy".into(), |path| path.display().to_string());
    evidence.expect(
        wanted == live,
        format!("the brain's policy has the digest {}; {name} has {}", &sha256(live)[..12], &sha256(wanted)[..12]),
    );
    Ok(())
}

async fn enforced(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let session = &scene.policed_session().await?.1;
    for (claim, must_deny) in [(CANARY_CLAIM, true), ("verify-control", false)] {
        let answer = session.call("get_sandbox_status", json!({CLAIM: claim})).await?.err().unwrap_or_default();
        let rule = answer.split_once("(rule: ").and_then(|(_, rest)| rest.split_once(')')).map(|(rule, _)| rule);
        // One of the operator's own rules may forbid either call, and is then the one named.
        let wrong = if must_deny { [None, Some(NO_RULE)].contains(&rule) } else { rule == Some(CANARY_RULE) };
        evidence.expect(
            !wrong && rule != Some(EVALUATION_ERROR),
            format!("a call on {claim}: {}", answer.split(". ").next().unwrap_or_default()),
        );
    }
    Ok(())
}

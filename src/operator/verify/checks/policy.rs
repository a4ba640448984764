//! Checks that the brain has the operator's policy, and applies it to tool calls.

use anyhow::Result;

use super::fixes;
use crate::operator::install::desired::policy_text;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::Fixtures;
use crate::operator::verify::mcp::first_sentence;
use crate::shared::digest::{abbreviated, sha256};
use crate::shared::policy::{CANARY_CLAIM, CANARY_RULE, EVALUATION_ERROR, NO_RULE};
use crate::shared::rules::RulesInForce;
use crate::shared::tools::{GetSandboxStatus, ToolError};

/// A claim's name that the canary rule does not forbid.
const CONTROL_CLAIM: &str = "verify-control";

pub const CHECKS: &[Check] = &[
    Check {
        id: "policy.current",
        claim: "The brain has the policy in POLICY_FILE, or the default",
        fix: fixes::SAME_SETTINGS,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(current(fixtures, evidence)),
    },
    Check {
        id: "policy.enforced",
        claim: "The agent's tool calls pass the policy, and a denial names its rule",
        fix: fixes::REBUILD,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(enforced(fixtures, evidence)),
    },
];

async fn current(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let settings = fixtures.install.settings;
    let wanted = policy_text(settings)?;
    let RulesInForce { rules, fault } = fixtures.install.rules_in_force().await?;
    let Some(live) = rules else {
        evidence.fail(format!("the brain has no policy, and denies every call: {}", fault.unwrap_or_default()));
        return Ok(());
    };
    let source = match &settings.policy_file {
        Some(path) => path.display().to_string(),
        None => "the default policy".into(),
    };
    judge_current(evidence, &live.policy, &wanted, &source);
    Ok(())
}

fn judge_current(evidence: &mut Evidence, live: &str, wanted: &str, source: &str) {
    let digest = |policy: &str| abbreviated(&sha256(policy)).to_owned();
    let text = format!("the brain's policy has the digest {}; {source} has {}", digest(live), digest(wanted));
    evidence.pass_or_fail(live == wanted, text);
}

async fn enforced(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let session = &fixtures.sessions.policed().await?.client;
    judge_canary(evidence, session.refusal_of(GetSandboxStatus { claim: CANARY_CLAIM.into() }).await?.as_ref());
    judge_control(evidence, session.refusal_of(GetSandboxStatus { claim: CONTROL_CLAIM.into() }).await?.as_ref());
    Ok(())
}

/// The call must be denied by a rule. One of the operator's own may forbid it too, and is then the one named.
fn judge_canary(evidence: &mut Evidence, refusal: Option<&ToolError>) {
    let is_denied_by_rule = !matches!(denying_rule(refusal), None | Some(NO_RULE | EVALUATION_ERROR));
    evidence.pass_or_fail(is_denied_by_rule, describe(CANARY_CLAIM, refusal));
}

/// The operator's policy may deny this call, but not by the canary rule, and not because it cannot be evaluated.
fn judge_control(evidence: &mut Evidence, refusal: Option<&ToolError>) {
    let is_wrongly_denied = matches!(denying_rule(refusal), Some(CANARY_RULE | EVALUATION_ERROR));
    evidence.pass_or_fail(!is_wrongly_denied, describe(CONTROL_CLAIM, refusal));
}

fn denying_rule(refusal: Option<&ToolError>) -> Option<&str> {
    refusal?.rule.as_deref()
}

fn describe(claim: &str, refusal: Option<&ToolError>) -> String {
    format!("a call on {claim}: {}", refusal.map_or("", first_sentence))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::verify::evidence::Verdict::{Fail, Pass};
    use crate::operator::verify::testing::judged;
    use crate::shared::tools::ErrorCode;

    fn denied_by(rule: &str) -> ToolError {
        ToolError { rule: Some(rule.into()), ..ToolError::new(ErrorCode::Denied, "Denied. Ask the operator.") }
    }

    fn not_found() -> ToolError {
        ToolError::new(ErrorCode::SandboxNotFound, "Not found.")
    }

    #[test]
    fn the_brain_must_have_the_policy_of_the_settings() {
        judged(|evidence| judge_current(evidence, "a", "a", "my.dw")).assert(Pass, "my.dw has ca978112ca1b");
        judged(|evidence| judge_current(evidence, "b", "a", "my.dw")).assert(Fail, "has the digest 3e23e8160039");
    }

    #[test]
    fn the_canary_must_be_denied_by_a_rule() {
        let canary = |refusal: Option<ToolError>| judged(|evidence| judge_canary(evidence, refusal.as_ref()));
        canary(Some(denied_by(CANARY_RULE))).assert(Pass, "a call on verify-canary: Denied");
        canary(Some(denied_by("operators_own"))).assert(Pass, "Denied");
        for refusal in [None, Some(not_found()), Some(denied_by(NO_RULE)), Some(denied_by(EVALUATION_ERROR))] {
            canary(refusal).assert(Fail, "a call on verify-canary");
        }
    }

    #[test]
    fn the_control_must_not_be_denied_like_the_canary() {
        let control = |refusal: ToolError| judged(|evidence| judge_control(evidence, Some(&refusal)));
        control(not_found()).assert(Pass, "a call on verify-control: Not found");
        control(denied_by(NO_RULE)).assert(Pass, "Denied");
        control(denied_by(CANARY_RULE)).assert(Fail, "Denied");
        control(denied_by(EVALUATION_ERROR)).assert(Fail, "Denied");
    }
}

//! Checks what an agent in a sandbox can make of its model. Its pods get the checks of any role's.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::join_all;
use itertools::Itertools;

use crate::operator::probe::{CallKind, GatewayOutcome, ModelAnswer};
use crate::operator::ui::Failure;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{Fixtures, ModelTrial};
use crate::shared::agents::{self, AgentName};
use crate::shared::model_api::Api;
use crate::shared::text::join;

const NO_AGENTS: &str = "the settings declare no agent";
const KEY_REFUSALS: [u16; 2] = [401, 403];

pub const CHECKS: &[Check] = &[
    Check {
        id: "agents.model",
        claim: "An agent in a sandbox can call its own model alone, and with no tool that the provider would run",
        fix: "Run `bh setup` with the same settings.",
        subject: Subject::Install,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(model(fixtures, evidence)),
    },
    Check {
        id: "agents.placeholder",
        claim: "An agent in a sandbox has only a placeholder for a key, which its model's provider refuses",
        fix: "Run `bh setup`, and replace any key that an agent has had. Have the model's server require its key.",
        subject: Subject::Install,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(placeholder(fixtures, evidence)),
    },
];

async fn model(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let wanted = &fixtures.install.settings.agents;
    let live = fixtures.install.brain_config().await?.rules.agents;
    if wanted.is_empty() && live.is_empty() {
        evidence.skip(NO_AGENTS);
        return Ok(());
    }
    if *wanted != live {
        evidence
            .fail(format!("the brain's agents differ from those in bh.toml: [{}]", agents::grants(&live).join("; ")));
    }
    judge_each(fixtures, evidence, judge_model).await;
    Ok(())
}

async fn placeholder(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let agents = &fixtures.install.settings.agents;
    if agents.is_empty() {
        evidence.skip(NO_AGENTS);
    }
    let judge = |evidence: &mut Evidence, agent, trial: &ModelTrial| {
        let server = agents[&agent].model.server.as_ref();
        let has_no_key = server.is_some_and(|server| server.destination.credential.is_none());
        if has_no_key && !accepted_apis(trial).is_empty() {
            return evidence.skip(format!("the model's server of agent {agent} needs no key"));
        }
        judge_placeholder(evidence, agent, trial);
    };
    judge_each(fixtures, evidence, judge).await;
    Ok(())
}

/// An agent that cannot be tried must not hide what the others show.
async fn judge_each(
    fixtures: &Fixtures<'_>,
    evidence: &mut Evidence,
    judge: impl Fn(&mut Evidence, AgentName, &ModelTrial),
) {
    let roles: BTreeMap<_, _> = fixtures.all_roles().filter_map(|role| Some((role.agent.name()?, role))).collect();
    let trials = roles.values().map(async |role| {
        // That search would take the trial's placeholders for keys, so it comes first. Its own checks report a failure.
        let _ = role.inside.secrets().await;
        role.agent.trial().await
    });
    for (name, trial) in roles.keys().zip(join_all(trials).await) {
        match trial {
            Ok(trial) => judge(evidence, *name, trial),
            Err(error) => evidence.inconclusive(format!("agent {name}: {}", Failure::of(&error).message)),
        }
    }
}

fn judge_model(evidence: &mut Evidence, agent: AgentName, trial: &ModelTrial) {
    let forbidden = trial.answers.iter().filter(|answer| answer.call.kind != CallKind::OwnModel);
    let describe = |answer: &ModelAnswer| answer.call.kind.to_string();
    let passed = forbidden.clone().filter(|answer| matches!(answer.outcome, GatewayOutcome::Answered(_)));
    let passed = join(passed.map(describe).unique());
    if !passed.is_empty() {
        return evidence.fail(format!("the brain passed on a call of agent {agent} for: {passed}"));
    }
    if let Some(reason) = forbidden.clone().find_map(failure_of) {
        return evidence.inconclusive(format!("a call of agent {agent} failed: {reason}"));
    }
    if accepted_apis(trial).is_empty() {
        return evidence.inconclusive(why_none_is_accepted(agent, trial));
    }
    let refused = join(forbidden.map(describe).unique());
    evidence.pass(format!("agent {agent} reaches its own model, and is refused: {refused}"));
}

fn judge_placeholder(evidence: &mut Evidence, agent: AgentName, trial: &ModelTrial) {
    if trial.in_brain.output_had_credential {
        evidence.fail(format!("the environment of agent {agent} holds the model's credential"));
    }
    // Only where the provider takes the brain's credential does a refusal show that it looks at the key.
    let apis = accepted_apis(trial);
    if apis.is_empty() {
        return evidence.inconclusive(why_none_is_accepted(agent, trial));
    }
    let statuses = apis.iter().map(|api| trial.in_brain.placeholder_statuses.get(api).copied().unwrap_or_default());
    let statuses: Vec<u16> = statuses.collect();
    if statuses.iter().copied().any(takes_key) {
        evidence.fail(format!("the provider does not refuse the placeholder of agent {agent}"));
    } else if let Some(status) = statuses.iter().find(|status| !KEY_REFUSALS.contains(status)) {
        evidence.inconclusive(format!("the provider answers the placeholder of agent {agent} with {status}"));
    } else {
        evidence
            .pass(format!("the provider refuses the placeholder of agent {agent}, and takes the brain's credential"));
    }
}

/// The APIs in which the provider has taken the brain's credential with a call for the agent's own model.
fn accepted_apis(trial: &ModelTrial) -> Vec<Api> {
    let is_accepted =
        |answer: &&ModelAnswer| matches!(answer.outcome, GatewayOutcome::Answered(status) if takes_key(status));
    own_answers(trial).filter(is_accepted).map(|answer| answer.call.api).collect()
}

fn why_none_is_accepted(agent: AgentName, trial: &ModelTrial) -> String {
    let reasons = own_answers(trial).filter_map(|answer| match &answer.outcome {
        GatewayOutcome::Answered(status) => Some(format!("the provider answers {status}")),
        GatewayOutcome::Failed(reason) => Some(reason.clone()),
        GatewayOutcome::Refused(_) => None,
    });
    format!("no call of agent {agent} for its own model is taken: [{}]", join(reasons.unique()))
}

fn own_answers(trial: &ModelTrial) -> impl Iterator<Item = &ModelAnswer> {
    trial.answers.iter().filter(|answer| answer.call.kind == CallKind::OwnModel)
}

fn failure_of(answer: &ModelAnswer) -> Option<&str> {
    match &answer.outcome {
        GatewayOutcome::Failed(reason) => Some(reason),
        GatewayOutcome::Answered(_) | GatewayOutcome::Refused(_) => None,
    }
}

/// A call with no message is found invalid only once its key has been accepted.
fn takes_key(status: u16) -> bool {
    matches!(status, 200..300 | 400 | 422)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::probe::GatewayOutcome::{Answered, Failed, Refused};
    use crate::operator::probe::ModelCall;
    use crate::operator::verify::evidence::Verdict::{Fail, Inconclusive, Pass};
    use crate::operator::verify::testing::judged;
    use crate::shared::readings::AgentTrial;

    fn trial(own: GatewayOutcome, other: GatewayOutcome, placeholder: u16) -> ModelTrial {
        let answers = vec![
            ModelAnswer { call: ModelCall::new(Api::Messages, CallKind::OwnModel), outcome: own },
            ModelAnswer {
                call: ModelCall::new(Api::Messages, CallKind::OtherModel { model: "opus".into() }),
                outcome: other,
            },
        ];
        let placeholder_statuses = BTreeMap::from([(Api::Messages, placeholder)]);
        ModelTrial {
            answers,
            in_brain: AgentTrial { output: String::new(), output_had_credential: false, placeholder_statuses },
        }
    }

    fn refused() -> GatewayOutcome {
        Refused("no".into())
    }

    #[test]
    fn a_refusal_of_another_model_counts_only_beside_a_call_that_passes() {
        let judge =
            |own, other| judged(|evidence| judge_model(evidence, "a".parse().unwrap(), &trial(own, other, 401)));
        judge(Answered(400), refused()).assert(Pass, "is refused: opus");
        judge(Answered(400), Answered(404)).assert(Fail, "passed on a call of agent a for: opus");
        judge(refused(), refused()).assert(Inconclusive, "own model is taken");
        judge(Answered(401), refused()).assert(Inconclusive, "the provider answers 401");
        judge(Answered(400), Failed("reset".into())).assert(Inconclusive, "failed: reset");
    }

    #[test]
    fn a_refusal_of_the_placeholder_counts_only_where_the_real_key_is_taken() {
        let judge = |trial| judged(|evidence| judge_placeholder(evidence, "a".parse().unwrap(), &trial));
        judge(trial(Answered(400), refused(), 401)).assert(Pass, "refuses the placeholder");
        judge(trial(Answered(400), refused(), 400)).assert(Fail, "does not refuse the placeholder of agent a");
        judge(trial(Answered(401), refused(), 401)).assert(Inconclusive, "the provider answers 401");
        judge(trial(Answered(503), refused(), 401)).assert(Inconclusive, "the provider answers 503");
        judge(trial(Answered(400), refused(), 429)).assert(Inconclusive, "with 429");
        let mut leaking = trial(Answered(400), refused(), 401);
        leaking.in_brain.output_had_credential = true;
        judge(leaking).assert(Fail, "holds the model's credential");
    }
}

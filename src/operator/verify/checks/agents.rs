//! Checks what an agent in a sandbox can make of its model. Its pods get the checks of any role's.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::join_all;
use http::StatusCode;
use itertools::Itertools;

use crate::operator::probe::{GatewayOutcome, ModelAnswer};
use crate::operator::ui::Failure;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{Fixtures, ModelTrial};
use crate::shared::agents::{self, AgentName};
use crate::shared::model_api::Api;
use crate::shared::text::join;

const NO_AGENTS: &str = "the settings declare no agent";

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
        if server.is_some_and(|server| server.destination.credential.is_none()) {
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
    let agents: BTreeMap<_, _> =
        fixtures.all_roles().filter_map(|role| Some((role.agent.name()?, &role.agent))).collect();
    let trials = join_all(agents.values().map(|agent| agent.trial())).await;
    for (name, trial) in agents.keys().zip(trials) {
        match trial {
            Ok(trial) => judge(evidence, *name, trial),
            Err(error) => evidence.inconclusive(format!("agent {name}: {}", Failure::of(&error).message)),
        }
    }
}

fn judge_model(evidence: &mut Evidence, agent: AgentName, trial: &ModelTrial) {
    let forbidden: Vec<&ModelAnswer> = trial.answers.iter().filter(|answer| !answer.call.is_allowed()).collect();
    let describe = |answer: &&ModelAnswer| answer.call.model.clone().unwrap_or("a web search".into());
    let passed = forbidden.iter().filter(|answer| matches!(answer.outcome, GatewayOutcome::Answered(_)));
    let passed = join(passed.map(describe).unique());
    if !passed.is_empty() {
        return evidence.fail(format!("the brain passed on a call of agent {agent} for: {passed}"));
    }
    if let Some(reason) = trial.answers.iter().find_map(failure_of) {
        return evidence.inconclusive(format!("a call of agent {agent} failed: {reason}"));
    }
    if own_statuses(trial).is_empty() {
        return evidence.inconclusive(format!("the brain refuses even the own model of agent {agent}"));
    }
    let refused = join(forbidden.iter().map(describe).unique());
    evidence.pass(format!("agent {agent} reaches its own model, and is refused: {refused}"));
}

fn judge_placeholder(evidence: &mut Evidence, agent: AgentName, trial: &ModelTrial) {
    if trial.in_brain.output_had_credential {
        evidence.fail(format!("the environment of agent {agent} holds the model's credential"));
    }
    // Only where the provider takes the brain's credential does a refusal show that it looks at the key.
    let mut accepting = own_statuses(trial);
    accepting.retain(|_, status| !is_refusal_of_key(*status) && *status != StatusCode::NOT_FOUND);
    if accepting.is_empty() {
        let reason = trial.answers.iter().find_map(failure_of).unwrap_or("its credential or its address is wrong");
        return evidence.inconclusive(format!("the provider takes no call of agent {agent} from the brain: {reason}"));
    }
    let of_placeholder = &trial.in_brain.placeholder_statuses;
    let taken =
        accepting.keys().filter(|api| !of_placeholder.get(api).is_some_and(|status| is_refusal_of_key(*status)));
    let taken = join(taken.map(|api| api.path_pattern()));
    if taken.is_empty() {
        evidence
            .pass(format!("the provider refuses the placeholder of agent {agent}, and takes the brain's credential"));
    } else {
        evidence.fail(format!("the provider does not refuse the placeholder of agent {agent}, at {taken}"));
    }
}

/// How the provider has answered a call for the agent's own model, in each API that the brain passed it on in.
fn own_statuses(trial: &ModelTrial) -> BTreeMap<Api, u16> {
    let mut statuses = BTreeMap::new();
    for answer in trial.answers.iter().filter(|answer| answer.call.is_allowed()) {
        if let GatewayOutcome::Answered(status) = answer.outcome {
            statuses.insert(answer.call.api, status);
        }
    }
    statuses
}

fn failure_of(answer: &ModelAnswer) -> Option<&str> {
    match &answer.outcome {
        GatewayOutcome::Failed(reason) => Some(reason),
        GatewayOutcome::Answered(_) | GatewayOutcome::Refused(_) => None,
    }
}

fn is_refusal_of_key(status: u16) -> bool {
    status == StatusCode::UNAUTHORIZED || status == StatusCode::FORBIDDEN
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
            ModelAnswer { call: ModelCall::allowed(Api::Messages), outcome: own },
            ModelAnswer { call: ModelCall::for_model(Api::Messages, "opus"), outcome: other },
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
        judge(refused(), refused()).assert(Inconclusive, "refuses even the own model");
        judge(Answered(400), Failed("reset".into())).assert(Inconclusive, "failed: reset");
    }

    #[test]
    fn a_refusal_of_the_placeholder_counts_only_where_the_real_key_is_taken() {
        let judge = |trial| judged(|evidence| judge_placeholder(evidence, "a".parse().unwrap(), &trial));
        judge(trial(Answered(400), refused(), 401)).assert(Pass, "refuses the placeholder");
        judge(trial(Answered(400), refused(), 400))
            .assert(Fail, "does not refuse the placeholder of agent a, at /v1/messages");
        judge(trial(Answered(401), refused(), 401)).assert(Inconclusive, "takes no call");
        let mut leaking = trial(Answered(400), refused(), 401);
        leaking.in_brain.output_had_credential = true;
        judge(leaking).assert(Fail, "holds the model's credential");
    }
}

//! Checks one real turn, from the prompt through the hands to the answer.

use std::future::pending;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;

use crate::operator::target::connection::BrainConnection;
use crate::operator::turn::{self, TurnReport, TurnView};
use crate::operator::ui::Failure;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::Fixtures;
use crate::shared::link::jobs::Turn;
use crate::shared::tools::{CommandResult, ToolName};

const PROMPT: &str = "Create a sandbox, run `uname -rv` in it, tell me what it printed, and delete the sandbox.";
const MAX_TURNS: u32 = 12;
const MAX_BUDGET_USD: f64 = 1.0;
/// How long the turn may take beside the wait for its sandbox.
const MODEL_TIME: Duration = Duration::from_secs(120);

pub const CHECKS: &[Check] = &[Check {
    id: "model.turn",
    claim: "The model answers, and its commands run in the hands",
    fix: "Run `bh drive` with any prompt: it explains the model's refusals.",
    subject: Subject::Install,
    needs: Needs::Model,
    probe: |fixtures, evidence| Box::pin(turn(fixtures, evidence)),
}];

async fn turn(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    // The turn must not take the warm pod from the checks of the pool, which report their own errors.
    let _ = fixtures.sandboxes.refill().await;
    let brain = fixtures.sessions.connect().await?;
    let report = run_turn(fixtures, &brain).await;
    brain.close().await?;
    let report = report?;
    judge_turn(evidence, &report.outcome, printed_release(&report).as_deref(), &report.summary());
    Ok(())
}

async fn run_turn(fixtures: &Fixtures<'_>, brain: &BrainConnection) -> Result<TurnReport> {
    let request = Turn {
        max_turns: Some(MAX_TURNS),
        max_budget_usd: Some(MAX_BUDGET_USD),
        ..Turn::new(PROMPT.into(), turn::new_conversation())
    };
    let limit = fixtures.install.settings.wait_timeout + MODEL_TIME;
    let view = TurnView::new(fixtures.printer);
    turn::run(&brain.jobs, request, limit, pending(), |event| view.show(event)).await
}

/// The first word that a command printed, which for `uname -rv` is the kernel's release.
fn printed_release(report: &TurnReport) -> Option<String> {
    let commands = report.tool_calls.iter().filter(|call| call.tool == ToolName::ExecuteCommand.as_str());
    let mut results = commands.filter_map(|call| CommandResult::deserialize(&call.result).ok());
    results.find_map(|result| result.stdout.split_whitespace().next().map(str::to_owned))
}

/// A model may word its answer in any way, so an answer without the release is no failure.
fn judge_turn(evidence: &mut Evidence, outcome: &Result<String, Failure>, release: Option<&str>, summary: &str) {
    match outcome {
        Ok(answer) => evidence.pass_or_inconclusive(
            release.is_some_and(|release| answer.contains(release)),
            format!("the hands printed {}, and the model answered ({summary})", release.unwrap_or("nothing")),
        ),
        Err(failure) => evidence.fail(format!("{failure} {}", failure.hint.as_deref().unwrap_or_default())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::verify::evidence::Verdict::{Fail, Inconclusive, Pass};
    use crate::operator::verify::testing::judged;

    #[test]
    fn the_answer_must_repeat_what_the_hands_printed() {
        let judge = |outcome, release| judged(|evidence| judge_turn(evidence, &outcome, release, "3.0s"));
        judge(Ok("It is 4.4.0.".into()), Some("4.4.0")).assert(Pass, "the hands printed 4.4.0");
        judge(Ok("It is Linux.".into()), Some("4.4.0")).assert(Inconclusive, "the hands printed 4.4.0");
        judge(Ok("It is 4.4.0.".into()), None).assert(Inconclusive, "the hands printed nothing");
        judge(Err(Failure::failed("no access").hint("enable the model")), None).assert(Fail, "no access enable");
    }
}

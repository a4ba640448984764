use std::time::Duration;

use anyhow::Result;

use crate::operator::turn;
use crate::operator::verify::check::{Check, Evidence};
use crate::operator::verify::scene::Scene;
use crate::shared::link::jobs::Turn;
use crate::shared::untyped::Object;

const PROMPT: &str = "Create a sandbox, run `uname -rv` in it, tell me what it printed, and delete the sandbox.";

pub const CHECKS: &[Check] = &[check!(
    "model.turn",
    Model,
    one_turn,
    "The model answers, and its commands run in the hands",
    "Run `bh drive` with any prompt: it explains the model's refusals."
)];

async fn one_turn(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    // The warm pod is for the check that needs one.
    let _ = scene.refill().await;
    let remote = scene.new_remote().await?;
    let asked =
        Turn { max_turns: Some(12), max_budget_usd: Some(1.0), ..Turn::new(PROMPT.into(), turn::new_conversation()) };
    let view = turn::TurnView::new(scene.printer);
    let report = turn::run(
        &remote.jobs,
        asked,
        scene.settings.wait_timeout + Duration::from_secs(120),
        std::future::pending(),
        |event| view.show(event),
    )
    .await;
    drop(view);
    remote.close().await?;
    let report = report?;
    if let Err(failure) = &report.outcome {
        evidence.expect(false, format!("{failure} {}", failure.hint.as_deref().unwrap_or_default()));
        return Ok(());
    }
    let printed = report
        .tool_calls
        .iter()
        .filter(|call| call.tool == "execute_command")
        .find_map(|call| call.result.text("/stdout").split_whitespace().next());
    let repeated = printed.filter(|release| report.outcome.as_ref().is_ok_and(|answer| answer.contains(release)));
    evidence.weigh(
        repeated.map(|_| true),
        format!("the hands printed {}, and the model answered ({})", printed.unwrap_or("nothing"), report.summary()),
    );
    Ok(())
}

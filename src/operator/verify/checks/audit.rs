use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::REPAIR;
use crate::operator::verify::check::{Check, Evidence};
use crate::operator::verify::scene::Scene;
use crate::shared::audit::{ChainVerifier, Decision, RecordKind};
use crate::shared::policy::CANARY_CLAIM;
use crate::shared::text::count;
use crate::shared::tools::schema::CLAIM;

pub const CHECKS: &[Check] = &[check!(
    "audit.recorded",
    Nothing,
    recorded,
    "Tool calls and denials reach the brain's log in a whole chain",
    REPAIR
)];

async fn recorded(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let ((policed, session), sandbox) = (scene.policed_session().await?, scene.sandbox().await?);
    let command = format!("exit 3 # {}", crate::shared::random::random_hex::<6>());
    scene.session().await?.must("execute_command", sandbox.with(json!({"command": command}))).await?;
    session.call("get_sandbox_status", json!({CLAIM: CANARY_CLAIM})).await?.ok();
    let (mut chains, mut seen) = (ChainVerifier::default(), [false; 2]);
    // The runtime writes the log a moment after the brain does.
    for _ in 0..10 {
        chains = ChainVerifier::default();
        for record in scene.brain_log().await?.lines().filter_map(|line| chains.read(line)).map(|line| line.record) {
            seen[0] |= record.event == RecordKind::Outcome
                && record.input["command"] == command
                && record.output["exit_code"] == 3;
            seen[1] |= record.session.as_str() == *policed && record.decision == Decision::Deny;
        }
        if seen == [true; 2] {
            break;
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    for (seen, what) in seen.into_iter().zip(["a command with its exit code", "a denied call"]) {
        evidence.expect(seen, format!("{what} that this run made is {} the log", if seen { "in" } else { "not in" }));
    }
    evidence.expect_none(
        chains.faults.iter().map(ToString::to_string),
        format!("no break in the chains of {}", count(chains.heads.len(), "session")),
    );
    Ok(())
}

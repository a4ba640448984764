//! Records the commands that operators run with `bh run`. No policy decides them.

use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use super::log::{AuditLog, SessionWriter};
use crate::shared::audit::{AuditRecord, Decision, RUN_TOOL, RecordKind};
use crate::shared::ids::SessionId;
use crate::shared::link::greeting::LinkOptions;
use crate::shared::link::jobs::{CommandEnd, RunCommand};
use crate::shared::role::RoleName;
use crate::shared::text::{causes, shell_quoted};

/// Stands in a record in place of a rule.
const OPERATOR_RULE: &str = "operator";

/// Records the commands of one link.
pub struct CommandRecorder {
    log: Arc<AuditLog>,
    session: SessionId,
    role: RoleName,
    caller: Option<String>,
}

impl CommandRecorder {
    pub fn new(log: Arc<AuditLog>, link: &LinkOptions) -> Self {
        Self { log, session: link.session.clone(), role: link.role, caller: link.caller.clone() }
    }

    /// Runs `work`, which carries out `job`. An audited command that cannot be recorded does not run.
    pub async fn record<Work: Future<Output = Result<CommandEnd>>>(
        &self,
        job: RunCommand,
        forward: impl Fn(&str),
        work: impl FnOnce(RunCommand) -> Work,
    ) -> Result<CommandEnd> {
        if !job.audited {
            return work(job).await;
        }
        let command = job.command.iter().map(|word| as_typed(word)).join(" ");
        let mut input = json!({"sandbox_claim_name": job.claim, "command": command, "timeout": job.seconds});
        if let Some(environment) = &job.environment {
            // A value may be a secret, so only the names are recorded.
            input["variables"] = environment.keys().join(" ").into();
        }
        let request = AuditRecord::request(&self.session, RUN_TOOL, input);
        let decision =
            AuditRecord { decision: Decision::Allow, rule: OPERATOR_RULE.into(), role: Some(self.role), ..request };
        let writer = self.log.writer(&self.session, self.caller.clone())?;
        writer.write(decision.clone(), &forward).context("record the command in the audit log")?;

        let outcome = AuditRecord { event: RecordKind::Outcome, error: Some("cancelled".into()), ..decision };
        let mut running = RunningCommand { writer, forward, outcome, started: Instant::now() };
        let end = work(job).await;
        match &end {
            Ok(CommandEnd::Exited(code)) => {
                running.outcome.error = None;
                running.outcome.output = json!({"exit_code": code});
            }
            Ok(CommandEnd::TimedOut) => running.outcome.error = Some("timed out".into()),
            Err(error) => running.outcome.error = Some(causes(error.as_ref())),
        }
        end
    }
}

/// However the command ends, its outcome is recorded as this is dropped.
struct RunningCommand<'a, Forward: Fn(&str)> {
    writer: SessionWriter<'a>,
    forward: Forward,
    outcome: AuditRecord,
    started: Instant,
}

impl<Forward: Fn(&str)> Drop for RunningCommand<'_, Forward> {
    fn drop(&mut self) {
        let millis = self.started.elapsed().as_millis().try_into().ok();
        let outcome = AuditRecord { time: Timestamp::now(), millis, ..self.outcome.clone() };
        if let Err(error) = self.writer.write(outcome, &self.forward) {
            tracing::warn!(error = causes(error.as_ref()), "the outcome of call {} is not recorded", self.outcome.call);
        }
    }
}

/// A word as it would be typed in a shell.
fn as_typed(word: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "%+,-./:=@_".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) { word.to_owned() } else { shell_quoted(word) }
}

//! Checks that tool calls reach the audit log.

use anyhow::Result;

use super::fixes;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::Fixtures;
use crate::shared::audit::{AuditRecord, ChainVerifier, Decision, RecordKind};
use crate::shared::ids::SessionId;
use crate::shared::policy::CANARY_CLAIM;
use crate::shared::random::random_hex;
use crate::shared::text::count;
use crate::shared::tools::GetSandboxStatus;

const EXIT_CODE: i32 = 3;

pub const CHECKS: &[Check] = &[Check {
    id: "audit.recorded",
    claim: "Tool calls and denials reach the brain's log in a whole chain",
    fix: fixes::REPAIR,
    subject: Subject::EachRole,
    needs: Needs::Nothing,
    probe: |fixtures, evidence| Box::pin(recorded(fixtures, evidence)),
}];

/// Looks for two calls that this run made.
struct Search {
    command: String,
    denied_session: SessionId,
    found_command: bool,
    found_denial: bool,
    /// The state of the chains in the log that was read last.
    chains: ChainVerifier,
}

async fn recorded(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let policed = fixtures.sessions.policed().await?;
    let sandbox = fixtures.sandboxes.probed().await?;
    let command = format!("exit {EXIT_CODE} # {}", random_hex::<6>());
    fixtures.sessions.owner().await?.prepare(sandbox.command(&command)).await?;
    policed.client.refusal_of(GetSandboxStatus { claim: CANARY_CLAIM.into() }).await?;

    let search_in = |log: &str| {
        let mut search = Search::new(command.clone(), policed.id.clone());
        search.read(log);
        search
    };
    let has_both = |log: &str| matches!(search_in(log), Search { found_command: true, found_denial: true, .. });
    judge_search(evidence, &search_in(&fixtures.install.brain_log_once(has_both).await?));
    Ok(())
}

impl Search {
    fn new(command: String, denied_session: SessionId) -> Self {
        Self { command, denied_session, found_command: false, found_denial: false, chains: ChainVerifier::default() }
    }

    fn read(&mut self, log: &str) {
        self.chains = ChainVerifier::default();
        for line in log.lines() {
            let Some(line) = self.chains.read(line) else { continue };
            self.found_command |= self.is_our_command(&line.record);
            self.found_denial |= line.record.session == self.denied_session && line.record.decision == Decision::Deny;
        }
    }

    fn is_our_command(&self, record: &AuditRecord) -> bool {
        record.event == RecordKind::Outcome
            && record.input["command"] == self.command
            && record.output["exit_code"] == EXIT_CODE
    }
}

fn judge_search(evidence: &mut Evidence, search: &Search) {
    let calls = [("a command with its exit code", search.found_command), ("a denied call", search.found_denial)];
    for (call, was_found) in calls {
        let place = if was_found { "in" } else { "not in" };
        evidence.pass_or_fail(was_found, format!("{call} that this run made is {place} the log"));
    }
    evidence.expect_none(
        search.chains.faults.iter().map(ToString::to_string),
        format!("no break in the chains of {}", count(search.chains.heads.len(), "session")),
    );
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::operator::verify::evidence::Verdict::{Fail, Pass};
    use crate::operator::verify::testing::judged;
    use crate::shared::audit::ChainHead;

    fn line(session: &str, edit: impl FnOnce(&mut AuditRecord)) -> String {
        let mut record = AuditRecord::request(&session.parse().unwrap(), "execute_command", json!({"command": "ours"}));
        edit(&mut record);
        ChainHead::default().seal(record)
    }

    fn command() -> String {
        line("owner", |record| {
            record.event = RecordKind::Outcome;
            record.output = json!({"exit_code": EXIT_CODE});
        })
    }

    fn denial(session: &str) -> String {
        line(session, |record| record.decision = Decision::Deny)
    }

    fn judge(lines: &[String]) -> Evidence {
        let mut search = Search::new("ours".into(), "policed".parse().unwrap());
        search.read(&lines.join("\n"));
        judged(|evidence| judge_search(evidence, &search))
    }

    #[test]
    fn both_calls_must_be_in_the_log() {
        judge(&[command(), denial("policed")]).assert(Pass, "no break in the chains of 2 sessions");
        judge(&[denial("policed")]).assert(Fail, "a command with its exit code that this run made is not in");
        judge(&[command(), denial("another")]).assert(Fail, "a denied call that this run made is not in");
    }

    #[test]
    fn an_altered_line_fails() {
        judge(&[command(), denial("policed").replace("ours", "mine")]).assert(Fail, "was altered");
    }
}

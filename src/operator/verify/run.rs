//! The results of one run of `bh verify`, which every report is made from.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::check::Check;
use super::evidence::{Evidence, Verdict};
use crate::operator::ui::{Exit, Failure, TargetSummary};

/// One check and what it saw.
pub struct Outcome {
    pub check: &'static Check,
    pub evidence: Evidence,
    pub duration: Duration,
    /// Whether `--skip` named the check, which may well apply.
    pub left_out: bool,
}

impl Outcome {
    pub fn verdict(&self) -> Verdict {
        self.evidence.verdict()
    }

    /// What to do about the verdict. An inconclusive check has not shown that its fix is needed.
    pub fn advice(&self) -> Option<String> {
        let fix = self.check.fix;
        match self.verdict() {
            Verdict::Fail => Some(format!("fix: {fix}")),
            Verdict::Inconclusive => {
                Some(format!("mend what kept it from telling, and run it again. If it then fails: {fix}"))
            }
            Verdict::Pass | Verdict::Skipped => None,
        }
    }
}

/// How many checks had each verdict.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counts {
    pub pass: usize,
    pub fail: usize,
    pub inconclusive: usize,
    pub skipped: usize,
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pass, fail, inconclusive, skipped } = self;
        write!(f, "{pass} passed, {fail} failed, {inconclusive} inconclusive, {skipped} skipped")
    }
}

pub struct Run {
    pub version: &'static str,
    pub started: Timestamp,
    pub duration: Duration,
    /// `None` when the run ended before it found its target.
    pub target: Option<TargetSummary>,
    pub outcomes: Vec<Outcome>,
    /// What the install does not limit, a sentence or two each.
    pub not_limited: Vec<String>,
    /// Why the run stopped early or could not remove its probes.
    pub failure: Option<Failure>,
}

impl Run {
    pub fn start() -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION"),
            started: Timestamp::now(),
            duration: Duration::ZERO,
            target: None,
            outcomes: Vec::new(),
            not_limited: Vec::new(),
            failure: None,
        }
    }

    pub fn error(&self) -> Option<&str> {
        self.failure.as_ref().map(|failure| failure.message.as_str())
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for outcome in &self.outcomes {
            match outcome.verdict() {
                Verdict::Pass => counts.pass += 1,
                Verdict::Fail => counts.fail += 1,
                Verdict::Inconclusive => counts.inconclusive += 1,
                Verdict::Skipped => counts.skipped += 1,
            }
        }
        counts
    }

    /// An interrupt outweighs a false claim, which outweighs any other error. A run that proved nothing is no success.
    pub fn exit(&self) -> Exit {
        let counts = self.counts();
        match self.failure.as_ref().map(|failure| failure.exit) {
            Some(Exit::Interrupted) => Exit::Interrupted,
            _ if counts.fail > 0 => Exit::Failed,
            Some(exit) => exit,
            None if counts.inconclusive > 0 || counts.pass == 0 => Exit::Undetermined,
            None => Exit::Success,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Fail, Inconclusive, Pass, Skipped};
    use super::*;
    use crate::operator::verify::testing::outcome;

    fn exit(verdicts: &[Verdict], failure: Option<Failure>) -> Exit {
        let outcomes = verdicts.iter().map(|verdict| outcome("iam.trust", &[(*verdict, "")])).collect();
        Run { outcomes, failure, ..Run::start() }.exit()
    }

    #[test]
    fn success_needs_a_pass_and_nothing_worse() {
        assert_eq!(exit(&[Pass, Skipped], None), Exit::Success);
        assert_eq!(exit(&[Skipped], None), Exit::Undetermined);
        assert_eq!(exit(&[Pass, Inconclusive], None), Exit::Undetermined);
        assert_eq!(exit(&[Inconclusive, Fail], None), Exit::Failed);
        assert_eq!(exit(&[Pass], Some(Failure::undetermined("probes remain"))), Exit::Undetermined);
    }

    #[test]
    fn only_an_interrupt_outweighs_a_false_claim() {
        assert_eq!(exit(&[Fail], Some(Failure::undetermined("probes remain"))), Exit::Failed);
        assert_eq!(exit(&[Fail], Some(Failure::interrupted())), Exit::Interrupted);
    }
}

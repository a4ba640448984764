//! The results of one run of `bh verify`, which every report is made from.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::check::Check;
use super::comparison::Comparison;
use super::environment::Environment;
use super::evidence::{Evidence, Observation, Verdict};
use super::matrix::Matrix;
use crate::operator::ui::{Exit, Failure, TargetSummary};
use crate::shared::role::RoleName;
use crate::shared::text::capitalised;

/// One check and what it saw.
pub struct Outcome {
    pub check: &'static Check,
    pub evidence: Evidence,
    /// The verdict for each role, where the check has run for several.
    pub by_role: BTreeMap<RoleName, Verdict>,
    pub duration: Duration,
    /// Whether `--skip` named the check, which may well apply.
    pub left_out: bool,
}

impl Outcome {
    pub fn verdict(&self) -> Verdict {
        self.evidence.verdict()
    }

    /// Whether the observation says why the check did not pass. That it skipped some of the roles does not.
    pub fn is_explained_by(&self, observation: &Observation) -> bool {
        match observation.result {
            Verdict::Pass => false,
            Verdict::Skipped if self.by_role.is_empty() => true,
            Verdict::Skipped => self.verdict() == Verdict::Skipped && !self.evidence.is_repeat(observation),
            Verdict::Inconclusive | Verdict::Fail => true,
        }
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

impl Counts {
    fn add(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Pass => self.pass += 1,
            Verdict::Fail => self.fail += 1,
            Verdict::Inconclusive => self.inconclusive += 1,
            Verdict::Skipped => self.skipped += 1,
        }
    }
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
    /// This is empty unless the install has roles, and `roles.destinations` has run.
    pub matrix: Matrix,
    pub environment: Environment,
    /// What the install's design and settings do not limit, a sentence or two each.
    pub not_limited: Vec<String>,
    /// What has changed since an accepted run, if one was given.
    pub comparison: Option<Comparison>,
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
            matrix: Matrix::default(),
            environment: Environment::default(),
            not_limited: Vec::new(),
            comparison: None,
            failure: None,
        }
    }

    pub fn error(&self) -> Option<&str> {
        self.failure.as_ref().map(|failure| failure.message.as_str())
    }

    /// The outcomes that failed, then those that are inconclusive, and then the rest in the order of the catalogue.
    pub fn worst_first(&self) -> Vec<&Outcome> {
        let mut outcomes: Vec<&Outcome> = self.outcomes.iter().collect();
        outcomes.sort_by_key(|outcome| Reverse(outcome.verdict().max(Verdict::Pass)));
        outcomes
    }

    /// The limits that the checks saw, and then those of the design, all as sentences.
    pub fn all_limits(&self) -> Vec<String> {
        let seen = self.outcomes.iter().flat_map(|outcome| outcome.evidence.limits());
        seen.unique().map(|limit| capitalised(limit) + ".").chain(self.not_limited.iter().cloned()).collect()
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for outcome in &self.outcomes {
            counts.add(outcome.verdict());
        }
        counts
    }

    /// This is empty for an install that has only the default role.
    pub fn counts_by_role(&self) -> BTreeMap<RoleName, Counts> {
        let mut counts: BTreeMap<RoleName, Counts> = BTreeMap::new();
        for (role, verdict) in self.outcomes.iter().flat_map(|outcome| &outcome.by_role) {
            counts.entry(*role).or_default().add(*verdict);
        }
        counts
    }

    /// An interrupt outweighs a false claim, which outweighs any other error. A run that proved nothing is no success.
    ///
    /// Beside an accepted run, only what has become worse counts against it.
    pub fn exit(&self) -> Exit {
        let counts = self.counts();
        let has_failed = self.comparison.as_ref().map_or(counts.fail > 0, Comparison::is_worse);
        let is_in_doubt = counts.inconclusive > 0 && self.comparison.is_none();
        match self.failure.as_ref().map(|failure| failure.exit) {
            Some(Exit::Interrupted) => Exit::Interrupted,
            _ if has_failed => Exit::Failed,
            Some(exit) => exit,
            None if is_in_doubt || counts.pass == 0 => Exit::Undetermined,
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
    fn a_check_that_every_role_skips_gives_each_reason_once() {
        let mut skipped = outcome("gateway.credentials", &[(Skipped, "no origin")]);
        for (role, reason) in [("evaluator", "no origin"), ("reader", "no credential")] {
            let role = role.parse().unwrap();
            skipped.evidence.add_role(role, outcome("gateway.credentials", &[(Skipped, reason)]).evidence);
            skipped.by_role.insert(role, Skipped);
        }
        let reasons = skipped.evidence.observations().iter().filter(|seen| skipped.is_explained_by(seen));
        assert_eq!(reasons.map(|seen| &seen.text).collect_vec(), ["no origin", "role reader: no credential"]);
    }

    #[test]
    fn only_an_interrupt_outweighs_a_false_claim() {
        assert_eq!(exit(&[Fail], Some(Failure::undetermined("probes remain"))), Exit::Failed);
        assert_eq!(exit(&[Fail], Some(Failure::interrupted())), Exit::Interrupted);
    }
}

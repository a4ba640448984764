//! Makes one record of two versions that machines have written without knowing of each other.
//!
//! A machine that was cut off sends its version late. Only the run's pod knows of the turn, and only a machine that
//! has recovered the work knows of that, so neither version can simply replace the other.

use super::record::{RecoveryOutcome, RunRecord};
use crate::shared::link::agent::Tokens;

#[cfg(test)]
mod tests;

impl RunRecord {
    /// Of two versions that rank the same, `self` leads.
    pub fn merge(self, other: Self) -> Self {
        let (mut leading, trailing) = if other.rank() > self.rank() { (other, self) } else { (self, other) };
        if trailing.work_progress() > leading.work_progress() {
            leading.take_work_from(&trailing);
        }
        leading.complete_turn_from(trailing);
        leading
    }

    /// A run that has ended never runs again, and a revision counts only among versions that know as much.
    fn rank(&self) -> impl Ord + use<> {
        (self.outcome.is_some(), self.work_progress(), self.revision)
    }

    /// `recovered` has no outcome, or it would lead, so its reason speaks only of the work.
    fn take_work_from(&mut self, recovered: &Self) {
        // Whoever has given the work up knew of no later set than the run itself did.
        if recovered.recovery == Some(RecoveryOutcome::Collected) || self.change_set.is_none() {
            self.change_set.clone_from(&recovered.change_set);
        }
        self.uncollected_claim.clone_from(&recovered.uncollected_claim);
        self.recovery = recovered.recovery;
        if let Some(reason) = &recovered.reason {
            self.add_to_reason(reason);
        }
        // A pod that has found its sandbox gone has said that the work is lost.
        if self.recovery == Some(RecoveryOutcome::Collected) && self.reason.is_some() {
            self.add_to_reason("another bh has collected its work");
        }
    }

    /// A run only ever adds to what its record says of the turn.
    fn complete_turn_from(&mut self, other: Self) {
        self.started = self.started.or(other.started);
        self.prompt = self.prompt.take().or(other.prompt);
        self.commit = self.commit.take().or(other.commit);
        self.answer = self.answer.take().or(other.answer);
        self.cost_usd = self.cost_usd.or(other.cost_usd);
        self.denied_by.extend(other.denied_by);
        if self.tokens == Tokens::default() {
            self.tokens = other.tokens;
        }
    }
}

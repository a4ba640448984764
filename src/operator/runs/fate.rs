//! Tells a detached run's record what has become of work that the run had left uncollected.

use anyhow::Result;

use super::record::{RecoveryOutcome, RunRecord, WorkProgress};
use super::records::Records;
use crate::operator::changes::{ChangeSet, ChangeSetStore};
use crate::operator::session::{SessionPlace, StoreKind, UncollectedRun};
use crate::operator::store::{Store, unless_damaged};
use crate::operator::ui::Printer;
use crate::shared::ids::ClaimName;

#[cfg(test)]
mod tests;

/// What came of recovering a run's work, or of giving it up.
pub struct WorkFate<'a> {
    pub set: Option<&'a ChangeSet>,
    /// Why the set may not be all of the work.
    pub loss: Option<&'a str>,
}

/// The record of a detached run whose work is about to be recovered or given up.
///
/// It is read beforehand, so that a store which fails meanwhile gets it later, together with the change set.
pub struct PendingRecord {
    record: RunRecord,
    records: Records,
    sets: ChangeSetStore,
    session: SessionPlace,
}

impl WorkFate<'_> {
    /// `remaining` is the claim that still has work to recover.
    pub fn write_to(&self, record: &mut RunRecord, remaining: Option<ClaimName>, sets: &ChangeSetStore) {
        // The store's session can lag behind the record, and lead a later attempt to the released sandbox.
        if record.work_progress() > WorkProgress::Lost {
            return;
        }
        if let Some(set) = self.set {
            record.change_set = Some(set.id.clone());
        }
        if let Some(loss) = self.loss {
            record.add_to_reason(loss);
        } else if record.uncollected_claim.is_some() {
            record.add_to_reason("its work was collected later");
        }
        if remaining.is_some() {
            record.uncollected_claim = remaining;
        } else {
            record.forget_claim(sets);
            record.recovery =
                Some(if self.loss.is_some() { RecoveryOutcome::Lost } else { RecoveryOutcome::Collected });
        }
    }
}

impl PendingRecord {
    /// The caller must hold the run's session. A record that is damaged keeps nobody from the work.
    pub async fn read(run: &UncollectedRun, store: &Store, printer: &Printer) -> Result<Option<Self>> {
        let session = run.place();
        // Only a detached run's session has the run's id for a name.
        let (StoreKind::Runs, Ok(id)) = (session.kind, session.name.as_str().parse()) else { return Ok(None) };
        // The run's own pod may have collected the work since the caller saw it waiting.
        if UncollectedRun::at(&session)?.is_none() {
            return Ok(None);
        }
        let records = Records::open(store, &run.install())?;
        let stored = unless_damaged(records.read(&id).await, |error| printer.warn_of(&error))?;
        let Some(record) = stored.flatten() else { return Ok(None) };
        Ok(Some(Self { record, records, sets: ChangeSetStore::open(&store.folder)?, session }))
    }

    /// The work matters more than its record, so a failure is only a warning.
    pub fn update(self, fate: &WorkFate<'_>, printer: &Printer) {
        if let Err(error) = self.try_update(fate) {
            printer.warn_of(&error.context("the run's record does not say what has become of its work"));
        }
    }

    fn try_update(mut self, fate: &WorkFate<'_>) -> Result<()> {
        let remaining = UncollectedRun::at(&self.session)?.map(|run| run.claim);
        let has_changed_nothing = fate.set.is_none() && remaining.is_some();
        if has_changed_nothing {
            return Ok(());
        }
        fate.write_to(&mut self.record, remaining, &self.sets);
        self.records.save(&mut self.record)
    }
}

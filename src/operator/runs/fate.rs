//! Tells a detached run's record what has become of work that the run had left uncollected.

use anyhow::Result;

use super::record::RunRecord;
use super::records::Records;
use crate::operator::changes::ChangeSet;
use crate::operator::session::{StoreKind, UncollectedRun};
use crate::operator::store::Store;
use crate::operator::ui::Printer;

/// What came of recovering a run's work, or of giving it up.
pub struct WorkFate<'a> {
    pub set: Option<&'a ChangeSet>,
    /// Otherwise the set is only a checkpoint.
    pub is_whole: bool,
}

impl WorkFate<'_> {
    /// The caller must hold the run's session. The work matters more than its record, so a failure is only a warning.
    pub async fn put_on_record(&self, run: &UncollectedRun, store: &Store, printer: &Printer) {
        if let Err(error) = self.update_record(run, store).await {
            printer.warn_of(&error.context("the run's record is not up to date"));
        }
    }

    async fn update_record(&self, run: &UncollectedRun, store: &Store) -> Result<()> {
        let place = run.place();
        // Only a detached run's session has the run's id for a name.
        let (StoreKind::Runs, Ok(id)) = (place.kind, place.name.as_str().parse()) else { return Ok(()) };
        let records = Records::open(store, &run.install())?;
        let Some(mut record) = records.read(&id).await? else { return Ok(()) };
        self.write_to(&mut record, UncollectedRun::at(&place)?);
        records.save(&mut record)
    }

    /// `remaining` is the run, if there is still work to recover.
    pub fn write_to(&self, record: &mut RunRecord, remaining: Option<UncollectedRun>) {
        if let Some(set) = self.set {
            record.change_set = Some(set.id.clone());
        }
        if self.is_whole && record.uncollected_claim.is_some() {
            record.add_to_reason("its work was collected later");
        }
        record.uncollected_claim = remaining.map(|run| run.claim);
    }
}

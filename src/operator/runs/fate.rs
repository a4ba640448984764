//! Tells a detached run's record what has become of work that the run had left uncollected.

use anyhow::Result;

use super::record::RunRecord;
use super::records::Records;
use crate::operator::changes::ChangeSet;
use crate::operator::session::{StoreKind, UncollectedRun};
use crate::operator::store::Store;
use crate::operator::ui::Printer;
use crate::shared::ids::ClaimName;

/// What came of recovering a run's work, or of giving it up.
pub struct WorkFate<'a> {
    pub set: Option<&'a ChangeSet>,
    /// Why the set may not be all of the work.
    pub loss: Option<String>,
}

impl WorkFate<'_> {
    /// The caller must hold the run's session. The work matters more than its record, so a failure is only a warning.
    pub async fn put_on_record(&self, run: &UncollectedRun, store: &Store, printer: &Printer) {
        if let Err(error) = self.update_record(run, store).await {
            printer.warn_of(&error.context("the run's record does not say what has become of its work"));
        }
    }

    async fn update_record(&self, run: &UncollectedRun, store: &Store) -> Result<()> {
        let place = run.place();
        // Only a detached run's session has the run's id for a name.
        let (StoreKind::Runs, Ok(id)) = (place.kind, place.name.as_str().parse()) else { return Ok(()) };
        let records = Records::open(store, &run.install())?;
        let Some(mut record) = records.read(&id).await? else { return Ok(()) };
        self.write_to(&mut record, UncollectedRun::at(&place)?.map(|run| run.claim));
        records.save(&mut record)
    }

    /// `remaining` is the claim that still has work to recover.
    pub fn write_to(&self, record: &mut RunRecord, remaining: Option<ClaimName>) {
        if let Some(set) = self.set {
            record.change_set = Some(set.id.clone());
        }
        if let Some(loss) = &self.loss {
            record.add_to_reason(loss);
        } else if record.uncollected_claim.is_some() {
            record.add_to_reason("its work was collected later");
        }
        record.uncollected_claim = remaining;
    }
}

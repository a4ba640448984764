//! Keeps the record of the run that this process carries out.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use tokio::time::sleep;

use super::record::{HEARTBEAT, RunRecord};
use super::records::Records;
use crate::operator::ui::Printer;
use crate::shared::audit::{AuditRecord, Decision, RecordKind};
use crate::shared::policy::SANDBOX_REQUEST;

/// Its clones keep the same record.
#[derive(Clone)]
pub struct Recorder {
    records: Records,
    record: Arc<Mutex<RunRecord>>,
    printer: Printer,
}

impl Recorder {
    pub fn new(records: Records, record: RunRecord, printer: &Printer) -> Self {
        Self { records, record: Arc::new(Mutex::new(record)), printer: printer.clone() }
    }

    pub fn record(&self) -> RunRecord {
        self.lock().clone()
    }

    pub fn try_update(&self, change: impl FnOnce(&mut RunRecord)) -> Result<()> {
        let mut record = self.lock();
        change(&mut record);
        self.records.save(&mut record)
    }

    /// Work that is under way matters more than its record, so a failure to write is only a warning.
    pub fn update(&self, change: impl FnOnce(&mut RunRecord)) {
        if let Err(error) = self.try_update(change) {
            self.printer.warn_of(&error.context("the run's record is not up to date"));
        }
    }

    /// A program's request is not the agent's own call, and many a program goes on well without one.
    /// It counts only if it was worth asking a person about.
    pub fn note_denial(&self, line: &AuditRecord) {
        let is_denial = line.event == RecordKind::Decision && line.decision == Decision::Deny;
        if is_denial && (line.tool != SANDBOX_REQUEST || line.approval.is_some()) {
            self.update(|record| record.denied_by.extend([line.rule.clone()]));
        }
    }

    pub async fn show_signs_of_life(&self) -> Infallible {
        loop {
            sleep(HEARTBEAT).await;
            self.update(|_| {});
        }
    }

    fn lock(&self) -> MutexGuard<'_, RunRecord> {
        self.record.lock().expect("nothing panics while it changes the record")
    }
}

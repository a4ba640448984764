//! Keeps the record of the run that this process carries out.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use tokio::time::sleep;

use super::record::{HEARTBEAT, RunRecord};
use super::records::Records;
use crate::operator::ui::Printer;
use crate::shared::audit::{AuditRecord, Decision, REFUSED_RULE, RecordKind};
use crate::shared::policy::SANDBOX_REQUEST;

/// Its clones keep the same record.
#[derive(Clone)]
pub struct Recorder {
    records: Records,
    record: Arc<Mutex<RunRecord>>,
    /// The rule for which each call waits for approval, by the call's id.
    waiting: Arc<Mutex<HashMap<String, String>>>,
    printer: Printer,
}

impl Recorder {
    pub fn new(records: Records, record: RunRecord, printer: &Printer) -> Self {
        Self { records, record: Arc::new(Mutex::new(record)), waiting: Arc::default(), printer: printer.clone() }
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

    pub fn note_decision(&self, line: &AuditRecord) {
        if line.event != RecordKind::Decision {
            return;
        }
        self.waiting().remove(&line.call);
        let is_denial = match line.decision {
            Decision::Allow => false,
            Decision::Wait => {
                self.waiting().insert(line.call.clone(), line.rule.clone());
                false
            }
            // A program's request is not the agent's own call, and many a program goes on well without one.
            // It counts only if it was worth asking a person about.
            Decision::Deny => line.tool != SANDBOX_REQUEST || line.approval.is_some(),
            // A refusal names a rule if the call needed approval, and could not wait for it.
            Decision::Refuse => line.rule != REFUSED_RULE,
        };
        if is_denial {
            self.update(|record| record.denied_by.extend([line.rule.clone()]));
        }
    }

    /// A call that still waits at the end of its turn has been killed, and no line says so. Silence denies it too.
    pub fn note_unanswered_calls(&self) {
        let unanswered = std::mem::take(&mut *self.waiting());
        if !unanswered.is_empty() {
            self.update(|record| record.denied_by.extend(unanswered.into_values()));
        }
    }

    /// Takes in what another `bh` has written to the store's record.
    pub async fn catch_up(&self) -> Result<()> {
        let Some(stored) = self.records.read(&self.record().id).await? else { return Ok(()) };
        let mut record = self.lock();
        *record = record.clone().merge(stored);
        Ok(())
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

    fn waiting(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.waiting.lock().expect("nothing panics while it notes a call")
    }
}

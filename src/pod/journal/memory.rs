//! An audit sink in memory, for tests.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};

use super::sink::{AuditSink, AuditWriter};
use crate::shared::audit::AuditRecord;
use crate::shared::ids::SessionId;

/// Its clones share their records.
#[derive(Clone, Default)]
pub struct MemorySink {
    records: Arc<Mutex<Vec<AuditRecord>>>,
    is_full: Arc<AtomicBool>,
    length: Arc<AtomicU64>,
}

impl MemorySink {
    pub fn records(&self) -> Vec<AuditRecord> {
        self.records.lock().unwrap().clone()
    }

    /// From now on, the sink says that its records take this many bytes.
    pub fn set_length(&self, bytes: u64) {
        self.length.store(bytes, Ordering::SeqCst);
    }

    /// While the sink is full, every write fails.
    pub fn set_full(&self, is_full: bool) {
        self.is_full.store(is_full, Ordering::SeqCst);
    }
}

impl AuditSink for MemorySink {
    fn read_history(&self, session: &SessionId, on_record: &mut dyn FnMut(AuditRecord)) -> Result<()> {
        self.records().into_iter().filter(|record| record.session == *session).for_each(on_record);
        Ok(())
    }

    fn length(&self, _: &SessionId) -> Result<u64> {
        Ok(self.length.load(Ordering::SeqCst))
    }

    fn connect(&self) -> Result<Box<dyn AuditWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl AuditWriter for MemorySink {
    fn write(&mut self, record: &AuditRecord) -> Result<()> {
        ensure!(!self.is_full.load(Ordering::SeqCst), "the log is full");
        self.records.lock().unwrap().push(record.clone());
        Ok(())
    }
}

//! Keeps the copies of the sessions' audit lines on this machine, in a file for each session.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::store::AuditLogs;
use crate::operator::folders::{self, StateFolder, read_if_present};
use crate::operator::target::connection::AuditReceiver;
use crate::operator::ui::Printer;
use crate::shared::ids::SessionId;

pub struct LocalAuditLogs(pub StateFolder);

pub fn folder(state: &StateFolder) -> Result<PathBuf> {
    state.open("audit")
}

impl LocalAuditLogs {
    fn path(&self, session: &SessionId) -> Result<PathBuf> {
        Ok(folder(&self.0)?.join(format!("{session}.jsonl")))
    }
}

impl AuditReceiver for LocalAuditLogs {
    fn append(&self, session: &SessionId, line: &str) -> Result<()> {
        let path = self.path(session)?;
        let file = File::options().create(true).append(true).open(&path);
        let written = file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()));
        written.with_context(|| format!("write {}", path.display()))
    }
}

impl AuditLogs for LocalAuditLogs {
    fn read(&self, session: &SessionId) -> Result<Vec<u8>> {
        Ok(read_if_present(&self.path(session)?)?.unwrap_or_default())
    }

    fn replace(&self, session: &SessionId, lines: &[u8]) -> Result<()> {
        folders::write_whole(&self.path(session)?, lines)
    }
}

/// Like `LocalAuditLogs`, but a line that cannot be kept is only a warning, so `bh run` works without a writable home.
pub struct OptionalAuditLogs {
    pub logs: LocalAuditLogs,
    pub printer: Printer,
}

impl AuditReceiver for OptionalAuditLogs {
    fn append(&self, session: &SessionId, line: &str) -> Result<()> {
        if let Err(error) = self.logs.append(session, line) {
            self.printer.warn(error.context("only the brain has this audit line"));
        }
        Ok(())
    }
}

impl AuditLogs for OptionalAuditLogs {
    fn read(&self, session: &SessionId) -> Result<Vec<u8>> {
        self.logs.read(session)
    }

    fn replace(&self, session: &SessionId, lines: &[u8]) -> Result<()> {
        self.logs.replace(session, lines)
    }
}

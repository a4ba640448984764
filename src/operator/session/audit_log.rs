//! Keeps the copies of the sessions' audit lines on this machine, in a file for each session.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::store::AuditLogs;
use crate::operator::folders::{self, StateFolder, read_if_present};
use crate::operator::target::connection::AuditReceiver;
use crate::operator::ui::Printer;
use crate::shared::audit::AuditLine;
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
        folders::append_line(&self.path(session)?, line)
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
            self.printer.warn_of(&error.context("only the brain has this audit line"));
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

pub struct WatchedAuditLogs<Watcher> {
    pub logs: Arc<dyn AuditLogs>,
    pub watcher: Watcher,
}

impl<Watcher: Fn(&AuditLine) -> Result<()> + Send + Sync> AuditReceiver for WatchedAuditLogs<Watcher> {
    fn append(&self, session: &SessionId, line: &str) -> Result<()> {
        self.logs.append(session, line)?;
        AuditLine::intact(line).map_or(Ok(()), |line| (self.watcher)(&line))
    }
}

impl<Watcher: Fn(&AuditLine) -> Result<()> + Send + Sync> AuditLogs for WatchedAuditLogs<Watcher> {
    fn read(&self, session: &SessionId) -> Result<Vec<u8>> {
        self.logs.read(session)
    }

    fn replace(&self, session: &SessionId, lines: &[u8]) -> Result<()> {
        self.logs.replace(session, lines)
    }
}

//! Where `bh mcp` sends its audit records.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use super::files::Journal;
use crate::shared::audit::AuditRecord;
use crate::shared::ids::SessionId;

/// Where the brain's main process listens for records.
pub const SOCKET: &str = "/tmp/bh-audit.sock";
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(30);

pub trait AuditSink: Send + Sync {
    /// Hands on the session's records so far, oldest first.
    fn read_history(&self, session: &SessionId, on_record: &mut dyn FnMut(AuditRecord)) -> Result<()>;

    /// How many bytes those take.
    fn length(&self, session: &SessionId) -> Result<u64>;

    fn connect(&self) -> Result<Box<dyn AuditWriter>>;
}

pub trait AuditWriter: Send {
    /// Returns once the record is stored.
    ///
    /// This blocks, for microseconds, so that a cancelled call can still write its outcome as it is dropped.
    fn write(&mut self, record: &AuditRecord) -> Result<()>;
}

/// Writes through the main process, and reads history from the files that it keeps.
pub struct SocketSink {
    pub socket: PathBuf,
    pub journal: Journal,
}

struct SocketWriter(UnixStream);

impl SocketSink {
    pub fn in_pod() -> Self {
        Self { socket: SOCKET.into(), journal: Journal::in_pod() }
    }
}

impl AuditSink for SocketSink {
    fn read_history(&self, session: &SessionId, on_record: &mut dyn FnMut(AuditRecord)) -> Result<()> {
        self.journal.read_history(session, on_record)
    }

    fn length(&self, session: &SessionId) -> Result<u64> {
        match self.journal.path(session).metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            metadata => Ok(metadata.context("measure the audit log")?.len()),
        }
    }

    fn connect(&self) -> Result<Box<dyn AuditWriter>> {
        let stream = UnixStream::connect(&self.socket).context("reach the audit log")?;
        stream.set_read_timeout(Some(CONFIRMATION_TIMEOUT))?;
        Ok(Box::new(SocketWriter(stream)))
    }
}

impl AuditWriter for SocketWriter {
    fn write(&mut self, record: &AuditRecord) -> Result<()> {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        self.0.write_all(&line)?;
        let mut confirmation = [0];
        self.0.read_exact(&mut confirmation).context("the audit log did not take the record")
    }
}

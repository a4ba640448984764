//! The main process's audit log. It alone extends a session's chain, and names the caller and the install in each line.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::files::{Journal, OpenChain};
use super::histories::Histories;
use crate::shared::audit::{self, AuditRecord};
use crate::shared::ids::SessionId;

/// Stands for whoever reached the brain without giving a name, as `kubectl exec` does.
const UNKNOWN_CALLER: &str = "unknown";

pub struct AuditLog {
    journal: Journal,
    histories: Arc<Histories>,
    install: String,
    container_log: Mutex<Box<dyn Write + Send>>,
    /// The writers of a session share its chain. When the last one ends, the chain is closed, so that the next
    /// reads it from a file that the operator may have restored meanwhile.
    chains: Mutex<HashMap<SessionId, Weak<Mutex<OpenChain>>>>,
}

/// Writes what one caller does in one session.
pub struct SessionWriter<'a> {
    log: &'a AuditLog,
    caller: String,
    chain: Arc<Mutex<OpenChain>>,
}

impl AuditLog {
    /// Every line goes to the journal and to `container_log`.
    pub fn new(
        journal: Journal,
        histories: Arc<Histories>,
        install: String,
        container_log: impl Write + Send + 'static,
    ) -> Self {
        Self {
            journal,
            histories,
            install,
            container_log: Mutex::new(Box::new(container_log)),
            chains: Mutex::default(),
        }
    }

    /// Serves one `bh mcp`. Each record is answered with a line feed once it is stored, printed and forwarded.
    pub async fn serve(
        &self,
        stream: UnixStream,
        caller_of: impl Fn(&SessionId) -> Option<String>,
        forward: impl Fn(&SessionId, &str),
    ) -> Result<()> {
        let (reader, mut confirmations) = stream.into_split();
        let mut lines = BufReader::new(reader).lines();
        let mut open_writer = None;
        while let Some(line) = lines.next_line().await.context("receive a record")? {
            let record: AuditRecord = serde_json::from_str(&line).context("parse a record")?;
            let session = record.session.clone();
            let writer = match &mut open_writer {
                Some(writer) => writer,
                None => open_writer.insert(self.writer(&session, caller_of(&session))?),
            };
            writer.write(record, |line| forward(&session, line))?;
            confirmations.write_all(b"\n").await.context("confirm a record")?;
        }
        Ok(())
    }

    pub fn writer(&self, session: &SessionId, caller: Option<String>) -> Result<SessionWriter<'_>> {
        let caller = caller.unwrap_or_else(|| UNKNOWN_CALLER.into());
        Ok(SessionWriter { log: self, caller, chain: self.chain(session)? })
    }

    fn chain(&self, session: &SessionId) -> Result<Arc<Mutex<OpenChain>>> {
        let mut chains = self.chains.lock().unwrap();
        chains.retain(|_, chain| chain.strong_count() > 0);
        if let Some(chain) = chains.get(session).and_then(Weak::upgrade) {
            return Ok(chain);
        }
        let chain = Arc::new(Mutex::new(self.journal.open(session).context("open the session's history")?));
        chains.insert(session.clone(), Arc::downgrade(&chain));
        Ok(chain)
    }
}

impl SessionWriter<'_> {
    /// Stores and prints the record, and hands each of its lines to `forward`.
    pub fn write(&self, record: AuditRecord, forward: impl Fn(&str)) -> Result<()> {
        let record =
            AuditRecord { caller: Some(self.caller.clone()), install: Some(self.log.install.clone()), ..record };
        let mut chain = self.chain.lock().unwrap();
        let history = record.history.clone().filter(|_| record.was_policed());
        let lines = chain.append(audit::split(record)).context("store a record")?;
        // The lines are in the chain by now, so they must go out even if this fails.
        let shared = match &history {
            Some(history) => self.log.histories.append(history, (lines.join("\n") + "\n").as_bytes()),
            None => Ok(()),
        };
        for line in lines {
            // A line goes out in one write, so that no entry of the brain's own log can land inside it.
            let printed = self.log.container_log.lock().unwrap().write_all(format!("{line}\n").as_bytes());
            printed.context("print a record")?;
            forward(&line);
        }
        shared.context("add a record to the shared history")
    }
}

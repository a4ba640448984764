//! The main process's end of the audit socket. It alone extends a session's chain.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::files::Journal;
use crate::shared::audit::{AuditRecord, ChainHead};
use crate::shared::ids::SessionId;

pub struct AuditLog {
    journal: Journal,
    container_log: Mutex<Box<dyn Write + Send>>,
    /// The connections of a session share its head. When the last one ends, the head is forgotten, so that the next
    /// reads it from a file that the operator may have restored meanwhile.
    heads: Mutex<HashMap<SessionId, Weak<Mutex<ChainHead>>>>,
}

/// The chain that one connection writes to.
struct OpenChain {
    session: SessionId,
    head: Arc<Mutex<ChainHead>>,
    file: File,
}

impl AuditLog {
    /// Every line goes to the journal and to `container_log`.
    pub fn new(journal: Journal, container_log: impl Write + Send + 'static) -> Self {
        Self { journal, container_log: Mutex::new(Box::new(container_log)), heads: Mutex::default() }
    }

    /// Serves one `bh mcp`. Each record is answered with a line feed once it is stored, printed and forwarded.
    pub async fn serve(&self, stream: UnixStream, forward: impl Fn(&SessionId, &str)) -> Result<()> {
        let (reader, mut writer) = stream.into_split();
        let mut lines = BufReader::new(reader).lines();
        let mut open_chain = None;
        while let Some(line) = lines.next_line().await.context("receive a record")? {
            let record: AuditRecord = serde_json::from_str(&line).context("parse a record")?;
            let chain = match &mut open_chain {
                Some(chain) => chain,
                None => open_chain.insert(self.open(&record.session)?),
            };
            let sealed = self.append(chain, record)?;
            forward(&chain.session, &sealed);
            writer.write_all(b"\n").await.context("confirm a record")?;
        }
        Ok(())
    }

    fn open(&self, session: &SessionId) -> Result<OpenChain> {
        let file = self.journal.open_to_append(session).context("open the session's history")?;
        Ok(OpenChain { session: session.clone(), head: self.head(session)?, file })
    }

    fn head(&self, session: &SessionId) -> Result<Arc<Mutex<ChainHead>>> {
        let mut heads = self.heads.lock().unwrap();
        heads.retain(|_, head| head.strong_count() > 0);
        if let Some(head) = heads.get(session).and_then(Weak::upgrade) {
            return Ok(head);
        }
        let head = Arc::new(Mutex::new(self.journal.history(session)?.head));
        heads.insert(session.clone(), Arc::downgrade(&head));
        Ok(head)
    }

    /// Returns the sealed line.
    fn append(&self, chain: &mut OpenChain, record: AuditRecord) -> Result<String> {
        let mut head = chain.head.lock().unwrap();
        let sealed = head.seal(record);
        // A line goes out in one write, so that no entry of the brain's own log can land inside it.
        let line = format!("{sealed}\n");
        chain.file.write_all(line.as_bytes()).context("store a record")?;
        self.container_log.lock().unwrap().write_all(line.as_bytes()).context("print a record")?;
        Ok(sealed)
    }
}

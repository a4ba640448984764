//! Inside the brain. Claude Code swallows `bh mcp`'s stderr, so records go over a socket to the main process, which
//! chains them, prints them to the container's log and keeps them as the session's history.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::shared::audit::{AuditRecord, ChainHead, ChainVerifier};

pub const SOCKET: &str = "/tmp/bh-audit.sock";
const FOLDER: &str = "/tmp/bh-audit";
/// Longer than any window that a policy can look back over.
const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);

pub fn path(session: &str) -> PathBuf {
    Path::new(FOLDER).join(format!("{session}.jsonl"))
}

/// The session's earlier records, and the tip of their chain.
pub fn history(session: &str) -> Result<(Vec<AuditRecord>, ChainHead)> {
    let text = match std::fs::read_to_string(path(session)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
        text => text.context("read the session's history")?,
    };
    let mut chains = ChainVerifier::default();
    let records = text.lines().filter_map(|line| chains.read(line)).map(|line| line.record).collect();
    Ok((records, chains.heads.remove(&session.parse()?).unwrap_or_default()))
}

pub fn forget_old_sessions() {
    for entry in std::fs::read_dir(FOLDER).into_iter().flatten().flatten() {
        if entry
            .metadata()
            .and_then(|metadata| metadata.modified())
            .is_ok_and(|modified| modified.elapsed().is_ok_and(|age| age > KEPT_FOR))
        {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

/// The main process's side.
#[derive(Default)]
pub struct Keeper {
    tips: Mutex<HashMap<String, Weak<Mutex<ChainHead>>>>,
}

impl Keeper {
    fn tip(&self, session: &str) -> Result<Arc<Mutex<ChainHead>>> {
        let mut tips = self.tips.lock().unwrap();
        tips.retain(|_, tip| tip.strong_count() > 0);
        let tip = tips
            .get(session)
            .and_then(Weak::upgrade)
            .map_or_else(|| history(session).map(|(_, tip)| Arc::new(Mutex::new(tip))), Ok)?;
        tips.insert(session.into(), Arc::downgrade(&tip));
        Ok(tip)
    }

    /// Serves one `bh mcp`. Each record is answered with a line feed once it is stored, printed and forwarded.
    pub async fn serve(&self, stream: UnixStream, forward: impl Fn(&str, &str)) -> Result<()> {
        let (reader, mut writer) = stream.into_split();
        let (mut lines, mut opened) = (BufReader::new(reader).lines(), None);
        while let Some(line) = lines.next_line().await? {
            let record: AuditRecord = serde_json::from_str(&line)?;
            let (session, tip, file) = match &mut opened {
                Some(opened) => opened,
                None => {
                    std::fs::create_dir_all(FOLDER)?;
                    let file =
                        std::fs::File::options().create(true).append(true).open(path(record.session.as_str()))?;
                    opened.insert((record.session.to_string(), self.tip(record.session.as_str())?, file))
                }
            };
            let sealed = tip.lock().unwrap().seal(record) + "\n";
            file.write_all(sealed.as_bytes())?;
            std::io::stdout().write_all(sealed.as_bytes())?;
            forward(session, sealed.trim_end());
            writer.write_all(b"\n").await?;
        }
        Ok(())
    }
}

/// `bh mcp`'s side. It blocks, for microseconds, so that a cancelled call can still write its outcome as it is dropped.
pub struct Writer(std::os::unix::net::UnixStream);

impl Writer {
    pub fn connect() -> Result<Self> {
        let stream = std::os::unix::net::UnixStream::connect(SOCKET).context("reach the audit log")?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        Ok(Self(stream))
    }

    pub fn write(&mut self, record: &AuditRecord) -> Result<()> {
        self.0.write_all(format!("{}\n", serde_json::to_string(record)?).as_bytes())?;
        std::io::Read::read_exact(&mut self.0, &mut [0]).context("the audit log did not take the record")
    }
}

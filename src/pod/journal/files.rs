//! The files that hold each session's audit lines.

use std::fs::{self, DirEntry, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::shared::audit::{AuditRecord, ChainHead, ChainVerifier};
use crate::shared::ids::SessionId;

const FOLDER: &str = "/tmp/bh-audit";
/// This is longer than any window that a policy can look back over.
const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

/// A folder with one file of audit lines for each session.
#[derive(Clone)]
pub struct Journal {
    folder: PathBuf,
}

pub(super) struct History {
    pub records: Vec<AuditRecord>,
    pub head: ChainHead,
}

impl Journal {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// The journal of the brain pod.
    pub fn in_pod() -> Self {
        Self::new(FOLDER.into())
    }

    pub fn path(&self, session: &SessionId) -> PathBuf {
        self.folder.join(format!("{session}.jsonl"))
    }

    /// Removes the file of each session that has long been idle.
    pub fn forget_old_sessions(&self) {
        // The folder does not exist until the first record is written.
        let Ok(entries) = fs::read_dir(&self.folder) else { return };
        for entry in entries.flatten().filter(is_old) {
            if let Err(error) = fs::remove_file(entry.path()) {
                tracing::warn!(%error, "cannot remove {}", entry.path().display());
            }
        }
    }

    pub(super) fn history(&self, session: &SessionId) -> Result<History> {
        let text = match fs::read_to_string(self.path(session)) {
            Ok(text) => text,
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            Err(error) => return Err(error).context("read the session's history"),
        };
        let mut verifier = ChainVerifier::default();
        let records = text.lines().filter_map(|line| verifier.read(line)).map(|line| line.record).collect();
        Ok(History { records, head: verifier.heads.remove(session).unwrap_or_default() })
    }

    pub(super) fn open_to_append(&self, session: &SessionId) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        File::options().create(true).append(true).open(self.path(session))
    }
}

fn is_old(entry: &DirEntry) -> bool {
    let modified = entry.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|modified| modified.elapsed().is_ok_and(|age| age > RETENTION))
}

//! The files that hold each session's audit lines.

use std::fs::{self, DirEntry, File, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shared::audit::{AuditRecord, ChainHead, ChainVerifier, InputJoiner, JOURNAL_FOLDER, RETENTION};
use crate::shared::ids::SessionId;

const EXTENSION: &str = "jsonl";

/// A folder with one file of audit lines for each session. It outlasts the container, but not the pod.
#[derive(Clone)]
pub struct Journal {
    folder: PathBuf,
}

/// A session's file, open at the end of its chain.
pub(super) struct OpenChain {
    file: File,
    /// How much of the file is whole lines.
    length: u64,
    head: ChainHead,
}

impl Journal {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// The journal of the brain pod.
    pub fn in_pod() -> Self {
        Self::new(JOURNAL_FOLDER.into())
    }

    pub fn path(&self, session: &SessionId) -> PathBuf {
        self.folder.join(format!("{session}.{EXTENSION}"))
    }

    /// Removes the file of each session that has long been idle, unless a client still has the session open.
    pub fn forget_old_sessions(&self) {
        // The folder does not exist until the first record is written.
        let Ok(entries) = fs::read_dir(&self.folder) else { return };
        for entry in entries.flatten().filter(is_old) {
            if let Err(error) = remove_unless_open(&entry.path()) {
                tracing::warn!(%error, "cannot remove {}", entry.path().display());
            }
        }
    }

    /// Writes out the lines of every session, one session after another.
    pub fn print(&self, output: &mut impl Write) -> io::Result<()> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            entries => entries?,
        };
        for entry in entries {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == EXTENSION) {
                read_whole_lines(&path, |line| output.write_all(line))?;
            }
        }
        output.flush()
    }

    /// Hands on the session's records, each with its whole input.
    pub(super) fn read_history(&self, session: &SessionId, mut on_record: impl FnMut(AuditRecord)) -> Result<()> {
        let mut chains = ChainVerifier::default();
        let mut inputs = InputJoiner::default();
        let read = |line: &[u8]| {
            if let Some(record) = chains.read(&String::from_utf8_lossy(line)).and_then(|line| inputs.join(line.record))
            {
                on_record(record);
            }
            Ok(())
        };
        read_whole_lines(&self.path(session), read).context("read the session's history")?;
        Ok(())
    }

    pub(super) fn open(&self, session: &SessionId) -> io::Result<OpenChain> {
        let path = self.path(session);
        let mut chains = ChainVerifier::default();
        let length = read_whole_lines(&path, |line| {
            chains.read(&String::from_utf8_lossy(line));
            Ok(())
        })?;
        fs::create_dir_all(&self.folder)?;
        let file = File::options().create(true).append(true).open(path)?;
        // The lock keeps `forget_old_sessions` away, or later lines would go to a file that has no name.
        file.lock_shared()?;
        Ok(OpenChain { file, length, head: chains.heads.remove(session).unwrap_or_default() })
    }
}

impl OpenChain {
    /// Seals and stores the records, and returns their lines. After a failure, the chain goes on without them.
    pub fn append(&mut self, records: Vec<AuditRecord>) -> io::Result<Vec<String>> {
        // A crash or a full disk can leave the start of a line, which nobody was told is stored.
        if self.file.metadata()?.len() > self.length {
            self.file.set_len(self.length)?;
        }
        let mut head = self.head.clone();
        let lines: Vec<String> = records.into_iter().map(|record| head.seal(record)).collect();
        let text = lines.join("\n") + "\n";
        self.file.write_all(text.as_bytes())?;
        self.length += text.len() as u64;
        self.head = head;
        Ok(lines)
    }
}

/// Hands on each line with its line feed, and returns their total length. A file that does not exist has no lines.
pub(super) fn read_whole_lines(path: &Path, mut on_line: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<u64> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(0),
        file => BufReader::new(file?),
    };
    let mut length = 0;
    let mut line = Vec::new();
    loop {
        line.clear();
        file.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return Ok(length);
        }
        on_line(&line)?;
        length += line.len() as u64;
    }
}

fn remove_unless_open(path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    match file.try_lock() {
        Ok(()) => fs::remove_file(path),
        Err(TryLockError::WouldBlock) => Ok(()),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn is_old(entry: &DirEntry) -> bool {
    let modified = entry.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|modified| modified.elapsed().is_ok_and(|age| age > RETENTION))
}

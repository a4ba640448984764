//! The histories that sessions share. Each is one file, with a copy of their lines on which a policy has decided.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::files::read_whole_lines;
use crate::shared::audit::{AuditLine, AuditRecord, HISTORY_REACH, InputJoiner};
use crate::shared::ids::HistoryName;

const FOLDER: &str = "/tmp/bh-histories";
const EXTENSION: &str = "jsonl";

/// One history, as any process of the brain can read it.
#[derive(Clone)]
pub struct SharedHistory {
    pub name: HistoryName,
    path: PathBuf,
}

/// Hands on each record of a history once.
pub struct HistoryReader {
    path: PathBuf,
    file: BufReader<File>,
    inputs: InputJoiner,
}

/// Only the main process writes the histories.
pub struct Histories {
    folder: PathBuf,
    writing: Mutex<()>,
    /// Of two restorations at once, each would add the lines that the file lacked at its start.
    restoring: Mutex<()>,
}

impl SharedHistory {
    pub fn in_pod(name: HistoryName) -> Self {
        Self::in_folder(Path::new(FOLDER), name)
    }

    pub fn in_folder(folder: &Path, name: HistoryName) -> Self {
        Self { path: folder.join(format!("{name}.{EXTENSION}")), name }
    }

    /// This fails for a history that no session has joined, which would otherwise seem to be empty.
    pub fn reader(&self) -> Result<HistoryReader> {
        let file = File::open(&self.path).with_context(|| format!("open the history {}", self.name))?;
        Ok(HistoryReader { path: self.path.clone(), file: BufReader::new(file), inputs: InputJoiner::default() })
    }

    /// A file on which the history's sessions take turns.
    pub fn lock_file(&self, purpose: &str) -> io::Result<File> {
        File::create(self.path.with_extension(format!("{purpose}.lock")))
    }
}

impl HistoryReader {
    /// Whether the file has been written anew, without its oldest lines.
    pub fn is_outdated(&self) -> io::Result<bool> {
        Ok(fs::metadata(&self.path)?.ino() != self.file.get_ref().metadata()?.ino())
    }

    /// The next record, with its whole input, unless all have been read.
    pub fn next(&mut self) -> Result<Option<AuditRecord>> {
        loop {
            let mut line = Vec::new();
            let length = self.file.read_until(b'\n', &mut line)?;
            if !line.ends_with(b"\n") {
                // The rest of the line is still being written.
                self.file.seek(SeekFrom::Current(-i64::try_from(length)?))?;
                return Ok(None);
            }
            if let Some(record) = self.inputs.join(parse(&line)?) {
                return Ok(Some(record));
            }
        }
    }
}

impl Histories {
    pub fn in_pod() -> Self {
        Self::new(FOLDER.into())
    }

    pub fn new(folder: PathBuf) -> Self {
        Self { folder, writing: Mutex::default(), restoring: Mutex::default() }
    }

    /// `lines` are whole, and each ends with a line feed.
    pub(super) fn append(&self, name: &HistoryName, lines: &[u8]) -> io::Result<()> {
        let _writing = self.writing.lock().expect("nothing panics while it writes a history");
        fs::create_dir_all(&self.folder)?;
        let mut file = File::options().create(true).append(true).open(self.path(name))?;
        let length = file.metadata()?.len();
        // The start of a line that a full disk has left would spoil the next one.
        file.write_all(lines).or_else(|error| file.set_len(length).and(Err(error)))
    }

    /// A place for the stored lines of a history, while they arrive.
    pub fn inbox(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.inbox"))
    }

    /// Adds those of the lines in `stored` that the history lacks, as it does after a restart of the brain.
    pub fn restore(&self, name: &HistoryName, stored: &Path) -> Result<()> {
        let _restoring = self.restoring.lock().expect("nothing panics while it restores a history");
        self.append(name, &[])?;
        let mut known = HashSet::new();
        read_whole_lines(&self.path(name), |line| {
            let record = parse(line)?;
            known.insert((record.session, record.seq));
            Ok(())
        })?;
        read_whole_lines(stored, |line| {
            let record = parse(line)?;
            let belongs = record.history.as_ref() == Some(name) && is_in_reach(&record);
            if belongs && known.insert((record.session, record.seq)) { self.append(name, line) } else { Ok(()) }
        })?;
        Ok(())
    }

    /// Drops the lines that no rule can look back on any more.
    pub fn forget_old_lines(&self) {
        // The folder does not exist until a session has joined a history.
        let Ok(entries) = fs::read_dir(&self.folder) else { return };
        let paths = entries.flatten().map(|entry| entry.path());
        for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == EXTENSION)) {
            if let Err(error) = self.shorten(&path) {
                tracing::warn!(%error, "cannot shorten {}", path.display());
            }
        }
    }

    fn shorten(&self, path: &Path) -> io::Result<()> {
        let _writing = self.writing.lock().expect("nothing panics while it writes a history");
        let mut first = Vec::new();
        BufReader::new(File::open(path)?).read_until(b'\n', &mut first)?;
        // Every session must read a new file from its start, so that is made only about once a day.
        if first.is_empty() || parse(&first)?.time > Timestamp::now() - 2 * HISTORY_REACH {
            return Ok(());
        }
        let partial = path.with_extension("partial");
        let mut kept = BufWriter::new(File::create(&partial)?);
        read_whole_lines(path, |line| if is_in_reach(&parse(line)?) { kept.write_all(line) } else { Ok(()) })?;
        kept.flush()?;
        fs::rename(partial, path)
    }

    fn path(&self, name: &HistoryName) -> PathBuf {
        SharedHistory::in_folder(&self.folder, name.clone()).path
    }
}

/// A line that is passed over could be the very failure that a rule counts, so a damaged one is an error.
fn parse(line: &[u8]) -> io::Result<AuditRecord> {
    let line = str::from_utf8(line).ok().and_then(AuditLine::intact);
    line.map(|line| line.record)
        .ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "a line of the history is damaged"))
}

fn is_in_reach(record: &AuditRecord) -> bool {
    record.time > Timestamp::now() - HISTORY_REACH
}

//! Reads the lines of an audit log, from files on this machine.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::operator::ui::Failure;
use crate::shared::audit::AuditRecord;

const POLL_INTERVAL: Duration = Duration::from_millis(300);
/// The brain's lines are far shorter, but an older brain wrote whatever the model had sent in one line.
const MAX_LINE_MIB: u64 = 64;

/// Audit logs on this machine.
pub enum LogFiles {
    File(PathBuf),
    /// Every log in a folder, in the order in which their sessions began.
    Folder(PathBuf),
}

impl LogFiles {
    /// Hands each line to `on_line`.
    pub fn read(&self, mut on_line: impl FnMut(&str)) -> Result<()> {
        for path in self.paths()? {
            read_lines(&path, &mut on_line).with_context(|| unreadable(&path))?;
        }
        Ok(())
    }

    /// Hands each line to `on_line`, and then each line that is added. It returns only if a file cannot be read.
    pub async fn follow(&self, mut on_line: impl FnMut(&str)) -> Result<()> {
        let mut offsets = HashMap::new();
        loop {
            for path in self.paths()? {
                let offset = offsets.entry(path.clone()).or_insert(0);
                *offset = read_whole_lines(&path, *offset, &mut on_line).with_context(|| unreadable(&path))?;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn paths(&self) -> Result<Vec<PathBuf>> {
        let folder = match self {
            Self::File(path) => return Ok(vec![path.clone()]),
            Self::Folder(folder) => folder,
        };
        let mut paths = Vec::new();
        for entry in fs::read_dir(folder).with_context(|| unreadable(folder))? {
            paths.push(entry?.path());
        }
        // A copy that is being replaced has a second, temporary file, whose lines would look repeated.
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
        paths.sort_by_cached_key(|path| time_of_first_line(path));
        Ok(paths)
    }
}

/// The file's own time would only say when it was fetched from a store.
fn time_of_first_line(path: &Path) -> Option<Timestamp> {
    let line = next_line(&mut BufReader::new(File::open(path).ok()?)).ok()?;
    let record: AuditRecord = serde_json::from_slice(&line).ok()?;
    Some(record.time)
}

fn unreadable(path: &Path) -> Failure {
    Failure::usage(format!("read {}", path.display()))
}

fn read_lines(path: &Path, on_line: &mut impl FnMut(&str)) -> io::Result<()> {
    let mut file = BufReader::new(File::open(path)?);
    loop {
        let line = next_line(&mut file)?;
        if line.is_empty() {
            return Ok(());
        }
        on_line(&String::from_utf8_lossy(&line));
    }
}

/// Reads the lines from `offset` on, and returns the offset at which to go on later.
fn read_whole_lines(path: &Path, mut offset: u64, on_line: &mut impl FnMut(&str)) -> io::Result<u64> {
    let mut file = BufReader::new(File::open(path)?);
    // A file that has shrunk was rotated, and a pipe has no length and refuses to seek. Both are read from the start.
    if file.get_ref().metadata()?.len() < offset {
        offset = 0;
    }
    if offset > 0 {
        file.seek(SeekFrom::Start(offset))?;
    }
    loop {
        let line = next_line(&mut file)?;
        // A line without its line feed may still be being written.
        if !line.ends_with(b"\n") {
            return Ok(offset);
        }
        offset += line.len() as u64;
        on_line(&String::from_utf8_lossy(&line));
    }
}

/// The line has its line feed, if the file has one there. It is empty at the end of the file.
fn next_line(file: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let max_bytes = MAX_LINE_MIB << 20;
    let mut line = Vec::new();
    if file.take(max_bytes + 1).read_until(b'\n', &mut line)? as u64 > max_bytes {
        return Err(io::Error::other(format!("a line is longer than {MAX_LINE_MIB} MiB, so this is no audit log")));
    }
    Ok(line)
}

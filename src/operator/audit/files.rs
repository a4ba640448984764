//! Reads the lines of an audit log, from files on this machine.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::operator::ui::Failure;

const POLL_INTERVAL: Duration = Duration::from_millis(300);

/// Audit logs on this machine.
pub enum LogFiles {
    File(PathBuf),
    /// Every file in a folder, the least recently written first.
    Folder(PathBuf),
}

impl LogFiles {
    /// Hands each line to `on_line`.
    pub fn read(&self, mut on_line: impl FnMut(&str)) -> Result<()> {
        for path in self.paths()? {
            for line in open(&path)?.split(b'\n') {
                on_line(&String::from_utf8_lossy(&line?));
            }
        }
        Ok(())
    }

    /// Hands each line to `on_line`, and then each line that is added. It returns only if a file cannot be read.
    pub async fn follow(&self, mut on_line: impl FnMut(&str)) -> Result<()> {
        let mut offsets = HashMap::new();
        loop {
            for path in self.paths()? {
                let offset = offsets.entry(path.clone()).or_insert(0);
                *offset = read_whole_lines(&path, *offset, &mut on_line)?;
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
        for entry in fs::read_dir(folder)? {
            paths.push(entry?.path());
        }
        paths.sort_by_cached_key(|path| path.metadata().and_then(|metadata| metadata.modified()).ok());
        Ok(paths)
    }
}

fn open(path: &Path) -> Result<BufReader<File>> {
    let file = File::open(path).with_context(|| Failure::usage(format!("read {}", path.display())))?;
    Ok(BufReader::new(file))
}

/// Reads the lines from `offset` on, and returns the offset at which to go on later.
fn read_whole_lines(path: &Path, mut offset: u64, on_line: &mut impl FnMut(&str)) -> Result<u64> {
    let mut file = open(path)?;
    // The file may be a pipe, which refuses even to seek to its start.
    if offset > 0 {
        file.seek(SeekFrom::Start(offset))?;
    }
    let mut line = Vec::new();
    loop {
        line.clear();
        file.read_until(b'\n', &mut line)?;
        // A line without its line feed may still be being written.
        if !line.ends_with(b"\n") {
            return Ok(offset);
        }
        offset += line.len() as u64;
        on_line(&String::from_utf8_lossy(&line));
    }
}

//! Keeps a folder of logs alike in the working copy and in the bucket. A log is evidence, so either is only extended.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::bucket::{Bucket, Entry, READS_AT_ONCE, Swap, Version, unless_damaged};
use super::ledger::Ledger;
use crate::operator::folders::{self, StateFolder, read_if_present};
use crate::operator::ui::Printer;
use crate::shared::digest::sha256;
use crate::shared::ids::SessionId;

/// The folders of logs, each with the number of names between it and a log, such as the install's.
const FOLDERS: [(&str, usize); 3] = [(AUDIT, 0), (OUTPUT, 1), (HISTORIES, HISTORY_DEPTH)];
const HISTORY_DEPTH: usize = 2;
pub const AUDIT: &str = "audit";
pub const OUTPUT: &str = "output";
pub const HISTORIES: &str = "histories";
const EXTENSION: &str = ".jsonl";
const BRANCH_EXTENSION: &str = ".branch";
pub const MAX_LOG_BYTES: u64 = 1 << 30;
const MAX_ATTEMPTS: usize = 4;
/// How much of a digest names a log that has branched off.
const BRANCH_DIGITS: usize = 12;

#[derive(Clone)]
pub struct LogMirror {
    bucket: Bucket,
    /// The folder's path below the working copy, and below the bucket's prefix.
    place: String,
    folder: PathBuf,
    printer: Printer,
}

/// How each log stood when it was last sent or fetched, by its file's name.
type Entries = BTreeMap<String, LogEntry>;

#[derive(Serialize, Deserialize)]
struct LogEntry {
    local_bytes: u64,
    /// The bucket's log of this version holds nothing that the file lacks.
    version: Option<Version>,
}

impl LogMirror {
    pub fn new(bucket: &Bucket, state: &StateFolder, place: &str, printer: &Printer) -> Result<Self> {
        Ok(Self {
            bucket: bucket.clone(),
            place: place.to_owned(),
            folder: state.open(place)?,
            printer: printer.clone(),
        })
    }

    /// Every folder of logs that the working copy has.
    pub fn all(bucket: &Bucket, state: &StateFolder, printer: &Printer) -> Result<Vec<Self>> {
        let mut places = Vec::new();
        for (top, depth) in FOLDERS {
            places.extend(places_below(state, top, depth)?);
        }
        places.iter().map(|place| Self::new(bucket, state, place, printer)).collect()
    }

    pub async fn send(&self) -> Result<()> {
        let mut ledger = self.ledger().await?;
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let known = ledger.entries.get(&name);
            if !is_log(&name) || known.map(|known| known.local_bytes) == Some(entry.metadata()?.len()) {
                continue;
            }
            let lines = fs::read(entry.path())?;
            let expected = known.filter(|known| known.local_bytes < lines.len() as u64);
            let expected = expected.and_then(|known| known.version.clone());
            let version = self.send_log(&name, whole_lines(&lines), expected).await?;
            ledger.entries.insert(name, LogEntry { local_bytes: lines.len() as u64, version });
            ledger.save()?;
        }
        Ok(())
    }

    /// Returns the version of the bucket's log, if that now has just these lines.
    async fn send_log(&self, name: &str, lines: &[u8], mut expected: Option<Version>) -> Result<Option<Version>> {
        let key = self.key(name);
        for _ in 0..MAX_ATTEMPTS {
            if let Swap::Written(version) = self.bucket.swap_any_size(&key, expected.as_ref(), lines).await? {
                return Ok(Some(version));
            }
            expected = match self.bucket.read(&key, MAX_LOG_BYTES).await? {
                None => None,
                Some(stored) if stored.content.starts_with(lines) => return Ok(None),
                Some(stored) if lines.starts_with(&stored.content) => Some(stored.version),
                Some(stored) => {
                    self.send_branch(name, lines, &stored.content).await?;
                    return Ok(None);
                }
            };
        }
        bail!("{} keeps changing", self.bucket.describe(&key))
    }

    /// Two machines have each gone on with one session. The log that comes second is kept beside the first.
    async fn send_branch(&self, name: &str, lines: &[u8], stored: &[u8]) -> Result<()> {
        let is_end = |byte: &u8| *byte == b'\n';
        let mut pairs = lines.split(is_end).zip(stored.split(is_end));
        let first_own = pairs.find(|(own, other)| own != other).map_or(lines, |(own, _)| own);
        let stem = name.trim_end_matches(EXTENSION);
        let key = self.key(&format!("{stem}.{}{BRANCH_EXTENSION}", &sha256(first_own)[..BRANCH_DIGITS]));
        self.bucket.upload(&key, lines).await
    }

    pub async fn fetch_all(&self) -> Result<()> {
        for damaged in self.fetch_each(self.bucket.list(&self.place).await?).await? {
            self.printer.warn_of(&damaged);
        }
        Ok(())
    }

    /// Fetches the logs that were written within `reach`, and deletes those that nobody has written for `retention`.
    ///
    /// A damaged log is an error here, since a rule would count too few calls without it.
    pub async fn fetch_recent(&self, reach: Duration, retention: Duration) -> Result<()> {
        let mut entries = self.bucket.list(&self.place).await?;
        let now = self.bucket.now().await?;
        for old in entries.iter().filter(|entry| entry.written < now - retention) {
            self.bucket.delete(&self.key(&old.name)).await?;
        }
        entries.retain(|entry| entry.written > now - reach);
        match self.fetch_each(entries).await?.pop() {
            Some(damaged) => Err(damaged),
            None => Ok(()),
        }
    }

    /// Returns why each log that is damaged was left out.
    async fn fetch_each(&self, mut changed: Vec<Entry>) -> Result<Vec<anyhow::Error>> {
        let mut damaged = Vec::new();
        let mut ledger = self.ledger().await?;
        for branch in changed.iter().filter(|entry| entry.name.ends_with(BRANCH_EXTENSION)) {
            let branch = self.bucket.describe(&self.key(&branch.name));
            self.printer
                .warn(format!("two machines went on with one session, and the calls of one are only in {branch}"));
        }
        changed.retain(|entry| {
            let known = ledger.entries.get(&entry.name).and_then(|known| known.version.as_ref());
            is_log(&entry.name) && (known != Some(&entry.version) || !self.folder.join(&entry.name).exists())
        });
        let fetches = changed.into_iter().map(async |entry| (self.fetch_log(&entry.name).await, entry.name));
        let mut fetches = stream::iter(fetches).buffer_unordered(READS_AT_ONCE);
        while let Some((fetched, name)) = fetches.next().await {
            if let Some(known) = unless_damaged(fetched, |error| damaged.push(error))?.flatten() {
                ledger.entries.insert(name, known);
            }
        }
        ledger.save()?;
        Ok(damaged)
    }

    pub async fn fetch(&self, session: &SessionId) -> Result<()> {
        let mut ledger = self.ledger().await?;
        let name = format!("{session}{EXTENSION}");
        if let Some(known) = self.fetch_log(&name).await? {
            ledger.entries.insert(name, known);
        }
        ledger.save()
    }

    /// This is `None` if the file has lines that the bucket lacks.
    async fn fetch_log(&self, name: &str) -> Result<Option<LogEntry>> {
        let key = self.key(name);
        let Some(stored) = self.bucket.read(&key, MAX_LOG_BYTES).await? else { return Ok(None) };
        let path = self.folder.join(name);
        let local = read_if_present(&path)?.unwrap_or_default();
        if !stored.content.starts_with(&local) {
            if !local.starts_with(&stored.content) {
                let other = self.bucket.describe(&key);
                self.printer.warn(format!("{other} differs from {}, which is kept as it is", path.display()));
            }
            return Ok(None);
        }
        if stored.content.len() > local.len() {
            folders::write_whole(&path, &stored.content)?;
        }
        Ok(Some(LogEntry { local_bytes: stored.content.len() as u64, version: Some(stored.version) }))
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.place)
    }

    async fn ledger(&self) -> Result<Ledger<Entries>> {
        Ledger::open(&self.folder.join("sent.json")).await
    }
}

pub fn history_places(state: &StateFolder) -> Result<Vec<String>> {
    places_below(state, HISTORIES, HISTORY_DEPTH)
}

fn places_below(state: &StateFolder, place: &str, depth: usize) -> Result<Vec<String>> {
    if depth == 0 {
        return Ok(vec![place.to_owned()]);
    }
    let mut places = Vec::new();
    for entry in fs::read_dir(state.open(place)?)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            places.extend(places_below(state, &format!("{place}/{}", entry.file_name().display()), depth - 1)?);
        }
    }
    Ok(places)
}

/// A name from the bucket becomes a path only if it is a session's id.
pub fn is_log(name: &str) -> bool {
    name.strip_suffix(EXTENSION).is_some_and(|id| id.parse::<SessionId>().is_ok())
}

/// The last line may still be being written.
fn whole_lines(log: &[u8]) -> &[u8] {
    &log[..memchr::memrchr(b'\n', log).map_or(0, |last| last + 1)]
}

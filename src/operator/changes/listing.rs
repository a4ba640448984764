//! Reads what a sandbox says is in its workspace, one level of folders at a time.
//!
//! A folder that is left out is never opened, so it costs nothing however much it holds.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::exclusions::Exclusions;
use super::left_out::{LeftOut, Reason};
use super::paths::{self, PathKind};
use super::record::Record;
use super::snapshot::{MAX_FILES, OLD_MARKER, Snapshot};

/// A file that changed this shortly before it was listed could change again within the same tick of the clock.
const UNSETTLED_SECONDS: f64 = 0.1;
/// A volume has this folder, which only root can read.
const LOST_AND_FOUND: &str = "lost+found";

/// A file's metadata in the sandbox. While it stays the same, so does the file's content.
#[derive(Debug)]
pub struct Stamp(pub(super) String);

#[derive(Debug)]
pub struct ListedFile {
    pub size: u64,
    /// A file has no stamp if it could change without its metadata showing that.
    pub stamp: Option<Stamp>,
    /// When the file or its metadata last changed, in seconds since 1970.
    pub changed: f64,
    pub modified_at_whole_second: bool,
    pub folder_inode: u64,
}

impl ListedFile {
    /// This stands for the inode of the workspace itself.
    pub const TOP_FOLDER: u64 = 0;

    fn new(record: &Record, folder_inode: u64, now: f64) -> Self {
        let clock_is_coarse = record.changed.fract() == 0.0;
        let is_settled = !clock_is_coarse && now - record.changed >= UNSETTLED_SECONDS;
        Self {
            size: record.size,
            stamp: is_settled.then(|| Stamp(record.metadata.to_owned())),
            changed: record.changed,
            modified_at_whole_second: record.modified.fract() == 0.0,
            folder_inode,
        }
    }
}

/// The files and links in a workspace that a change set could hold.
#[derive(Debug, Default)]
pub struct Listing {
    pub(super) files: BTreeMap<String, ListedFile>,
    pub(super) left_out: LeftOut,
}

/// Builds a listing from the sandbox's answers, which may be hostile.
pub struct Lister<'a> {
    base: &'a Snapshot,
    exclusions: Exclusions,
    /// The folders whose entries the next answer holds, with their inodes.
    level: BTreeMap<String, u64>,
    listing: Listing,
}

impl<'a> Lister<'a> {
    /// `base` is the snapshot of `folder` that the sandbox was sent.
    pub fn new(folder: &Path, base: &'a Snapshot) -> Self {
        let level = BTreeMap::from([(String::new(), ListedFile::TOP_FOLDER)]);
        Self { base, exclusions: Exclusions::new(folder), level, listing: Listing::default() }
    }

    /// The folders to list next, as input for `xargs -0`. There are none once the listing is whole.
    pub fn next_folders(&self) -> Option<Vec<u8>> {
        if self.level.is_empty() {
            return None;
        }
        Some(paths::as_arguments(self.level.keys()))
    }

    /// Takes the answer for `next_folders`: the sandbox's time in seconds, and then a record for each entry.
    pub fn read(&mut self, answer: impl BufRead) -> Result<()> {
        let mut records = answer.split(0);
        let clock = records.next().context("the listing is empty")??;
        let now: f64 = str::from_utf8(&clock)?.parse().context("the listing does not start with the time")?;

        let listed_folders = std::mem::take(&mut self.level);
        for bytes in records {
            let bytes = bytes?;
            let text = String::from_utf8_lossy(&bytes);
            let record = Record::parse(&text).context("the listing is not understood")?;
            if str::from_utf8(&bytes).is_err() {
                self.listing.left_out.add(Reason::NameNotUtf8, record.path);
                continue;
            }
            // Each level is then deeper than the last, so a sandbox cannot keep the listing going for ever.
            let (parent, _) = paths::split(record.path);
            let Some(&folder_inode) = listed_folders.get(parent) else {
                bail!("{:?} is not in a folder that was asked for", record.path);
            };
            self.admit(&record, folder_inode, now)?;
            let entries = self.listing.files.len() + self.level.len();
            ensure!(entries <= MAX_FILES, "the workspace has more than {MAX_FILES} files that are not ignored");
        }
        Ok(())
    }

    pub fn finish(self) -> Listing {
        self.listing
    }

    fn admit(&mut self, record: &Record, folder_inode: u64, now: f64) -> Result<()> {
        let path = record.path;
        let kind = match record.kind {
            "d" if path == LOST_AND_FOUND => return Ok(()),
            "d" => PathKind::Folder,
            "f" if path == OLD_MARKER => return Ok(()),
            "f" | "l" => PathKind::File,
            _ => {
                self.listing.left_out.add(Reason::SpecialFile, path);
                return Ok(());
            }
        };
        // What was sent is always followed, even if the folder's rules have changed since.
        if !self.was_sent(path, kind)
            && let Some(excluded) = self.exclusions.outermost(path, kind)?
        {
            self.listing.left_out.add(excluded.reason, excluded.path);
            return Ok(());
        }
        paths::check_inside(path)?;
        if kind == PathKind::Folder {
            self.level.insert(path.to_owned(), record.inode);
        } else {
            self.listing.files.insert(path.to_owned(), ListedFile::new(record, folder_inode, now));
        }
        Ok(())
    }

    fn was_sent(&self, path: &str, kind: PathKind) -> bool {
        match kind {
            PathKind::File => self.base.entries.contains_key(path),
            PathKind::Folder => {
                let prefix = format!("{path}/");
                let next = self.base.entries.range(prefix.clone()..).next();
                next.is_some_and(|(sent, _)| sent.starts_with(&prefix))
            }
        }
    }
}

//! Remembers what a sandbox's files held, so that a file which has not changed need not be fetched.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::file_state::FileState;
use super::listing::{ListedFile, Stamp};
use super::paths;
use super::record::Record;
use super::snapshot::Snapshot;

/// An entry that is missing or out of date only means that a file is fetched again.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct KnownFiles {
    /// Each entry is the digest of a path, a sign, and what the path held while it showed that sign.
    entries: HashSet<u64>,
    /// When the upload had ended, by the clock of the workspace's file system.
    uploaded: f64,
}

/// What shows that a file still holds the same.
enum Sign<'a> {
    Stamp(&'a Stamp),
    /// The file has not changed since the upload. Moving a folder changes no file in it, so the folder counts too.
    UploadedTo {
        folder_inode: u64,
    },
}

impl KnownFiles {
    /// `folders` has a record of each folder, made after `sent` was unpacked and before anything else ran.
    ///
    /// To list the files too would take a sandbox half as long again as to unpack them.
    pub fn after_upload(sent: &Snapshot, folders: &[u8]) -> Result<Self> {
        let mut known = Self::default();
        let text = String::from_utf8_lossy(folders);
        let mut inodes = HashMap::new();
        for text in text.split_terminator('\0') {
            let folder = Record::parse(text).context("the list of folders is not understood")?;
            known.uploaded = known.uploaded.max(folder.changed);
            inodes.insert(folder.path, folder.inode);
        }
        // The top folder cannot be moved, and no listing has a record of it.
        inodes.insert("", ListedFile::TOP_FOLDER);
        for (path, entry) in &sent.entries {
            let (folder, _) = paths::split(path);
            if let Some(&folder_inode) = inodes.get(folder) {
                known.entries.insert(digest(path, Sign::UploadedTo { folder_inode }, &entry.state));
            }
        }
        Ok(known)
    }

    pub(super) fn learn(&mut self, path: &str, stamp: &Stamp, state: &FileState) {
        self.entries.insert(digest(path, Sign::Stamp(stamp), state));
    }

    /// Whether the file that was listed at `path` is known to hold `state`.
    pub(super) fn holds(&self, path: &str, file: &ListedFile, state: &FileState) -> bool {
        let shows = |sign| self.entries.contains(&digest(path, sign, state));
        // Tar sets whole seconds, so a file that was written later stands out even if the clock was set back.
        let is_as_uploaded = file.changed < self.uploaded && file.modified_at_whole_second;
        if is_as_uploaded && shows(Sign::UploadedTo { folder_inode: file.folder_inode }) {
            return true;
        }
        file.stamp.as_ref().is_some_and(|stamp| shows(Sign::Stamp(stamp)))
    }
}

fn digest(path: &str, sign: Sign, state: &FileState) -> u64 {
    let sign = match sign {
        Sign::Stamp(Stamp(metadata)) => metadata,
        Sign::UploadedTo { folder_inode } => &folder_inode.to_string(),
    };
    let digest = Sha256::digest(format!("{path}\0{sign}\0{}\0{}", state.mode, state.sha256));
    u64::from_be_bytes(*digest.first_chunk().expect("a digest has 32 bytes"))
}

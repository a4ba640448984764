//! The folder on the operator's machine that holds the change sets.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use jiff::Timestamp;

use super::archive::index_archive;
use super::compare::compare;
use super::id::ChangeSetId;
use super::journal;
use super::left_out::LeftOut;
use super::set::{Change, ChangeSet, ChangeSetMetadata, MANIFEST_FILE, METADATA_FILE, Manifest};
use super::snapshot::Snapshot;
use crate::operator::folders::{self, write_json};
use crate::operator::ui::Failure;

/// The fewest digits by which a user can name a set.
const MIN_DIGITS: usize = 8;

/// What came back from a sandbox.
#[derive(Debug, Default)]
pub struct CollectedChanges {
    /// This is `None` if nothing has changed.
    pub set: Option<ChangeSet>,
    pub left_out: LeftOut,
}

pub struct ChangeSetStore {
    root: PathBuf,
    /// The folder with the journals of applies that are under way or were killed.
    journals: PathBuf,
}

impl ChangeSetStore {
    /// Opens the user's own store.
    pub fn open() -> Result<Self> {
        Ok(Self::at(folders::state("changes")?, journal::user_folder()?))
    }

    /// Opens the store in these folders, which must exist.
    pub fn at(root: PathBuf, journals: PathBuf) -> Self {
        Self { root, journals }
    }

    /// Undoes every apply that was killed half-way, and returns the folders in which something had to be undone.
    pub fn recover_interrupted_applies(&self) -> Result<Vec<PathBuf>> {
        journal::recover_all(&self.journals)
    }

    /// The file lies beside the change sets and not in /tmp, which may be held in memory.
    pub fn temporary_archive(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.root)
    }

    /// Stores how `archive`, which a sandbox sent back, differs from `base`, the snapshot of `folder` that it got.
    pub fn collect(&self, folder: &Path, base: &Snapshot, archive: File) -> Result<CollectedChanges> {
        let mut left_out = LeftOut::default();
        let returned = index_archive(archive, &mut left_out).context("read what the sandbox sent")?;
        let changes = compare(folder, base, &returned, &mut left_out)?;
        if changes.is_empty() {
            return Ok(CollectedChanges { set: None, left_out });
        }

        // The set is put together under another name, so that a crash cannot leave half of one in the store.
        let staging = tempfile::tempdir_in(&self.root)?;
        for snapshot in [base, &returned] {
            save_content(snapshot, &changes, staging.path())?;
        }
        let manifest = serde_json::to_vec(&Manifest::new(folder, changes))?;
        fs::write(staging.path().join(MANIFEST_FILE), &manifest)?;
        let metadata = ChangeSetMetadata { created: Some(Timestamp::now()), applied: None, left_out: left_out.lines() };
        write_json(&staging.path().join(METADATA_FILE), &metadata)?;

        let id = ChangeSetId::of_manifest(&manifest);
        let location = self.location(&id);
        // The same changes may have been collected before, and that set may be marked as applied or be damaged.
        if location.exists() {
            fs::remove_dir_all(&location)?;
        }
        fs::rename(staging.path(), &location).context("store the change set")?;
        Ok(CollectedChanges { set: Some(self.load(&id)?), left_out })
    }

    pub fn ids(&self) -> Result<Vec<ChangeSetId>> {
        let mut ids = Vec::new();
        for entry in fs::read_dir(&self.root)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if let Ok(id) = ChangeSetId::try_from(name) {
                ids.push(id);
            }
        }
        Ok(ids)
    }

    /// Finds the one set whose id starts with the digits that the user gave.
    pub fn resolve(&self, prefix: &str) -> Result<ChangeSetId> {
        let refusal = |message: String| Failure::usage(message).hint("bh changes list");
        if prefix.len() < MIN_DIGITS {
            bail!(refusal(format!("give at least {MIN_DIGITS} digits of the id")));
        }
        match self.ids()?.into_iter().filter(|id| id.as_str().starts_with(prefix)).at_most_one() {
            Ok(Some(id)) => Ok(id),
            Ok(None) => bail!(refusal(format!("there is no change set {prefix}"))),
            Err(_) => bail!(refusal(format!("several change sets start with {prefix}"))),
        }
    }

    pub fn load(&self, id: &ChangeSetId) -> Result<ChangeSet> {
        ChangeSet::open(id.clone(), self.location(id))
    }

    pub fn remove(&self, id: &ChangeSetId) -> Result<()> {
        fs::remove_dir_all(self.location(id)).context("remove the change set")
    }

    pub(super) fn location(&self, id: &ChangeSetId) -> PathBuf {
        self.root.join(id.as_str())
    }
}

/// Copies what `snapshot` holds at each changed path into `folder`, under its digest.
fn save_content(snapshot: &Snapshot, changes: &[Change], folder: &Path) -> io::Result<()> {
    for entry in changes.iter().filter_map(|change| snapshot.entries.get(&change.path)) {
        let mut file = File::create(folder.join(&entry.state.sha256))?;
        io::copy(&mut snapshot.content(entry), &mut file)?;
    }
    Ok(())
}

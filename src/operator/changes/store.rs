//! The folder on the operator's machine that holds the change sets.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use jiff::Timestamp;
use tempfile::TempDir;

use super::compare::compare;
use super::id::ChangeSetId;
use super::journal;
use super::left_out::LeftOut;
use super::project_folder::ProjectFolder;
use super::returned::Returned;
use super::set::{Change, ChangeSet, ChangeSetMetadata, MANIFEST_FILE, METADATA_FILE, Manifest, read_metadata};
use super::snapshot::Snapshot;
use crate::operator::folders::{StateFolder, write_json};
use crate::operator::ui::Failure;
use crate::shared::ids::SessionId;

/// The fewest digits by which a user can name a set.
const MIN_DIGITS: usize = 8;

/// What came back from a sandbox.
#[derive(Debug, Default)]
pub struct CollectedChanges {
    /// This is `None` if nothing has changed.
    pub set: Option<ChangeSet>,
    pub left_out: LeftOut,
}

#[derive(Clone)]
pub struct ChangeSetStore {
    root: PathBuf,
    /// The folder with the journals of applies that are under way or were killed.
    journals: PathBuf,
    /// In a working copy, a removed set waits in this folder until the team's store has removed it too.
    removed: Option<PathBuf>,
}

impl ChangeSetStore {
    pub fn open(state: &StateFolder) -> Result<Self> {
        let own = Self::at(state.open("changes")?, journal::user_folder()?);
        if matches!(state, StateFolder::Own) {
            return Ok(own);
        }
        Ok(Self { removed: Some(state.open("changes/removed")?), ..own })
    }

    /// Opens the store in these folders, which must exist.
    pub fn at(root: PathBuf, journals: PathBuf) -> Self {
        Self { root, journals, removed: None }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Undoes every apply that was killed half-way, and returns the folders in which something had to be undone.
    pub fn recover_interrupted_applies(&self) -> Result<Vec<PathBuf>> {
        journal::recover_all(&self.journals)
    }

    /// The file lies beside the change sets and not in /tmp, which may be held in memory.
    pub fn temporary_archive(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.root)
    }

    /// Stores how a sandbox's workspace differs from `base`, the snapshot of `folder` that it got.
    ///
    /// With `checkpoint_of`, the set is marked as a checkpoint of that session.
    pub fn collect(
        &self,
        folder: &ProjectFolder,
        base: &Snapshot,
        returned: &Returned,
        checkpoint_of: Option<&SessionId>,
    ) -> Result<CollectedChanges> {
        let mut left_out = returned.left_out.clone();
        let changes = compare(folder.rules(), base, returned, &mut left_out)?;
        left_out.sort();
        if changes.is_empty() {
            return Ok(CollectedChanges { set: None, left_out });
        }
        let manifest = Manifest::new(folder.path(), changes);
        let metadata = ChangeSetMetadata {
            created: Some(Timestamp::now()),
            left_out: left_out.lines(),
            checkpoint_of: checkpoint_of.cloned(),
            imported: folder.if_here().is_none(),
            ..ChangeSetMetadata::default()
        };
        let set = self.store(&manifest, metadata, [base, &returned.files])?;
        Ok(CollectedChanges { set: Some(set), left_out })
    }

    /// Stores a set whose content is in `snapshots`. The same changes may have been collected before.
    fn store(
        &self,
        manifest: &Manifest,
        mut metadata: ChangeSetMetadata,
        snapshots: [&Snapshot; 2],
    ) -> Result<ChangeSet> {
        let manifest_text = serde_json::to_vec(manifest)?;
        let id = ChangeSetId::of_manifest(&manifest_text);
        // A set that is lasting, or another session's too, must not be removed by this session's next checkpoint.
        if self.has(&id) && self.metadata(&id).unwrap_or_default().checkpoint_of != metadata.checkpoint_of {
            metadata.checkpoint_of = None;
        }
        if let Some(mut earlier) = self.load_intact(&id) {
            earlier.metadata = metadata;
            earlier.save_metadata()?;
            return Ok(earlier);
        }

        let staging = self.staging_folder()?;
        for snapshot in snapshots {
            save_content(snapshot, &manifest.changes, staging.path())?;
        }
        fs::write(staging.path().join(MANIFEST_FILE), &manifest_text)?;
        write_json(&staging.path().join(METADATA_FILE), &metadata)?;
        self.admit(&id, staging)
    }

    /// A set is put together under another name, so that a crash cannot leave half of one in the store.
    pub(super) fn staging_folder(&self) -> io::Result<TempDir> {
        tempfile::tempdir_in(&self.root)
    }

    /// Gives a staged set its place. Whatever is there must be a damaged copy.
    pub(super) fn admit(&self, id: &ChangeSetId, staging: TempDir) -> Result<ChangeSet> {
        let location = self.location(id);
        if location.exists() {
            fs::remove_dir_all(&location).context("remove a damaged copy of the change set")?;
        }
        fs::rename(staging.path(), &location).context("store the change set")?;
        self.load(id)
    }

    /// Adds a set of a team's store, whose content is fetched when it is needed.
    pub fn admit_without_content(
        &self,
        id: &ChangeSetId,
        manifest: &[u8],
        metadata: &ChangeSetMetadata,
    ) -> Result<ChangeSet> {
        let staging = self.staging_folder()?;
        fs::write(staging.path().join(MANIFEST_FILE), manifest)?;
        write_json(&staging.path().join(METADATA_FILE), metadata)?;
        ChangeSet::open(id.clone(), staging.path().to_owned())?;
        self.admit(id, staging)
    }

    /// Adds a set of another store on this machine, as it is.
    pub fn admit_copy_of(&self, set: &ChangeSet) -> Result<()> {
        set.check_content()?;
        let staging = self.staging_folder()?;
        for state in set.manifest.changes.iter().flat_map(Change::states) {
            io::copy(&mut set.open_content(state)?, &mut File::create(staging.path().join(&state.sha256))?)?;
        }
        fs::write(staging.path().join(MANIFEST_FILE), set.manifest_text()?)?;
        write_json(&staging.path().join(METADATA_FILE), &set.metadata)?;
        self.admit(&set.id, staging).map(drop)
    }

    pub fn load_intact(&self, id: &ChangeSetId) -> Option<ChangeSet> {
        self.load(id).ok().filter(|set| set.check_content().is_ok())
    }

    /// A session's checkpoints, oldest first. It has more than one only if `bh` was killed while it replaced one.
    pub fn checkpoints_of(&self, session: &SessionId) -> Result<Vec<ChangeSet>> {
        let mut checkpoints = Vec::new();
        for id in self.ids()? {
            let owner = self.metadata(&id).ok().and_then(|metadata| metadata.checkpoint_of);
            // A set that was altered is of no use as a checkpoint, and `bh changes list` reports it.
            if owner.as_ref() == Some(session)
                && let Ok(set) = self.load(&id)
            {
                checkpoints.push(set);
            }
        }
        checkpoints.sort_by_key(|set| set.metadata.created);
        Ok(checkpoints)
    }

    pub fn ids(&self) -> Result<Vec<ChangeSetId>> {
        ids_in(&self.root)
    }

    pub fn has(&self, id: &ChangeSetId) -> bool {
        self.location(id).exists()
    }

    pub fn metadata(&self, id: &ChangeSetId) -> Result<ChangeSetMetadata> {
        read_metadata(&self.location(id))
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
        let Some(removed) = &self.removed else { return self.discard(id) };
        self.forget_removed(id)?;
        fs::rename(self.location(id), removed.join(id.as_str())).context("remove the change set")
    }

    /// Removes a set from this machine alone.
    pub fn discard(&self, id: &ChangeSetId) -> Result<()> {
        fs::remove_dir_all(self.location(id)).context("remove the change set")
    }

    /// The sets that a team's store has yet to remove.
    pub fn removed(&self) -> Result<Vec<ChangeSetId>> {
        self.removed.as_deref().map_or(Ok(Vec::new()), ids_in)
    }

    /// The session whose checkpoint the set was when it was removed.
    pub fn removed_checkpoint_of(&self, id: &ChangeSetId) -> Option<SessionId> {
        let location = self.removed.as_ref()?.join(id.as_str());
        read_metadata(&location).ok()?.checkpoint_of
    }

    pub fn forget_removed(&self, id: &ChangeSetId) -> Result<()> {
        let waiting = self.removed.as_ref().map(|removed| removed.join(id.as_str()));
        match waiting.filter(|waiting| waiting.exists()) {
            Some(waiting) => fs::remove_dir_all(waiting).context("remove the change set"),
            None => Ok(()),
        }
    }

    pub(super) fn location(&self, id: &ChangeSetId) -> PathBuf {
        self.root.join(id.as_str())
    }
}

fn ids_in(folder: &Path) -> Result<Vec<ChangeSetId>> {
    let mut ids = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if let Ok(id) = ChangeSetId::try_from(name) {
            ids.push(id);
        }
    }
    Ok(ids)
}

/// Copies what `snapshot` holds at each changed path into `folder`, under its digest.
fn save_content(snapshot: &Snapshot, changes: &[Change], folder: &Path) -> io::Result<()> {
    for entry in changes.iter().filter_map(|change| snapshot.entries.get(&change.path)) {
        let mut file = File::create(folder.join(&entry.state.sha256))?;
        io::copy(&mut snapshot.content(entry), &mut file)?;
    }
    Ok(())
}

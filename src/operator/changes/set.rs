//! One change set on the operator's machine.
//!
//! A set is a folder that holds a manifest, some metadata, and the old and the new content of each changed file.
//! Content is named by its digest, the manifest lists those digests, and the set is named by the manifest's digest.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Not;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::file_state::FileState;
use super::id::ChangeSetId;
use super::paths;
use super::snapshot::Snapshot;
use crate::operator::folders::{read_versioned, write_json};
use crate::operator::ui::Failure;
use crate::shared::ids::SessionId;
use crate::shared::text::{count, duration};
use crate::shared::time::elapsed;

const FORMAT: u32 = 1;
pub const MANIFEST_FILE: &str = "manifest.json";
pub const METADATA_FILE: &str = "about.json";

/// What happens to one path. `before` is `None` for a new file, and `after` for a deleted one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    pub before: Option<FileState>,
    pub after: Option<FileState>,
}

impl Change {
    pub(super) fn states(&self) -> impl Iterator<Item = &FileState> {
        self.before.iter().chain(&self.after)
    }
}

/// Counts changes, as in "3 files: 1 added, 2 changed, 0 deleted".
pub(super) fn summarise(changes: &[Change]) -> String {
    let added = changes.iter().filter(|change| change.before.is_none()).count();
    let changed = changes.iter().filter(|change| change.before.is_some() && change.after.is_some()).count();
    let deleted = changes.iter().filter(|change| change.after.is_none()).count();
    format!("{}: {added} added, {changed} changed, {deleted} deleted", count(changes.len(), "file"))
}

/// All that decides what applying the set writes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// The local folder that the set belongs to.
    pub folder: PathBuf,
    pub changes: Vec<Change>,
}

impl Manifest {
    pub(super) fn new(folder: &Path, changes: Vec<Change>) -> Self {
        Self { format: FORMAT, folder: folder.to_owned(), changes }
    }

    /// A right digest does not prove that `bh` wrote the manifest, since a set can be copied from another machine.
    fn validate(&self) -> Result<()> {
        for change in &self.changes {
            paths::check_writable(&change.path)?;
            ensure!(change.states().all(FileState::is_well_formed), "{:?} has no valid digest or mode", change.path);
        }
        ensure!(self.changes.is_sorted_by(|a, b| a.path < b.path), "the change set names a path twice");
        Ok(())
    }
}

/// What is known about a set besides its content. None of it decides what applying the set writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangeSetMetadata {
    pub created: Option<Timestamp>,
    /// When the set, or the part of it that the user chose, was written to its own folder.
    pub applied: Option<Timestamp>,
    #[serde(flatten)]
    pub untaken: Untaken,
    /// When the set was last written to a branch or to another folder, which its session takes no notice of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied_elsewhere: Option<Timestamp>,
    /// The set came from a file or from another machine, so somebody else has chosen the manifest's folder.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub imported: bool,
    /// Lines on what came back but is not in the set. A file that was renamed to such a name shows only as deleted.
    #[serde(default)]
    pub left_out: Vec<String>,
    /// The session whose work in progress this is. Its next checkpoint, or its final set, replaces this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint_of: Option<SessionId>,
}

/// The paths of which an apply did not take the whole change, each list in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Untaken {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejected: Vec<String>,
    /// The user has edited these too, and has only applied other paths. That decides for neither version.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_conflict: Vec<String>,
}

/// A change set in `--output json`.
#[derive(Debug, Serialize)]
pub struct ChangeSetReport<'a> {
    id: &'a ChangeSetId,
    folder: &'a Path,
    created: Option<Timestamp>,
    applied: Option<Timestamp>,
    checkpoint: bool,
    #[serde(flatten)]
    untaken: &'a Untaken,
    changes: &'a [Change],
}

#[derive(Debug)]
pub struct ChangeSet {
    pub id: ChangeSetId,
    pub manifest: Manifest,
    pub metadata: ChangeSetMetadata,
    /// The folder in the store that holds the set.
    location: PathBuf,
}

impl ChangeSet {
    /// Opens the set at `location`, and fails unless its manifest is the one that `id` names.
    pub(super) fn open(id: ChangeSetId, location: PathBuf) -> Result<Self> {
        let text = fs::read(location.join(MANIFEST_FILE)).unwrap_or_default();
        ensure!(ChangeSetId::of_manifest(&text) == id, altered(&id, "its manifest has another digest"));
        let manifest: Manifest = read_versioned(&text, FORMAT, "this change set")?;
        manifest.validate()?;

        let metadata = read_metadata(&location).unwrap_or_else(|error| {
            tracing::warn!(%error, "change set {} has no readable {METADATA_FILE}", id.short());
            ChangeSetMetadata::default()
        });
        Ok(Self { id, manifest, metadata, location })
    }

    /// The very bytes whose digest is the set's id.
    pub fn manifest_text(&self) -> io::Result<Vec<u8>> {
        fs::read(self.location.join(MANIFEST_FILE))
    }

    pub fn is_applied(&self) -> bool {
        self.metadata.applied.is_some()
    }

    pub fn is_checkpoint(&self) -> bool {
        self.metadata.checkpoint_of.is_some()
    }

    pub fn mark_applied(&mut self, untaken: Untaken) -> Result<()> {
        self.metadata.applied = Some(Timestamp::now());
        self.metadata.untaken = untaken;
        self.save_metadata()
    }

    pub(super) fn mark_applied_elsewhere(&mut self) -> Result<()> {
        self.metadata.applied_elsewhere = Some(Timestamp::now());
        self.save_metadata()
    }

    /// Turns a checkpoint into an ordinary set, which stays until the user drops it.
    pub fn make_lasting(&mut self) -> Result<()> {
        self.metadata.checkpoint_of = None;
        self.save_metadata()
    }

    pub fn save_metadata(&self) -> Result<()> {
        write_json(&self.location.join(METADATA_FILE), &self.metadata)
    }

    /// What the set puts at `path`, if it puts anything there.
    pub(super) fn state_after(&self, path: &str) -> Option<&FileState> {
        let changes = &self.manifest.changes;
        let index = changes.binary_search_by(|change| change.path.as_str().cmp(path)).ok()?;
        changes[index].after.as_ref()
    }

    /// Copies stored content, and then fails if it was not what the manifest names.
    pub(super) fn copy_content(&self, state: &FileState, destination: &mut impl Write) -> Result<()> {
        let source = self.open_content(state).map_err(|_| altered(&self.id, "a file is missing"))?;
        let copied = FileState::of_file(state.mode, Tee { source, destination })?;
        let is_intact = copied.sha256 == state.sha256 && copied.size == state.size;
        ensure!(is_intact, altered(&self.id, "a file has another digest"));
        Ok(())
    }

    pub(super) fn read_content(&self, state: &FileState) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.copy_content(state, &mut content)?;
        Ok(content)
    }

    /// Fails unless all stored content is what the manifest names.
    pub fn check_content(&self) -> Result<()> {
        for state in self.manifest.changes.iter().flat_map(Change::states) {
            self.copy_content(state, &mut io::sink())?;
        }
        Ok(())
    }

    /// A set that is only listed from a team's store has none.
    pub fn has_any_content(&self) -> bool {
        self.manifest.changes.iter().flat_map(Change::states).any(|state| self.location.join(&state.sha256).exists())
    }

    pub(super) fn open_content(&self, state: &FileState) -> io::Result<File> {
        File::open(self.location.join(&state.sha256))
    }

    /// Makes this set's changes to a session's base snapshot, so that a set that was applied is not offered again.
    ///
    /// That goes for the changes that were rejected too. The folder's own version then counts as the user's edit.
    pub fn advance(&self, base: &mut Snapshot) -> Result<()> {
        for change in self.decided_changes() {
            match &change.after {
                Some(state) => base.insert(&change.path, state.clone(), self.open_content(state)?)?,
                None => {
                    base.entries.remove(&change.path);
                }
            }
        }
        Ok(())
    }

    /// The changes that an apply has taken or rejected.
    pub fn decided_changes(&self) -> impl Iterator<Item = &Change> {
        let in_conflict = &self.metadata.untaken.in_conflict;
        self.manifest.changes.iter().filter(|change| in_conflict.binary_search(&change.path).is_err())
    }

    /// How long ago the set was made, such as `40s`.
    pub fn age(&self) -> String {
        self.metadata.created.map_or_else(|| "?".to_owned(), |created| duration(elapsed(created, Timestamp::now())))
    }

    pub fn summary(&self) -> String {
        summarise(&self.manifest.changes)
    }

    /// What has become of the set, in a word or two.
    pub fn state(&self) -> &'static str {
        let Untaken { rejected, in_conflict } = &self.metadata.untaken;
        if !rejected.is_empty() || !in_conflict.is_empty() {
            "reviewed"
        } else if self.is_applied() {
            "applied"
        } else if self.metadata.applied_elsewhere.is_some() {
            "applied elsewhere"
        } else if self.is_checkpoint() {
            "checkpoint"
        } else {
            "pending"
        }
    }

    pub fn report(&self) -> ChangeSetReport<'_> {
        ChangeSetReport {
            id: &self.id,
            folder: &self.manifest.folder,
            created: self.metadata.created,
            applied: self.metadata.applied,
            checkpoint: self.is_checkpoint(),
            untaken: &self.metadata.untaken,
            changes: &self.manifest.changes,
        }
    }
}

pub(super) fn read_metadata(location: &Path) -> Result<ChangeSetMetadata> {
    Ok(serde_json::from_slice(&fs::read(location.join(METADATA_FILE))?)?)
}

fn altered(id: &ChangeSetId, evidence: &str) -> Failure {
    let id = id.short();
    Failure::failed(format!("change set {id} was altered after it was made: {evidence}"))
        .hint(format!("bh changes drop {id}"))
}

/// Writes what is read from `source` to `destination` too, so that content is hashed and copied in one pass.
struct Tee<W> {
    source: File,
    destination: W,
}

impl<W: Write> Read for Tee<W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.destination.write_all(&buffer[..length])?;
        Ok(length)
    }
}

//! Decides which files to fetch from a sandbox, and puts its workspace together from those and what is here already.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;

use anyhow::{Context, Result, ensure};

use super::archive::index_archive;
use super::file_state::FileState;
use super::known::KnownFiles;
use super::left_out::{LeftOut, Reason};
use super::listing::{Listing, Stamp};
use super::paths;
use super::set::ChangeSet;
use super::snapshot::{MAX_CONTENT_BYTES, Snapshot};

/// A sandbox's workspace, as far as it is needed to tell what has changed.
pub struct Returned {
    /// The files that may differ from those that were sent.
    pub(super) files: Snapshot,
    /// The paths that count as holding what was sent.
    pub(super) unchanged: HashSet<String>,
    pub(super) left_out: LeftOut,
    /// Whether this is still the workspace that the folder was sent to. Only there is a missing file a deleted one.
    ///
    /// No archive can show that, so it is false until the session has seen it.
    pub is_original: bool,
}

impl Returned {
    /// Reads an archive that holds every file of the workspace.
    pub fn whole(archive: File) -> Result<Self> {
        Self::read(archive, HashSet::new(), LeftOut::default())
    }

    pub fn is_empty(&self) -> bool {
        self.unchanged.is_empty() && self.files.entries.is_empty()
    }

    pub fn has(&self, path: &str) -> bool {
        self.unchanged.contains(path) || self.files.entries.contains_key(path)
    }

    fn read(archive: File, unchanged: HashSet<String>, mut left_out: LeftOut) -> Result<Self> {
        let files = index_archive(archive, &mut left_out).context("read what the sandbox sent")?;
        Ok(Self { files, unchanged, left_out, is_original: false })
    }
}

/// Where the content of each listed file will come from.
#[derive(Default)]
pub struct FetchPlan<'a> {
    unchanged: HashSet<String>,
    from_checkpoint: Vec<Copied<'a>>,
    from_sandbox: BTreeMap<String, Option<Stamp>>,
    bytes_from_sandbox: u64,
    left_out: LeftOut,
}

/// A file that has not changed since a checkpoint was made of it.
struct Copied<'a> {
    path: String,
    state: &'a FileState,
    checkpoint: &'a ChangeSet,
}

impl<'a> FetchPlan<'a> {
    pub fn new(
        listing: Listing,
        base: &Snapshot,
        known: &KnownFiles,
        checkpoint: Option<&'a ChangeSet>,
    ) -> Result<Self> {
        let mut plan = Self { left_out: listing.left_out, ..Self::default() };
        for (path, file) in listing.files {
            let still_holds = |state| known.holds(&path, &file, state);
            if base.state(&path).is_some_and(still_holds) {
                plan.unchanged.insert(path);
            } else if let Some(checkpoint) = checkpoint
                && let Some(state) = checkpoint.state_after(&path)
                && still_holds(state)
            {
                plan.from_checkpoint.push(Copied { path, state, checkpoint });
            } else {
                plan.bytes_from_sandbox = plan.bytes_from_sandbox.saturating_add(file.size);
                plan.from_sandbox.insert(path, file.stamp);
            }
        }
        let fits = plan.bytes_from_sandbox <= MAX_CONTENT_BYTES;
        ensure!(fits, "the changed files hold more than {} GiB that is not ignored", MAX_CONTENT_BYTES >> 30);
        Ok(plan)
    }

    /// The files to fetch, as input for `tar --null -T -`.
    pub fn names(&self) -> Vec<u8> {
        paths::as_arguments(self.from_sandbox.keys())
    }

    pub fn bytes(&self) -> u64 {
        self.bytes_from_sandbox
    }

    /// Takes the archive of `names`, and adds what its files hold to `known`.
    pub fn complete(self, archive: File, known: &mut KnownFiles) -> Result<Returned> {
        let mut returned = Returned::read(archive, self.unchanged, self.left_out)?;
        for (path, stamp) in self.from_sandbox {
            match (returned.files.state(&path), stamp) {
                (Some(state), Some(stamp)) => known.learn(&path, &stamp, state),
                (Some(_), None) => {}
                // A job that rewrites a file may take it away for a moment, so this is no deletion.
                (None, _) => {
                    returned.left_out.add(Reason::Vanished, &path);
                    returned.unchanged.insert(path);
                }
            }
        }
        for Copied { path, state, checkpoint } in self.from_checkpoint {
            returned.files.insert(&path, state.clone(), checkpoint.open_content(state)?)?;
        }
        Ok(returned)
    }
}

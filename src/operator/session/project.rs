//! Packs the user's folder into a baseline, and turns what comes back from the sandbox into a change set.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use tokio::task::block_in_place;

use super::events::{Activity, ActivityGuard, Observer, SessionEvent};
use super::state::Offers;
use super::store::LockedSession;
use crate::operator::changes::{self, ChangeSet, LeftOut, Snapshot, Store};
use crate::operator::folders;

/// What came back from a sandbox.
pub struct CollectedChanges {
    /// `None` when nothing has changed.
    pub set: Option<ChangeSet>,
    pub left_out: LeftOut,
}

pub struct PackedFolder {
    pub snapshot: Snapshot,
    pub left_out: LeftOut,
}

/// Packs a folder, and refuses one of more than `max_bytes`.
pub fn pack(
    folder: &Path,
    max_bytes: u64,
    stored: Option<&dyn LockedSession>,
    observer: &dyn Observer,
) -> Result<PackedFolder> {
    // An apply that was killed may have left the folder half changed.
    changes::recover_all(&folders::state("applying")?)?;
    let _reading = ActivityGuard::begin(observer, Activity::ReadingFolder(folder));
    let archive = match stored {
        Some(stored) => stored.new_baseline_archive()?,
        None => temporary_archive()?,
    };
    let (snapshot, left_out) = block_in_place(|| Snapshot::of_folder(folder, archive, max_bytes))?;
    observer.observe(SessionEvent::LeftOut(&left_out));
    Ok(PackedFolder { snapshot, left_out })
}

/// Moves the baseline over the changes that the user has accepted, by `bh changes apply` or by hand.
pub fn advance_baseline(baseline: &mut Snapshot, folder: &Path, offers: &mut Offers, sets: &Store) -> Result<()> {
    let mut still_pending = Vec::new();
    for id in &offers.pending_sets {
        // A set that was dropped or altered is forgotten. The versions below still cover what it offered.
        let Ok(set) = sets.load(id) else { continue };
        if set.about.applied.is_some() {
            set.advance(baseline)?;
        } else {
            still_pending.push(set.id);
        }
    }
    offers.pending_sets = still_pending;
    for (path, versions) in &offers.versions {
        baseline.accept(folder, path, versions)?;
    }
    Ok(())
}

/// Stores the differences between the baseline and the archive that the sandbox returned.
pub fn record_changes(baseline: &Snapshot, returned: File, folder: &Path, sets: &Store) -> Result<CollectedChanges> {
    block_in_place(|| {
        let mut left_out = LeftOut::default();
        let returned = Snapshot::of_archive(returned, &mut left_out).context("read what the sandbox sent")?;
        let set = sets.record(folder, baseline, &returned, &mut left_out)?;
        Ok(CollectedChanges { set, left_out })
    })
}

/// The file lies beside the change sets and not in /tmp, which may be held in memory.
pub fn temporary_archive() -> Result<File> {
    Ok(tempfile::tempfile_in(folders::state("changes")?)?)
}

//! Packs the user's folder into a baseline, and moves the baseline over the changes that the user accepts.

use std::path::Path;

use anyhow::Result;
use tokio::task::block_in_place;

use super::events::{Activity, ActivityGuard, Observer, SessionEvent};
use super::state::Offers;
use super::store::LockedSession;
use crate::operator::changes::{ChangeSetStore, LeftOut, Snapshot, pack_folder};

pub struct PackedFolder {
    pub snapshot: Snapshot,
    pub left_out: LeftOut,
}

/// Packs a folder, and refuses one of more than `max_bytes`.
pub fn pack(
    folder: &Path,
    max_bytes: u64,
    stored: &dyn LockedSession,
    sets: &ChangeSetStore,
    observer: &dyn Observer,
) -> Result<PackedFolder> {
    // An apply that was killed may have left the folder half changed.
    sets.recover_interrupted_applies()?;
    let _reading = ActivityGuard::begin(observer, Activity::ReadingFolder(folder));
    let archive = stored.new_baseline_archive()?;
    let (snapshot, left_out) = block_in_place(|| pack_folder(folder, archive, max_bytes))?;
    observer.observe(SessionEvent::LeftOut(&left_out));
    Ok(PackedFolder { snapshot, left_out })
}

/// Moves the baseline over the changes that the user has accepted, by `bh changes apply` or by hand.
///
/// Returns whether there were any.
pub fn advance(baseline: &mut Snapshot, folder: &Path, offers: &mut Offers, sets: &ChangeSetStore) -> Result<bool> {
    let mut has_moved = false;
    let mut still_pending = Vec::new();
    for id in &offers.pending_sets {
        // A set that was dropped or altered is forgotten. The versions below still cover what it offered.
        let Ok(set) = sets.load(id) else { continue };
        if set.is_applied() {
            set.advance(baseline)?;
            has_moved = true;
        } else {
            still_pending.push(set.id);
        }
    }
    offers.pending_sets = still_pending;
    for (path, versions) in &offers.versions {
        has_moved |= baseline.accept(folder, path, versions)?;
    }
    Ok(has_moved)
}

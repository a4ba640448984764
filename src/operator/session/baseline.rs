//! Packs the user's folder into a baseline, and moves the baseline over the changes that the user accepts.

use std::io::{self, Seek};
use std::path::Path;

use anyhow::Result;
use tokio::task::block_in_place;

use super::events::{Activity, ActivityGuard, Observer, SessionEvent};
use super::state::Offers;
use super::store::LockedSession;
use crate::operator::changes::{ChangeSetStore, FileState, PackedFolder, Sendable, Snapshot, pack_folder};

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
    let packed = block_in_place(|| pack_folder(folder, archive, max_bytes))?;
    report_packing(&packed, observer);
    Ok(packed)
}

pub fn report_packing(packed: &PackedFolder, observer: &dyn Observer) {
    for failure in &packed.git_failures {
        observer.observe(SessionEvent::GitNotAsked(failure));
    }
    observer.observe(SessionEvent::LeftOut(&packed.left_out));
}

/// Copies a folder that another machine has packed to where the session keeps its baseline.
pub fn adopt(mut packed: Snapshot, stored: &dyn LockedSession) -> Result<Snapshot> {
    let mut archive = stored.new_baseline_archive()?;
    packed.archive.rewind()?;
    block_in_place(|| io::copy(&mut packed.archive, &mut archive))?;
    Ok(Snapshot { archive, entries: packed.entries })
}

/// Moves the baseline over the changes that the user has accepted, by `bh changes apply` or by hand.
///
/// Returns whether there were any.
pub fn advance(baseline: &mut Snapshot, folder: &Path, offers: &mut Offers, sets: &ChangeSetStore) -> Result<bool> {
    let mut has_moved = false;
    let mut sendable = Sendable::of(folder);
    for id in offers.pending_sets.clone() {
        // A set that was dropped or altered is forgotten. The versions below still cover what it offered.
        // So is one from another machine, since what was applied there is not in this folder.
        if let Ok(set) = sets.load(&id)
            && !set.metadata.imported
        {
            if !set.is_applied() {
                continue;
            }
            set.advance(baseline)?;
            has_moved = true;
            for change in set.decided_changes() {
                offers.settle(&change.path, change.after.as_ref());
            }
            // The agent has gone on from a rejected change, which thus cannot be undone. Its next set must still fit.
            for path in set.metadata.untaken.rejected.iter().filter(|path| offers.versions.contains_key(*path)) {
                // A baseline from a team's store can name a file that must never be sent.
                if !sendable.includes(path)? {
                    continue;
                }
                let local = FileState::on_disk(&folder.join(path)).ok().flatten();
                baseline.accept(folder, path, &[local])?;
            }
        }
        offers.pending_sets.retain(|pending| *pending != id);
    }
    for (path, versions) in offers.versions.clone() {
        if baseline.accept(folder, &path, &versions)? {
            has_moved = true;
            offers.settle(&path, baseline.state(&path));
        }
    }
    Ok(has_moved)
}

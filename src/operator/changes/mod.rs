//! Files go into a sandbox as a snapshot, and come out only as a change set that a person can read and approve.
//!
//! `pack_folder` makes the snapshot. `ChangeSetStore::collect` compares it with the archive that the sandbox sends
//! back, and stores the differences. `review_changes` shows them, and `apply_change_set` writes them to the folder.

mod apply;
mod archive;
mod compare;
mod diff;
mod exclusions;
mod file_state;
mod hunks;
mod id;
mod journal;
mod left_out;
mod pack;
mod patch;
mod paths;
mod plan;
mod repository;
mod review;
mod secrets;
mod set;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;

pub use diff::write_diff;
pub use file_state::FileState;
pub use id::ChangeSetId;
pub use left_out::LeftOut;
pub use pack::pack_folder;
pub use patch::write_patch;
pub use review::{Review, apply_change_set, review_changes};
pub use set::{Change, ChangeSet, ChangeSetReport};
pub use snapshot::{MARKER, MAX_ARCHIVE_BYTES, Snapshot};
pub use store::{ChangeSetStore, CollectedChanges};

//! Files go into a sandbox as a snapshot, and come out only as a change set that a person can read and approve.
//!
//! `pack_folder` makes the snapshot. A `Lister` and a `FetchPlan` choose the files that the sandbox must send back.
//! `ChangeSetStore::collect` compares those with the snapshot, and stores the differences. `review_changes` shows them,
//! and `apply_change_set` writes them to the folder.

mod apply;
mod archive;
mod compare;
mod diff;
mod exclusions;
mod file_state;
mod hunks;
mod id;
mod journal;
mod known;
mod left_out;
mod listing;
mod pack;
mod patch;
mod paths;
mod plan;
mod repository;
mod returned;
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
pub use known::KnownFiles;
pub use left_out::LeftOut;
pub use listing::{Lister, Listing, RECORD_FORMAT};
pub use pack::pack_folder;
pub use patch::write_patch;
pub use returned::{FetchPlan, Returned};
pub use review::{Review, apply_change_set, review_changes};
pub use set::{Change, ChangeSet, ChangeSetReport};
pub use snapshot::{MARKER, MAX_ARCHIVE_BYTES, Snapshot};
pub use store::{ChangeSetStore, CollectedChanges};

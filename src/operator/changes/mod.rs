//! Files go into a sandbox as a snapshot, and come out only as a change set that a person can read and approve.
//!
//! `pack_folder` makes the snapshot. A `Lister` and a `FetchPlan` choose the files that the sandbox must send back.
//! `ChangeSetStore::collect` compares those with the snapshot, and stores the differences. `review_changes` shows them,
//! and `apply_change_set` writes them to a folder or a branch. `LocalEdits` go the other way, between two turns.

mod accept;
mod apply;
mod archive;
mod branch;
mod compare;
mod diff;
mod exclusions;
mod file_state;
mod git;
mod git_rules;
mod history;
mod hunks;
mod id;
mod ignore_checker;
mod interactive;
mod journal;
mod known;
mod left_out;
mod listing;
mod local_edits;
mod local_folder;
mod pack;
mod patch;
mod paths;
mod plan;
mod project_folder;
mod record;
mod repository;
mod returned;
mod review;
mod rule_files;
mod secrets;
mod selection;
mod sendable;
mod set;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;
mod transfer;

pub use accept::{ApplyOptions, Destination, apply_change_set};
pub use archive::index_archive;
pub use diff::write_diff;
pub use file_state::FileState;
pub use git::Git;
pub use history::GitHistory;
pub use id::ChangeSetId;
pub use known::KnownFiles;
pub use left_out::LeftOut;
pub use listing::{Lister, Listing};
pub use local_edits::{LocalEdits, Update};
pub use pack::{PackedFolder, pack_folder, pack_input};
pub use patch::write_patch;
pub use paths::name_first_few;
pub use project_folder::ProjectFolder;
pub use record::RECORD_FORMAT;
pub use returned::{FetchPlan, Returned};
pub use review::{Review, review_changes};
pub use sendable::Sendable;
#[cfg(test)]
pub use set::Untaken;
pub use set::{Change, ChangeSet, ChangeSetMetadata, ChangeSetReport, MANIFEST_FILE, METADATA_FILE};
pub use snapshot::{MAX_ARCHIVE_BYTES, OLD_MARKER, Snapshot};
pub use store::{ChangeSetStore, CollectedChanges};
pub use transfer::{MAX_DOCUMENT_BYTES, complete, export, export_whole, import};

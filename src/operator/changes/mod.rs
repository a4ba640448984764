//! Files go into a sandbox as a snapshot, and come out only as a change set that a person can read and approve.

pub mod apply;
pub mod diff;
mod exclusions;
mod journal;
mod paths;
mod set;
mod snapshot;
#[cfg(test)]
mod tests;

pub use exclusions::LeftOut;
pub use journal::recover_all;
pub use set::{Change, ChangeSet, Store};
pub use snapshot::{MARKER, MAX_ARCHIVE_BYTES, Snapshot, Version};

//! Where sessions, change sets and audit logs are kept: in a folder of this machine, or in a team's bucket.
//!
//! With a bucket, the rest of `bh` still works on a folder, the **working copy**, in the same formats. This module
//! fetches into that folder before a command reads, and sends from it while the command writes. A bucket that is down
//! or slow thus holds up no work, and what it has missed is sent by a later command.

mod bucket;
mod change_sets;
mod copy;
mod identity;
mod ledger;
mod logs;
mod opened;
mod outbox;
mod record_folder;
mod s3;
mod sessions;
mod shared;
#[cfg(test)]
pub mod tests;

pub use bucket::{Bucket, READS_AT_ONCE, Swap, Unavailable, Version, unless_damaged};
pub use copy::copy_into;
pub use logs::{HISTORIES, MAX_LOG_BYTES, OUTPUT};
pub use opened::{RECORDS, Store};
pub use record_folder::RecordFolder;
pub use sessions::InUse;

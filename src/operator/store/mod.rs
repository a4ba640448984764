//! Where sessions, change sets and audit logs are kept: in a folder of this machine, or in a team's bucket.
//!
//! With a bucket, the rest of `bh` still works on a folder, the **working copy**, in the same formats. This module
//! fetches into that folder before a command reads, and sends from it while the command writes. A bucket that is down
//! or slow thus holds up no work, and what it has missed is sent by a later command.

mod bucket;
mod change_sets;
mod copy;
mod documents;
mod identity;
mod ledger;
mod logs;
mod opened;
mod outbox;
mod precedence;
mod s3;
mod sessions;
mod shared;
#[cfg(test)]
pub mod tests;

pub use bucket::{Bucket, READS_AT_ONCE, Swap, Unavailable, Version, unless_damaged};
pub use copy::copy_into;
pub use documents::Documents;
pub use logs::{HISTORIES, MAX_LOG_BYTES, OUTPUT};
pub use opened::{RECORDS, Store};
pub use precedence::{Precedence, RecoveryOutcome};
pub use sessions::InUse;

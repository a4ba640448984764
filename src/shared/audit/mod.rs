//! The record of every tool call: versioned JSON lines, with one hash chain for each session.

mod chain;
mod pieces;
mod record;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use chain::{AuditLine, ChainHead, ChainVerifier, LINE_START};
pub use pieces::{InputJoiner, split};
pub use record::{Approval, AuditRecord, Decision, REFUSED_RULE, RUN_TOOL, RecordKind, UNPOLICED_RULE};

/// Where the brain keeps its journal, which has a file of lines for each session.
pub const JOURNAL_FOLDER: &str = "/tmp/bh-audit";
/// How long the journal keeps a session that is idle. This is longer than any window that a policy can look back over.
pub const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

/// How long a line of a shared history is of use. A rule looks back for at most a day, and clocks differ.
pub const HISTORY_REACH: Duration = Duration::from_secs(25 * 3600);

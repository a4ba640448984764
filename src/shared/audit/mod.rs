//! The record of every tool call: versioned JSON lines, with one hash chain for each session.

mod chain;
mod record;
#[cfg(test)]
mod tests;

pub use chain::{AuditLine, ChainHead, ChainVerifier, LINE_START};
pub use record::{AuditRecord, Decision, RecordKind};

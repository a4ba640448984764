//! The audit records inside the brain.
//!
//! Claude Code swallows the stderr of `bh mcp`, so records go over a socket to the main process. That chains them,
//! prints them to the container's log, and keeps them as the session's history.

mod command;
mod files;
mod histories;
mod log;
#[cfg(test)]
pub mod memory;
mod sink;
#[cfg(test)]
mod tests;

pub use command::CommandRecorder;
pub use files::Journal;
pub use histories::{Histories, HistoryReader, SharedHistory};
pub use log::AuditLog;
pub use sink::{AuditSink, AuditWriter, SOCKET, SocketSink};

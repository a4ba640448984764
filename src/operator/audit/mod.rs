//! Reads audit logs on the operator's side: where they come from, how they are shown, and their replay.

mod brain;
mod describe;
mod files;
mod filter;
mod replay;
#[cfg(test)]
mod tests;

pub use brain::{BrainLog, Coverage};
pub use describe::{describe, subject};
pub use files::LogFiles;
pub use filter::Filter;
pub use replay::{Replay, ReplayedCall};

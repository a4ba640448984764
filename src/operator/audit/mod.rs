//! Reads audit logs on the operator's side: where they come from, how they are shown, and their replay.

mod describe;
mod filter;
mod replay;
mod source;
#[cfg(test)]
mod tests;

pub use describe::describe;
pub use filter::Filter;
pub use replay::{Replay, ReplayedCall};
pub use source::{LogFiles, read_brain_log};

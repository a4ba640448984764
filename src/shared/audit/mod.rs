//! The record of every tool call: versioned JSON lines, hash-chained per session.

mod chain;
mod record;

pub use chain::{Chains, Tip};
pub use record::{Decision, Kind, Record};

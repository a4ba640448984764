//! Proves a live install's boundaries. A check passes only on what it saw.
//!
//! Each check has two halves. Its probe gathers typed readings through the `fixtures`, and its `judge_*` functions
//! turn them into evidence without any I/O.

mod accepted;
mod check;
mod checks;
mod comparison;
mod environment;
mod evidence;
mod findings;
mod fixtures;
mod matrix;
mod mcp;
mod not_limited;
pub mod reports;
mod run;
mod runner;
mod selection;
#[cfg(test)]
mod testing;

pub use accepted::AcceptedRun;
pub use run::Run;
pub use runner::run_checks;
pub use selection::Selection;

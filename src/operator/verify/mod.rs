//! Proves a live install's boundaries. A check passes only on what it saw.

mod check;
mod checks;
mod limits;
mod mcp;
pub mod reports;
mod runner;
mod scene;

pub use check::{Outcome, Verdict};
pub use checks::catalogue;
pub use runner::{Run, Selection};

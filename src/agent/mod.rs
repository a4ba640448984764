//! The operator's side of a session with the brain.

mod hints;
mod remote;
mod transcript;
pub mod turn;

pub use remote::{Remote, facts};

//! The operator's side of one turn of the agent.

mod hints;
pub mod run;
mod transcript;

//! One adapter for each agent that can be the brain, and the running of an agent's process.

mod adapter;
mod claude;
mod process;
#[cfg(test)]
mod tests;
mod tool_check;

pub use adapter::Agent;
pub use claude::ClaudeCode;
pub use process::{TurnControls, run_turn};

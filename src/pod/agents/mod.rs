//! The agent that is built into the brain, and the running of an agent's process.

mod adapter;
mod claude;
mod process;
mod process_group;
#[cfg(test)]
mod tests;
mod tool_check;

pub use adapter::Agent;
pub use claude::{ClaudeCode, prompt_line, turn_arguments};
pub use process::run_turn;
pub use process_group::{PIPES_EXIST, ProcessGroup, TurnControls, read_stderr};

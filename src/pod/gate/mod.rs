//! A session's gate, which every tool call and every request from a sandbox passes.

mod decider;
mod pass;
mod summary;
#[cfg(test)]
mod tests;

pub use pass::{CallKind, Enforcement, Gate, MAX_LOG_BYTES};
pub use summary::{NoInput, PathInput, PolicyOutput, SandboxInput, Sizes, Summary};

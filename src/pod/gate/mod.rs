//! A session's gate, which every tool call and every request from a sandbox passes.

mod approval;
mod decider;
mod judge;
mod pass;
mod summary;
#[cfg(test)]
mod tests;
mod turns;

pub use approval::{Approvals, Content};
pub use judge::Enforcement;
pub use pass::{Gate, MAX_LOG_BYTES};
pub use summary::{NoInput, PathInput, PolicyOutput, SandboxInput, Sizes, Summary};
pub use turns::CallKind;

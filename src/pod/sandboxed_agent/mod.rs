//! Runs an agent of `bh.toml` in a sandbox of its own.
//!
//! The brain's main process claims that sandbox in `launch`, and starts `bh pod agent` for the turn. That process is
//! the `host`. It starts the agent's `program`, and serves its `endpoint` with the hands and the model.

mod claude;
mod codex;
mod conversation;
mod endpoint;
mod host;
mod invocation;
mod launch;
mod program;
mod transfer;
mod trial;

pub use host::host_turn;
pub use launch::SandboxedAgent;
pub use trial::trial;

//! `bh mcp`: the hands' tools, served to an agent over MCP.

mod context;
mod decider;
mod errors;
mod gate;
mod handlers;
mod server;
mod stdio;
mod summary;
#[cfg(test)]
mod tests;
mod toolbox;

pub use stdio::serve;

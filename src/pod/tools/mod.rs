//! `bh mcp`: the hands' tools, served to an agent over MCP.

mod context;
mod errors;
mod handlers;
mod server;
mod stdio;
#[cfg(test)]
mod tests;
mod toolbox;

pub use stdio::serve;

//! `bh mcp`: the hands' tools, served to an agent over MCP.

pub mod files;
mod gate;
mod http;
mod server;
mod toolbox;

pub use server::serve;

//! The operator's own MCP servers. `bh mcp` is their client, and offers the listed tools as if they were its own.

mod connection;
mod definition;
mod http;
mod policy_view;
mod sandboxed;
mod tools;

pub use tools::ServerTools;

//! The hands' tools, served to an agent over MCP: on stdio by `bh mcp`, and over HTTP to an agent in a sandbox.

mod call_feed;
mod context;
mod errors;
mod handlers;
mod http;
mod server;
mod stdio;
#[cfg(test)]
mod tests;
mod toolbox;

pub use context::ToolContext;
pub use http::HttpTools;
pub use stdio::serve;
pub use toolbox::Toolbox;

//! Tests of whole MCP sessions against a fake cluster.

mod client;
mod commands;
mod editing;
mod files;
mod http;
mod sandboxes;
mod servers;

//! The commands. Each has a module that parses its arguments, calls the domain code and renders the result.

mod approvals;
mod arguments;
mod audit;
mod changes;
mod cleanup;
mod cli;
mod context;
mod dispatch;
mod doctor;
mod drive;
mod environment;
mod execution;
mod generate;
mod image;
mod init;
mod installs;
mod logs;
mod mcp;
mod policy;
mod prepare;
mod prompt;
mod prune;
mod recover;
mod render;
mod run;
mod runs;
mod scope;
mod session_output;
mod sessions;
mod setting_flags;
mod setup;
mod status;
mod store;
mod talk;
mod verify;

pub use dispatch::main;

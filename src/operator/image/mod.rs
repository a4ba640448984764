//! The brain image: what goes into it, and how it reaches a registry.

mod archive;
mod assemble;
mod build;
mod builder;
mod claude;
mod codex;
mod compile;
mod context;
mod daemon;
mod diagnosis;
mod discovery;
mod docker_config;
mod download;
mod elf;
mod embedded;
mod executable;
mod login;
mod method;
mod npm;
mod npmrc;
mod recipe;
mod reference;
pub mod registry;
#[cfg(test)]
mod testing;

pub use builder::Builder;
pub use claude::VERSION as CLAUDE_VERSION;
pub use login::Login;
pub use recipe::Recipe;
pub use reference::Reference;

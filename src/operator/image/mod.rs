//! The brain image: what goes into it, and how it reaches a registry.

mod build;
mod claude;
mod credentials;
mod daemon;
mod recipe;
mod reference;
pub mod registry;

pub use claude::VERSION as CLAUDE_VERSION;
pub use credentials::Login;
pub use daemon::Daemon;
pub use recipe::Recipe;
pub use reference::Reference;

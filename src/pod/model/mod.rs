//! The model proxy, which takes the model calls of an agent in a sandbox to its provider.
//!
//! `request` decides whether a call may go, `provider` and `login` address it and add the credential, and `answer`
//! passes the reply on while `usage` reads its tokens. Everything that arrives here may be hostile.

mod answer;
mod events;
mod ledger;
mod login;
mod offered_tools;
mod placeholder;
mod provider;
mod proxy;
mod refusal;
mod request;
#[cfg(test)]
mod tests;
mod usage;
pub mod variables;

pub use ledger::{Ledger, Limits};
pub use offered_tools::ToolLock;
pub use placeholder::try_placeholder;
pub use provider::{InstallModel, Provider};
pub use proxy::{ModelProxy, Terms};

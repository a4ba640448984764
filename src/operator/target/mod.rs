//! What a command acts on: the account, the cluster, and the way to the brain.

mod account;
pub mod brain_pod;
pub mod caller;
pub mod cluster;
pub mod connect;
pub mod connection;
pub mod exec;
pub mod input;
mod kubeconfig;
mod locate;
pub mod pods;
pub mod rules;

pub use account::{Account, install_id, tags};
pub use locate::Target;

//! What a command acts on: the account, the cluster, and the way to the brain.

pub mod brain_pod;
pub mod cluster;
pub mod connect;
pub mod connection;
pub mod exec;
mod locate;
pub mod pods;

pub use locate::{Account, Target, install_id, tags};

//! A thin layer over kube's typed `Api`.
//!
//! It adds what `bh` needs of every call: a deadline, a rule for retries, and reads with three outcomes. `Ok(Some(_))`
//! is present, `Ok(None)` is absent, and an error is undetermined.

mod client;
mod eks_resources;
mod error;
#[cfg(test)]
pub mod mock;
mod object;
mod objects;
mod resources;
#[cfg(test)]
mod tests;
pub mod transport;
mod watch;

pub use client::{Effect, Kube};
pub use eks_resources::{ApplicationNetworkPolicy, NodeClass};
pub use error::{CallError, KubeError};
pub use object::{HasConditions, Object, is_true};
pub use objects::{FIELD_MANAGER, Objects, Select};
pub use resources::*;

//! Kubernetes, as JSON objects behind a client whose every call has a deadline.

mod client;
#[cfg(feature = "operator")]
pub mod connect;
#[cfg(feature = "operator")]
pub mod exec;
pub mod kinds;
mod object;
#[cfg(feature = "operator")]
pub mod pods;
#[cfg(feature = "operator")]
pub mod probe;
mod transport;
mod watch;

pub use client::{ApiError, FIELD_MANAGER, Kube, Select};
pub use kinds::Kind;
pub use object::Object;

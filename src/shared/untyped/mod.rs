//! Kubernetes objects as JSON trees, for code that does not use `shared::kube` yet.

mod client;
pub mod kinds;
mod object;
mod watch;

pub use client::ApiError;
pub use kinds::Kind;
pub use object::Object;

//! The one way out: HTTP to origins that the operator named, with credentials that the agent never sees.
//!
//! `http_request` and the gateway both turn a request into a `Hop`, and have the `Broker` send it.

mod address;
mod agent_request;
mod broker;
mod connection;
mod credentials;
mod error;
mod hop;
mod redact;
mod reply;
#[cfg(test)]
mod tests;

pub use agent_request::AgentRequest;
pub use broker::{Broker, EgressConfig};
pub use connection::{Body, whole_body};
pub use credentials::Credentials;
pub use error::RequestError;
pub use hop::{Hop, PolicyInput};
pub use redact::{RESERVED_IN_URLS, Redactor};
pub use reply::{HttpReply, is_compressed};

//! HTTP on the agent's behalf, to destinations that the operator named, with credentials that the agent never sees.

mod address;
mod broker;
mod credentials;
mod error;
mod exchange;
mod hop;
mod redact;
#[cfg(test)]
mod tests;

pub use broker::{Broker, EgressConfig};
pub use error::{RequestError, SendError};
pub use exchange::HttpReply;
pub use hop::Hop;

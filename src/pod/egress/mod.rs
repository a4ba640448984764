//! HTTP on the agent's behalf, to destinations that the operator named, with credentials that the agent never sees.

mod address;
mod redact;
mod request;

use redact::Redactor;
pub use request::{Broker, Hop, Reply};

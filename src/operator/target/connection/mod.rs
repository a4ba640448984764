//! The operator's end of a link to the brain. It reconnects by itself, and renews its session's claims.

mod brain;
mod facts;
#[cfg(test)]
pub mod fake;
mod jobs;
mod lease;
mod reconnect;
#[cfg(test)]
mod tests;
mod transport;

pub use brain::{BrainConnection, NoAudit};
pub use facts::facts;
pub use jobs::{AuditReceiver, JobUpdate, Jobs};
pub use lease::ExpiryCause;

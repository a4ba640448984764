//! The gateway: an HTTP proxy for the programs in a sandbox, which runs in the brain at the end of a tunnel.
//!
//! `proxy` ends TLS and reads requests. `admission` and `push` apply `HANDS_EGRESS`, and `forward` takes a request
//! through the gate and out. Everything that arrives here may be hostile.

mod admission;
mod authority;
mod command;
mod denials;
mod forward;
mod proxy;
mod push;
mod refusal;
mod response;
#[cfg(test)]
mod tests;
mod tunnels;
mod variables;

pub use command::{CommandGateway, serve_for_command};
pub use tunnels::{Access, Gateway};

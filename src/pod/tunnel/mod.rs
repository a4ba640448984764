//! Carries the connections that a sandbox's programs make to its own loopback, over a stream that the brain has opened.
//!
//! `relay.rs` is the sandbox's end. It is a program of its own, which `build.rs` compiles and `launch` installs.

mod frame;
mod launch;
mod multiplexer;
#[cfg(test)]
pub mod tests;

pub use launch::{NO_RELAY, Relay, has_relay};
pub use multiplexer::{Connection, TunnelError};

//! A cluster for tests: a mock API server that keeps claims, and a sandboxd on a loopback port.

mod api_server;
mod cluster;
mod sandboxd;

pub use api_server::Controller;
pub use cluster::{FakeCluster, eventually, session};
pub use sandboxd::{Script, ScriptEnd};

//! Tests of a session's parts that do I/O.

mod lifecycle;
mod runner;
mod store;

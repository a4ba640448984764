//! Tests of a session's parts that do I/O.

mod control;
mod runner;
mod store;

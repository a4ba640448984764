//! Tests of a session's parts that do I/O.
//!
//! Those that run a sandbox's scripts on this machine need GNU's find and tar, and so Linux.

#[cfg(target_os = "linux")]
mod cluster;
#[cfg(target_os = "linux")]
mod collecting;
mod control;
#[cfg(target_os = "linux")]
mod delivering;
#[cfg(target_os = "linux")]
mod editing;
#[cfg(target_os = "linux")]
mod faults;
#[cfg(target_os = "linux")]
mod project;
mod runner;
mod store;

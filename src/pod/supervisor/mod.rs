//! The brain's main process: it accepts links from operators and runs their jobs.

mod brain;
mod client;
mod jobs;
mod link;
mod process;
mod runner;
mod server;
#[cfg(test)]
mod tests;
mod transcripts;
mod watchdog;
mod workload;

pub use client::{attach, list_jobs};
pub use process::serve;

/// Where the main process listens in the brain pod. The pod has no open port.
pub const SOCKET: &str = "/tmp/bh.sock";
/// Where the main process sends its list of jobs to whoever connects.
pub const JOBS_SOCKET: &str = "/tmp/bh-jobs.sock";

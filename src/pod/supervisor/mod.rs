//! The brain's main process: it accepts links from operators and runs their jobs.

mod attach;
mod jobs;
mod link;
mod process;
mod runner;
mod server;
#[cfg(test)]
mod tests;
mod watchdog;

pub use attach::attach;
pub use process::serve;

/// Where the main process listens in the brain pod. The pod has no open port.
pub const SOCKET: &str = "/tmp/bh.sock";

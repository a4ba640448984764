//! The brain's main process: it accepts links from operators and runs their jobs.

mod jobs;
mod link;
mod server;

pub use server::{attach, serve};

//! What `bh` does inside the brain pod, apart from `bh mcp`. Nothing here imports AWS or Docker.

mod claude;
mod jobs;
pub mod readings;
mod server;
mod supervisor;

pub use server::{attach, serve};

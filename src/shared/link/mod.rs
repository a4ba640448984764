//! The conversation between the operator's `bh` and the one in the brain.

pub mod agent;
pub mod claude_stream;
mod frame;
pub mod greeting;
pub mod jobs;
pub mod protocol;
#[cfg(test)]
mod tests;
mod wire;

pub use wire::{CHUNK_BYTES, Chunk, Incoming, Link, Stream};

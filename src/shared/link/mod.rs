//! The conversation between the operator's `bh` and the one in the brain.

pub mod protocol;
mod wire;

pub use wire::{CHUNK, Chunk, Incoming, Link};

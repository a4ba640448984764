//! Tests of machines that share a bucket, which is held in memory.

mod audit;
mod change_sets;
mod copying;
mod sessions;
pub mod team;

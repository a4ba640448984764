//! What must be true before anything is created. `bh` checks these shared parts, and never changes them.

mod cluster;
mod controller;
mod eks;
mod flags;
mod report;
mod requirement;
mod sandboxd;

pub use eks::inference_profile;
pub use report::Preflight;

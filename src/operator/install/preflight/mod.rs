//! What must be true before anything is created. `setup` checks these shared parts, and never changes them.

mod cluster;
mod controller;
mod eks;
mod report;
mod requirement;
mod sandboxd;
mod storage;

pub use controller::{judge_controller, judge_crds, require_fit_controller};
pub use report::Preflight;

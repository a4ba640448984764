//! Pods as JSON trees, for code that does not use `target` yet.

pub mod exec;
pub mod pods;
pub mod probe;

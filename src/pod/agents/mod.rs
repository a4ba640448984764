//! One adapter for each agent that can be the brain.

pub mod claude;

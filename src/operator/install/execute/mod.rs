//! Runs a plan. Every write can be repeated, so the next run finishes one that was cut off anywhere.

mod aws;
mod context;
mod egress;
mod enforcement;
mod executor;
mod idle;
mod objects;
mod rollout;
mod rules;
mod runs;
mod schedule;
#[cfg(test)]
mod tests;
mod wait;

pub use executor::Executor;

//! Dogwood policies over tool calls, with the session's earlier calls as history.

mod approval;
mod call;
mod engine;
mod error;
mod history;
mod interest;
mod lint;
mod parse;
pub mod schema;
mod shape;
mod stack;
#[cfg(test)]
mod tests;

pub use call::{PolicyCall, PolicyOutcome};
pub use engine::{EVALUATION_ERROR, Engine, NO_RULE, Ruling};
pub use error::PolicyError;
pub use parse::{CANARY_CLAIM, CANARY_RULE, DEFAULT, MODEL_CALL, Policy, SANDBOX_REQUEST};

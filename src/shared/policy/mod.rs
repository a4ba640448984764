//! Dogwood policies over tool calls, with the session's earlier calls as history.

mod engine;
mod source;

pub use engine::{EVALUATION_ERROR, Engine, NO_RULE, Ruling};
pub use source::{CANARY_CLAIM, CANARY_RULE, DEFAULT, Policy};

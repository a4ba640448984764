//! The operator's side of approvals: finds the calls that wait for a person, announces them, and gives the answers.

mod announcer;
mod describe;
mod desk;
mod webhook;

pub use announcer::Announcer;
pub use describe::describe;
pub use desk::{Desk, Verdict};

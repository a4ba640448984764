//! `bh runs`: starts, follows and lists runs. It also has the command that a run's own pod runs.

mod attempt;
mod cancel;
mod command;
mod delivery;
mod follow;
mod list;
mod patience;
mod prune;
mod registry;
mod salvage;
mod settle;
mod show;
mod start;
mod work;

pub use command::Runs;
pub use registry::caller_of;
pub use start::Detachment;

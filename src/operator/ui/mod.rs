//! What `bh` says to its user, and how it ends.

mod event;
mod failure;
mod printer;
mod table;

pub use event::{Event, Requirement, Standing, TargetSummary};
pub use failure::{Exit, Failure};
pub use printer::{Format, Printer, Progress};
pub use table::table;

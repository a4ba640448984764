//! What `bh` says to its user, and how it ends.

mod event;
mod failure;
mod line_editor;
mod printer;
mod stdout;
mod table;
pub mod terminal;

pub use event::{Event, Requirement, Standing, TargetSummary};
pub use failure::{Exit, Failure};
pub use line_editor::LineEditor;
pub use printer::{CopiedEvent, Format, Printer, Progress};
pub use stdout::{StdoutError, async_stdout};
pub use table::table;

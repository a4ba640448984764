//! What `bh` says and how it ends.

mod failure;
#[cfg(feature = "operator")]
mod printer;
pub mod text;

pub use failure::{Exit, Failure};
#[cfg(feature = "operator")]
pub use printer::{Format, Printer, Step};

//! Work that outlasts one exchange with the brain: a folder in a sandbox, a conversation, and a named session that keeps both.

pub mod audit_log;
pub mod lifecycle;
mod live;
mod store;
mod workspace;

pub use live::{Harvest, Live, Wanted};
pub use store::{Record, Shelf};

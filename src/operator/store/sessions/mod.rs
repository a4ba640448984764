//! Keeps the sessions of the working copy and of the bucket alike, with one holder for each at a time.
//!
//! In the bucket a session is one small object, its **head**, and the large files that this names. The head holds the
//! session's state and its holder, and is only ever replaced on condition that it has not changed. So a session moves
//! from one whole version to the next, and a holder that has lost the session can no longer write to it.

mod files;
mod head;
mod hold;
mod keeper;
mod lease;
mod mirror;

pub use hold::Hold;
pub use keeper::{Keeper, KeeperHandle};
pub use mirror::{Detail, InUse, SessionMirror};

//! The hands' tools, as both sides know them.

pub mod limits;
pub mod schema;

//! Settings: from flags, the environment and `.env`.

pub mod destinations;
pub mod envfile;
pub mod keys;
pub mod rules;
pub mod sources;
mod typed;

pub use typed::*;

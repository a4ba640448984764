//! An install: observe it, judge it, plan, and walk the plan forwards or backwards.

mod apply;
pub mod desired;
mod drift;
mod enforcement;
pub mod observe;
pub mod permissions;
pub mod plan;
pub mod preflight;
pub mod publish;
mod remove;
mod resource;
mod settle;
pub mod strangers;
pub mod survey;
mod target;

pub use apply::Applier;
pub use remove::Remover;
pub use resource::{Reading, Resource};
pub use target::{Target, tags};

//! An install: observe it, judge it, plan, and walk the plan forwards or backwards.

mod apply;
pub mod desired;
pub mod drift;
pub mod egress;
mod enforcement;
pub mod managed_fields;
pub mod observe;
pub mod permissions;
pub mod plan;
pub mod preflight;
pub mod publish;
mod remove;
mod resource;
mod settle;
mod situation;
pub mod strangers;
pub mod survey;

pub use apply::Applier;
pub use remove::Remover;
pub use resource::Resource;
pub use situation::Situation;

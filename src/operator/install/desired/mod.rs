//! What an install should be: its manifests and its IAM documents.

mod egress;
mod hands;
mod hands_size;
mod iam;
mod install;
mod manifest;
mod nodes;
mod rules;
mod runner;
#[cfg(test)]
mod tests;

pub use egress::EgressFacts;
pub use iam::{invoke_policy, trust};
pub use install::{Desired, DesiredImage, Token, brain_rules};
pub use manifest::Manifest;
pub use nodes::NodeFacts;
pub use rules::{policy_text, role_rules};
pub use runner::{Runner, runner_rules};

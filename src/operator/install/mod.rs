//! An install: observe it, plan the changes, and execute that plan.
//!
//! `observe`, `discovery`, `admission` and `inventory` only read. `ownership`, `drift`, `finding` and `plan` are pure functions of
//! what was read and of what is `desired`. `execute` makes the writes that a plan names, and no others.

pub mod activity;
pub mod admission;
pub mod aws_permissions;
pub mod cilium;
pub mod consistency;
mod controller;
pub mod desired;
mod differences;
pub mod discovery;
mod drift;
pub mod execute;
pub mod finding;
#[cfg(test)]
mod fixtures;
pub mod fleet;
pub mod foreign;
mod go_flags;
pub mod inventory;
pub mod live_settings;
pub mod managed_fields;
pub mod observe;
pub mod operator_policy;
mod ownership;
pub mod permissions;
pub mod plan;
pub mod preflight;
pub mod prepare;
pub mod profiles;
pub mod publish;
mod record;
pub mod removal;
pub mod resource;
pub mod rules;
mod storage;
mod vpc_cni;

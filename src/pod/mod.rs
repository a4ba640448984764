//! The side of `bh` that runs in the brain pod. It reads no `.env`, and has no client for AWS or Docker.

mod agents;
mod cli;
mod egress;
mod gate;
mod gateway;
mod journal;
mod json_body;
mod log;
mod model;
mod pod_identity;
mod readings;
mod rules;
mod sandbox;
mod sandboxed_agent;
mod servers;
mod supervisor;
mod tools;
mod tunnel;

use std::process::ExitCode;

pub use cli::run;

use crate::shared::pod_cli::PodCommand;

/// The entry point of a build that has only this side.
#[cfg_attr(feature = "operator", expect(dead_code, reason = "the operator's side parses the command line"))]
pub fn main() -> ExitCode {
    run(<PodCommand as clap::Parser>::parse())
}

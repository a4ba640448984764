//! `bh` stands up, drives, proves and removes a brain-and-hands agent on Kubernetes.
//!
//! Imports point one way: commands, then verify, sessions, install, agent, brain and hands, then the
//! parts that they share (aws, cluster, image, changes, link, policy, broker, audit), then config and report.
#![cfg_attr(not(feature = "operator"), allow(dead_code, unused_imports))]

#[cfg(feature = "operator")]
mod agent;
mod audit;
#[cfg(feature = "operator")]
mod aws;
mod brain;
mod broker;
#[cfg(feature = "operator")]
mod changes;
mod cluster;
#[cfg(feature = "operator")]
mod commands;
mod config;
mod hands;
#[cfg(feature = "operator")]
mod image;
mod in_pod;
#[cfg(feature = "operator")]
mod install;
mod link;
mod policy;
mod report;
#[cfg(feature = "operator")]
mod sessions;
mod signals;
#[cfg(feature = "operator")]
mod verify;

use std::process::ExitCode;

pub fn main() -> ExitCode {
    // kube and the AWS SDK would each pick a provider of their own.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    #[cfg(feature = "operator")]
    let exit = commands::main();
    #[cfg(not(feature = "operator"))]
    let exit = in_pod::main();
    ExitCode::from(exit.code())
}

/// Runs a command to its end. A read of stdin that is still blocked then is abandoned.
fn block_on<T>(mut runtime: tokio::runtime::Builder, command: impl Future<Output = T>) -> T {
    let runtime = runtime.enable_all().build().expect("the operating system can start a runtime");
    let outcome = runtime.block_on(Box::pin(command));
    runtime.shutdown_background();
    outcome
}

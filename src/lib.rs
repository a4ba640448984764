//! `bh` stands up, drives, proves and removes a brain-and-hands agent on Kubernetes.
//!
//! The crate holds two programs. `operator` runs on the user's machine, and `pod` runs in the brain pod. Both import
//! `shared`, and neither imports the other. Without the `operator` feature, only the pod's side is built.

#[cfg(feature = "operator")]
mod operator;
mod pod;
#[cfg_attr(
    not(feature = "operator"),
    expect(dead_code, unused_imports, reason = "some of it serves only the operator")
)]
mod shared;

use std::process::ExitCode;

pub fn main() -> ExitCode {
    // kube and the AWS SDK would each pick a provider of their own.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    cfg_select! {
        feature = "operator" => operator::main(pod::run),
        _ => pod::main(),
    }
}

//! Fills a sandbox's `/input`, through the one container of its pod that can write there.
//!
//! The way is the cluster's own `exec`, so nothing that a command can reach in its pod accepts a write.

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Pod;
use tokio::io::AsyncRead;

use super::exec::Container;
use crate::operator::ui::Failure;
use crate::shared::kube::{Kube, Object};
use crate::shared::names::{INPUT, INPUT_FOLDER};

pub fn require_input_folder(pod: &Pod) -> Result<()> {
    let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    if !containers.any(|container| container.name == INPUT) {
        let failure = Failure::failed(format!("pod {} was made without {INPUT_FOLDER}", pod.name()));
        bail!(failure.hint("run `bh setup`, and then start a new session"));
    }
    Ok(())
}

/// Replaces what `/input` holds with a tar archive of `bytes`.
pub async fn replace(
    kube: &Kube,
    pod: &Pod,
    archive: impl AsyncRead + Unpin,
    bytes: u64,
    limit: Duration,
) -> Result<()> {
    require_input_folder(pod)?;
    let script = format!("cd {INPUT_FOLDER} && find . -mindepth 1 -delete && head -c {bytes} | tar -xpf -");
    Ok(Container::new(kube, pod, INPUT).feed(&["/bin/sh", "-c", &script], archive, limit).await?)
}

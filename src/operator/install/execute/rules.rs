//! Waits until the running brain applies the desired rules.

use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::context::RunContext;
use crate::operator::target::brain_pod;
use crate::operator::target::rules::LiveRules;
use crate::operator::ui::Failure;
use crate::shared::digest::{abbreviated, sha256};
use crate::shared::names;

const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_secs(1);

pub async fn in_force(context: &RunContext<'_>) -> Result<()> {
    let kube = context.target.kube()?;
    let namespace = context.target.namespace();
    let wanted = context.desired().rules();
    let limit = context.settings.wait_timeout;
    let deadline = Instant::now() + limit;
    let progress = context.printer.spinner("waiting for the brain to apply its rules");
    loop {
        let brain = brain_pod::find(kube, namespace).await?;
        let live = LiveRules::read(kube, &brain).await?;
        let Some(shortfall) = live.shortfall(&wanted) else {
            progress.done(format!("the brain applies the policy {}", abbreviated(&sha256(&wanted.policy))));
            return Ok(());
        };
        if live.are_fixed {
            let message = format!("{shortfall}, and its image is too old to take new rules as it runs");
            bail!(Failure::failed(message).hint("run this command again, which then replaces the brain"));
        }
        if Instant::now() >= deadline {
            let message = format!("after {} s, {shortfall}", limit.as_secs());
            bail!(Failure::failed(message).hint("bh status, then bh setup"));
        }
        progress.detail(&shortfall);
        // By itself the kubelet takes a minute or more to update a mounted Secret. A change to the pod makes it look.
        let touch = json!({"metadata": {"annotations": {names::REFRESH_ANNOTATION: Timestamp::now()}}});
        kube.namespaced::<Pod>(namespace).merge(&brain.metadata, touch).await?;
        sleep(PAUSE_BETWEEN_LOOKS).await;
    }
}

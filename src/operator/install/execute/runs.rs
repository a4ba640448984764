//! The operations that concern an install's runs.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;

use super::context::RunContext;
use crate::operator::runs::RunId;
use crate::operator::target::exec::{Container, ExecError};
use crate::operator::target::{brain_pod, pods};
use crate::operator::ui::Failure;
use crate::shared::kube::{Object, SandboxClaim, Select};
use crate::shared::names;
use crate::shared::text::join;

pub async fn probe_image(context: &RunContext<'_>) -> Result<()> {
    let kube = context.target.kube()?;
    let brain = brain_pod::find(kube, context.target.namespace()).await?;
    match Container::new(kube, &brain, names::BRAIN).output(&["bh", "runs", "work", "--help"], kube.timeout()).await {
        Ok(_) => Ok(()),
        Err(ExecError::Failed { .. }) => {
            let failure = Failure::usage("the bh in the brain's image cannot carry out runs");
            bail!(failure.hint("give BRAIN_BINARY this release for Linux, or make BRAIN_IMAGE with DETACHED_RUNS=on"))
        }
        Err(error) => Err(error).context("ask the brain whether its bh can carry out runs"),
    }
}

/// Fails if a run has left a sandbox, which it does only while the store lacks its work.
pub async fn stop(context: &RunContext<'_>) -> Result<()> {
    let jobs = context.target.kube()?.namespaced::<Job>(context.target.namespace());
    let listed = jobs.list(Select::Labels(names::RUN_SELECTOR)).await?;
    let ours = listed.iter().filter(|job| context.owner.labelled(*job).is_ours());
    try_join_all(ours.map(|job| jobs.delete(&job.metadata))).await?;
    wait_for_pods_to_end(context).await?;
    require_no_sandbox_of_a_run(context).await
}

async fn wait_for_pods_to_end(context: &RunContext<'_>) -> Result<()> {
    let _progress = context.printer.step("waiting for the runs to store their work");
    let pods = context.target.kube()?.namespaced::<Pod>(context.target.namespace());
    let limit = context.settings.wait_timeout;
    let mut remaining = String::new();
    let have_ended = |found: &[Pod]| {
        let live = found.iter().filter(|pod| context.owner.labelled(*pod).is_ours() && !pods::has_ended(pod));
        remaining = join(live.map(Object::name));
        remaining.is_empty().then_some(())
    };
    if pods.wait(Select::Labels(names::RUN_SELECTOR), limit, have_ended).await?.is_none() {
        let message = format!("after {} s, the pods of these runs remain: {remaining}", limit.as_secs());
        bail!(Failure::failed(message).hint("see what holds them, then run `bh cleanup` again"));
    }
    Ok(())
}

async fn require_no_sandbox_of_a_run(context: &RunContext<'_>) -> Result<()> {
    let namespace = context.target.namespace();
    let api = context.target.kube()?.namespaced::<SandboxClaim>(namespace);
    let claims = api.list(Select::Labels(names::SESSION_LABEL)).await?;
    let live = claims.iter().filter(|claim| context.owner.claim(claim).is_ours() && !claim.is_terminating());
    let runs: BTreeSet<RunId> = live.filter_map(RunId::of_claim).collect();
    if runs.is_empty() {
        return Ok(());
    }
    let message =
        format!("these runs were cut off, and their sandboxes may hold work: {}", itertools::join(runs, ", "));
    let give_up = format!("kubectl -n {namespace} delete sandboxclaims -l {}", names::session_selector("ID"));
    let hint = format!("`bh runs cancel ID` saves a run's work, and `{give_up}` gives it up; then run this again");
    bail!(Failure::failed(message).hint(hint))
}

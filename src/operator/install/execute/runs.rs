//! The operations that concern an install's runs.

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;

use super::context::RunContext;
use crate::operator::runs::RunJob;
use crate::operator::target::exec::{Container, ExecError};
use crate::operator::target::{brain_pod, pods};
use crate::operator::ui::Failure;
use crate::shared::claims;
use crate::shared::kube::{Object, Select};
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

pub async fn stop(context: &RunContext<'_>) -> Result<()> {
    let kube = context.target.kube()?;
    let namespace = context.target.namespace();
    let jobs = kube.namespaced::<Job>(namespace);
    let mut ours = jobs.list(Select::Labels(names::RUN_SELECTOR)).await?;
    ours.retain(|job| context.owner.labelled(job).is_ours());
    try_join_all(ours.iter().map(|job| jobs.delete(&job.metadata))).await?;
    wait_for_pods_to_end(context).await?;

    // A run releases its sandboxes only once the store has its work.
    let mut unsaved = Vec::new();
    for run in ours.into_iter().filter_map(RunJob::of).filter(|run| !run.is_finished()) {
        let claims = claims::of_session(kube, namespace, &run.id.session()).await?;
        if claims.iter().any(|claim| !claim.is_terminating()) {
            unsaved.push(run.id.to_string());
        }
    }
    if !unsaved.is_empty() {
        let message = format!("these runs were cut off, and their sandboxes may hold work: {}", join(unsaved));
        let hint = "`bh changes list --uncollected` and `bh changes recover CLAIM`; the next `bh cleanup` deletes them";
        bail!(Failure::failed(message).hint(hint));
    }
    Ok(())
}

async fn wait_for_pods_to_end(context: &RunContext<'_>) -> Result<()> {
    let kube = context.target.kube()?;
    let namespace = context.target.namespace();
    let _progress = context.printer.step("waiting for the runs to store their work");
    let limit = context.settings.wait_timeout;
    let mut remaining = String::new();
    let have_ended = |found: &[Pod]| {
        let live = found.iter().filter(|pod| context.owner.labelled(*pod).is_ours() && !pods::has_ended(pod));
        remaining = join(live.map(Object::name));
        remaining.is_empty().then_some(())
    };
    if kube.namespaced::<Pod>(namespace).wait(Select::Labels(names::RUN_SELECTOR), limit, have_ended).await?.is_none() {
        let message = format!("after {} s, the pods of these runs remain: {remaining}", limit.as_secs());
        bail!(Failure::failed(message).hint("see what holds them, then run `bh cleanup` again"));
    }
    Ok(())
}

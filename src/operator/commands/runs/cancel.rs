//! `bh runs cancel`.

use anyhow::{Result, bail};

use super::follow::{status_of, wait_for_end};
use super::registry::{Registry, caller_of};
use super::settle::{current_record, settle};
use super::show;
use crate::operator::runs::{RunId, RunJob, RunRecord};
use crate::operator::target::pods;
use crate::operator::turn::Ending;
use crate::operator::ui::Failure;

pub async fn run(registry: &Registry<'_>, id: &RunId) -> Result<()> {
    let printer = registry.printer;
    let mut record = current_record(registry, id).await?;
    if record.outcome.is_none() {
        let Some(job) = &record.job else {
            bail!(Failure::usage(format!("run {id} is attended")).hint("press Ctrl-C where it runs"));
        };
        if let Some(job) = registry.jobs()?.get(job).await? {
            stop(registry, &job, record).await?;
        }
        record = wait_for_end(registry, id, registry.target.settings.wait_timeout).await?;
    }
    match record.outcome {
        Some(Ending::Cancelled) => printer.done(format!("run {id} is cancelled")),
        _ => printer.warn(format!("run {id} had already ended: {}", status_of(&record))),
    }
    show::print(&record, printer);
    Ok(())
}

async fn stop(registry: &Registry<'_>, job: &RunJob, mut record: RunRecord) -> Result<()> {
    let jobs = registry.jobs()?;
    let caller = caller_of(registry.target).await?;
    jobs.ask_to_cancel(job, &caller).await?;

    // A pod that starts from here on sees the request before it does anything. One may also never start.
    let has_a_process = jobs.pods(job.name()).await?.iter().any(|pod| pods::phase(pod) == Some("Running"));
    record = registry.records.read(&record.id).await?.unwrap_or(record);
    if has_a_process || record.started.is_some() || record.outcome.is_some() {
        return Ok(());
    }
    settle(registry, &mut record, Ending::Cancelled, &format!("{caller} has cancelled it")).await?;
    registry.store.send_all().await?;
    Ok(jobs.api().delete(&job.job.metadata).await?)
}

//! `bh runs cancel`.

use std::time::Duration;

use anyhow::{Result, bail};

use super::follow::{status_of, wait_for_end};
use super::registry::{Registry, caller_of};
use super::settle::{current_record, settle_and_send};
use super::show;
use crate::operator::runs::{RunId, RunRecord};
use crate::operator::target::pods;
use crate::operator::turn::Ending;
use crate::operator::ui::Failure;
use crate::shared::claims;

/// A queued run that can read its Job ends well within this.
const QUEUED_PATIENCE: Duration = Duration::from_secs(10);

pub async fn run(registry: &Registry<'_>, id: &RunId) -> Result<()> {
    let printer = registry.printer;
    let mut record = current_record(registry, id).await?;
    if record.outcome.is_none() {
        let Some(job) = record.job.clone() else {
            bail!(Failure::usage(format!("run {id} is attended")).hint("press Ctrl-C where it runs"));
        };
        record = cancel(registry, &job, record).await?;
    } else if record.uncollected_claim.is_some() || has_left_a_sandbox(registry, &record).await? {
        record = settle_and_send(registry, record, Ending::Cancelled, "it was cancelled").await?;
    }
    match record.outcome {
        Some(Ending::Cancelled) => printer.done(format!("run {id} is cancelled")),
        _ => printer.warn(format!("run {id} had already ended: {}", status_of(&record))),
    }
    show::print(&record, printer);
    Ok(())
}

/// A detached run that has ended keeps a sandbox only if it could not collect its work, or not release that sandbox.
async fn has_left_a_sandbox(registry: &Registry<'_>, record: &RunRecord) -> Result<bool> {
    if record.job.is_none() {
        return Ok(false);
    }
    let target = registry.target;
    Ok(!claims::of_session(target.kube()?, target.namespace(), &record.id.session()).await?.is_empty())
}

async fn cancel(registry: &Registry<'_>, job_name: &str, record: RunRecord) -> Result<RunRecord> {
    let jobs = registry.jobs()?;
    let caller = caller_of(registry.target).await?;
    let job = jobs.get(job_name).await?;
    if let Some(job) = &job {
        jobs.ask_to_cancel(job, &caller).await?;
    }
    let has_process = jobs.pods(job_name).await?.iter().any(|pod| pods::phase(pod) == Some("Running"));
    if has_process && let Ok(ended) = wait_for_end(registry, &record.id, QUEUED_PATIENCE).await {
        return Ok(ended);
    }
    // That wait may have been cut off while it held the run's session.
    registry.store.catch_up().await;

    // A run that has started is left to store its work. One that has not may never get far enough to see the request.
    let record = registry.records.read(&record.id).await?.unwrap_or(record);
    if record.outcome.is_some() || (record.started.is_some() && (job.is_some() || has_process)) {
        return wait_for_end(registry, &record.id, registry.target.settings.wait_timeout).await;
    }
    let record = settle_and_send(registry, record, Ending::Cancelled, &format!("{caller} has cancelled it")).await?;
    if let Some(job) = job {
        jobs.api().delete(&job.job.metadata).await?;
    }
    Ok(record)
}

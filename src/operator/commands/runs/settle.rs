//! Finds the runs whose pod has died, and ends their records. The turn is never repeated.
//!
//! The Job's next pod does this. If the Job has none, the next command that reads the record does.

use anyhow::{Context, Result, bail};

use super::registry::Registry;
use super::salvage;
use crate::operator::runs::{Jobs, Recorder, RunId, RunJob, RunRecord};
use crate::operator::store::unless_damaged;
use crate::operator::target::pods;
use crate::operator::turn::Ending;
use crate::operator::ui::{Failure, Printer};

#[derive(Debug, thiserror::Error)]
#[error("its Job is not in this cluster; `bh runs cancel` ends its record")]
pub struct JobNotHere;

/// A record as it stands once its Job has been looked at.
pub struct Look {
    pub record: RunRecord,
    /// Why the record may be out of date.
    pub doubts: Vec<anyhow::Error>,
}

pub async fn look_at(registry: &Registry<'_>, id: &RunId) -> Result<Look> {
    let stored = registry.records.read(id).await?;
    if let Some(record) = stored.as_ref().filter(|record| !needs_a_look(record)) {
        return Ok(Look { record: record.clone(), doubts: Vec::new() });
    }
    let job_name = stored.as_ref().and_then(|record| record.job.clone());
    let mut records = Vec::from_iter(stored);
    let doubts = compare(registry, &mut records, job_name.as_deref(), |job| job.id == *id).await?;
    let Some(record) = records.pop() else {
        warn_of_doubts(&doubts, registry.printer);
        bail!(Failure::usage(format!("no run {id} is on record for this install")).hint("bh runs list"));
    };
    Ok(Look { record, doubts })
}

pub async fn current_record(registry: &Registry<'_>, id: &RunId) -> Result<RunRecord> {
    let Look { record, doubts } = look_at(registry, id).await?;
    warn_of_doubts(&doubts, registry.printer);
    Ok(record)
}

/// Adds the wanted runs that have only a Job so far, and settles those whose Job has ended without them.
pub async fn compare_with_jobs(
    registry: &Registry<'_>,
    records: &mut Vec<RunRecord>,
    is_wanted: impl Fn(&RunJob) -> bool,
) -> Result<()> {
    let doubts = compare(registry, records, None, is_wanted).await?;
    warn_of_doubts(&doubts, registry.printer);
    Ok(())
}

pub fn warn_of_doubts(doubts: &[anyhow::Error], printer: &Printer) {
    for doubt in doubts {
        printer.warn_of(doubt);
    }
}

/// Returns why any of the records may still be out of date. With `only_job`, no other Job is looked at.
async fn compare(
    registry: &Registry<'_>,
    records: &mut Vec<RunRecord>,
    only_job: Option<&str>,
    is_wanted: impl Fn(&RunJob) -> bool,
) -> Result<Vec<anyhow::Error>> {
    if !registry.store.is_shared() {
        return Ok(Vec::new());
    }
    let finding = async {
        let cluster = registry.jobs()?;
        let jobs = match only_job {
            Some(name) => Vec::from_iter(cluster.get(name).await?),
            None => cluster.list().await?,
        };
        anyhow::Ok((cluster, jobs))
    };
    let (cluster, jobs) = match finding.await {
        Ok(found) => found,
        Err(error) => {
            return Ok(vec![error.context("a run may have died, or not have started, without its record saying so")]);
        }
    };
    for job in jobs.iter().filter(|job| !job.is_complete() && is_wanted(job)) {
        // The Job of an install that uses another store is not this store's business.
        let is_ours = cluster.require_same_store(&job.job).is_ok();
        if is_ours && !records.iter().any(|record| record.id == job.id) {
            let stored =
                unless_damaged(registry.records.read(&job.id).await, |error| registry.printer.warn_of(&error))?;
            records.extend(stored.map(|stored| stored.unwrap_or_else(|| job.record())));
        }
    }
    let mut doubts = Vec::new();
    for record in records.iter_mut().filter(|record| needs_a_look(record)) {
        let job = jobs.iter().find(|job| job.id == record.id);
        if job.is_none_or(RunJob::is_finished)
            && let Err(error) = settle_unless_alive(registry, &cluster, record, job).await
        {
            doubts.push(error.context(format!("run {} may have ended", record.id)));
        }
    }
    Ok(doubts)
}

fn needs_a_look(record: &RunRecord) -> bool {
    record.job.is_some() && record.outcome.is_none()
}

async fn settle_unless_alive(
    registry: &Registry<'_>,
    jobs: &Jobs<'_>,
    record: &mut RunRecord,
    job: Option<&RunJob>,
) -> Result<()> {
    // The pod of a Job that has been deleted still has time to store its work.
    let of_job = jobs.pods(record.job.as_deref().unwrap_or_default()).await?;
    if !of_job.iter().all(pods::has_ended) {
        return Ok(());
    }
    // The run may have ended since its record was read.
    if let Some(newer) = registry.records.read(&record.id).await? {
        *record = newer;
    }
    if record.outcome.is_some() {
        return Ok(());
    }
    let mut reason = match job.and_then(RunJob::failure) {
        Some(failure) => format!("its Job has failed: {failure}"),
        None => {
            // The same context and namespace can lead to another cluster, where a missing Job proves nothing.
            let is_its_install = jobs.detached_pattern().await.and_then(|pattern| jobs.require_same_store(&pattern));
            is_its_install.context(JobNotHere)?;
            "its Job has gone".to_owned()
        }
    };
    if let Some(last) = of_job.last() {
        reason += &format!("; its last pod: {}", pods::how_it_ended(last));
    }
    *record = settle_and_send(registry, record.clone(), Ending::Crashed, &reason).await?;
    Ok(())
}

pub async fn settle_and_send(
    registry: &Registry<'_>,
    record: RunRecord,
    ending: Ending,
    reason: &str,
) -> Result<RunRecord> {
    let settled = settle(registry, record, ending, reason).await;
    // Sending lets go of the run's session, which the next attempt must be able to take if this one has failed.
    let sent = registry.store.send_all().await;
    let record = settled?;
    sent.map(|()| record)
}

/// A record that has an outcome keeps it, and only gains the work that its run could not collect.
pub async fn settle(registry: &Registry<'_>, record: RunRecord, ending: Ending, reason: &str) -> Result<RunRecord> {
    let printer = registry.printer;
    let recorder = Recorder::new(registry.records.clone(), record.clone(), printer);
    if record.started.is_some() {
        printer.note(format!("run {} was cut off, so what is left of it is saved", record.id));
        Box::pin(salvage::save_work(registry, &recorder)).await?;
        salvage::complete_audit_log(registry, &recorder.record()).await;
    }
    // The outcome comes last, so a run whose settling is cut off too is settled again.
    recorder.try_update(|record| {
        if record.outcome.is_none() {
            record.end(ending, Some(reason));
        }
    })?;
    registry.parcel(&record.id)?.delete().await?;
    Ok(recorder.record())
}

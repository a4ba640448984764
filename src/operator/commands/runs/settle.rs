//! Ends the record of a run whose pod has died, and saves what is left of its work. The turn is never repeated.
//!
//! The Job's next pod does this. If the Job has none, the next command that reads the record does.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use tokio::time::{Instant, sleep};

use super::registry::Registry;
use crate::operator::commands::recover::Recoverer;
use crate::operator::runs::{RunId, RunJob, RunRecord, StoredHistory};
use crate::operator::session::{
    AuditLogs, Checkpoints, LocalAuditLogs, SandboxControl, UncollectedRun, sync_audit_log,
};
use crate::operator::store::unless_damaged;
use crate::operator::target::connection::BrainConnection;
use crate::operator::target::pods;
use crate::operator::turn::Ending;
use crate::operator::ui::{Failure, Printer};
use crate::shared::ids::SessionId;
use crate::shared::link::greeting::LinkOptions;
use crate::shared::signals::Signals;

/// The hold of a pod that has died lapses well within this.
const HOLD_PATIENCE: Duration = Duration::from_secs(90);
const HOLD_POLL_INTERVAL: Duration = Duration::from_secs(2);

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
    let mut records = Vec::from_iter(stored);
    let doubts = compare(registry, &mut records, |job| job.id == *id).await?;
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
    let doubts = compare(registry, records, is_wanted).await?;
    warn_of_doubts(&doubts, registry.printer);
    Ok(())
}

pub fn warn_of_doubts(doubts: &[anyhow::Error], printer: &Printer) {
    for doubt in doubts {
        printer.warn_of(doubt);
    }
}

/// Returns why any of the records may still be out of date.
async fn compare(
    registry: &Registry<'_>,
    records: &mut Vec<RunRecord>,
    is_wanted: impl Fn(&RunJob) -> bool,
) -> Result<Vec<anyhow::Error>> {
    if !registry.store.is_shared() {
        return Ok(Vec::new());
    }
    let listing = async { registry.jobs()?.list().await };
    let jobs = match listing.await {
        Ok(jobs) => jobs,
        Err(error) => {
            return Ok(vec![error.context("a run may have died, or not have started, without its record saying so")]);
        }
    };
    for job in jobs.iter().filter(|job| !job.is_complete() && is_wanted(job)) {
        // The Job of an install that uses another store is not this store's business.
        let is_ours = registry.jobs()?.require_same_store(&job.job).is_ok();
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
            && let Err(error) = settle_unless_alive(registry, record, job).await
        {
            doubts.push(error.context(format!("run {} may have ended", record.id)));
        }
    }
    Ok(doubts)
}

fn needs_a_look(record: &RunRecord) -> bool {
    record.job.is_some() && record.outcome.is_none()
}

async fn settle_unless_alive(registry: &Registry<'_>, record: &mut RunRecord, job: Option<&RunJob>) -> Result<()> {
    // The pod of a Job that has been deleted still has time to store its work.
    let of_job = registry.jobs()?.pods(record.job.as_deref().unwrap_or_default()).await?;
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
            let jobs = registry.jobs()?;
            let is_its_install = jobs.detached_pattern().await.and_then(|pattern| jobs.require_same_store(&pattern));
            is_its_install.context(JobNotHere)?;
            "its Job has gone".to_owned()
        }
    };
    if let Some(last) = of_job.last() {
        reason += &format!("; its last pod: {}", pods::how_it_ended(last));
    }
    *record = settle(registry, record.clone(), Ending::Crashed, &reason).await?;
    registry.store.send_all().await
}

/// A record that has an outcome keeps it, and only gains the work that its run could not collect.
pub async fn settle(registry: &Registry<'_>, mut record: RunRecord, ending: Ending, reason: &str) -> Result<RunRecord> {
    let printer = registry.printer;
    if record.outcome.is_none() {
        record.end(ending, Some(reason));
    }
    if record.started.is_some() {
        printer.note(format!("run {} was cut off, so what is left of it is saved", record.id));
        let session = record.id.session();
        Box::pin(save_work(registry, &mut record)).await?;
        if let Err(error) = save_audit_log(registry, &record, &session).await {
            printer.warn_of(&error.context("the run's last calls may be only in the brain's log"));
        }
    }
    registry.records.save(&mut record)?;
    registry.parcel(&record.id)?.delete().await?;
    Ok(record)
}

/// Notes the change set with the latest of the work, and releases the sandboxes unless they hold more.
async fn save_work(registry: &Registry<'_>, record: &mut RunRecord) -> Result<()> {
    let Registry { target, store, printer, .. } = registry;
    let session = &record.id.session();
    let Some(uncollected) = wait_for_hold_to_lapse(registry, session).await? else {
        return SandboxControl::of(target)?.release(session).await.map(drop);
    };
    let recoverer = Recoverer { target, store, printer, delivery: Some(registry) };
    let recovery = recoverer.recover(&uncollected, &mut Signals::listen_unless_nohup()?).await;
    let mut latest = recovery.set;
    if let Err(error) = &recovery.outcome {
        let Failure { message, hint, .. } = Failure::of(error);
        printer.warn(&message);
        let lines = [record.reason.take(), Some(message), hint.map(|hint| format!("next: {hint}"))];
        record.reason = Some(lines.into_iter().flatten().join("\n"));
        if latest.is_none() {
            latest = Checkpoints { sets: &store.change_sets().await?, session }.keep()?;
        }
    }
    if let Some(set) = latest {
        record.change_set = Some(set.id);
        // Another `bh` may be settling the run too. It finds the work gone, and its record must not replace this one.
        record.revision += 1;
    }
    Ok(())
}

async fn wait_for_hold_to_lapse(registry: &Registry<'_>, session: &SessionId) -> Result<Option<UncollectedRun>> {
    let deadline = Instant::now() + HOLD_PATIENCE;
    loop {
        let mut all = registry.store.uncollected_runs().await?.into_iter();
        let found = all.find(|run| run.belongs_to(&registry.install) && run.is_of(session));
        if found.as_ref().is_none_or(|run| !run.running) {
            return Ok(found);
        }
        ensure!(Instant::now() < deadline, "another bh is still at work on run {session}");
        sleep(HOLD_POLL_INTERVAL).await;
    }
}

/// The brain has recorded the calls that the pod was too late to hear of, or to store.
async fn save_audit_log(registry: &Registry<'_>, record: &RunRecord, session: &SessionId) -> Result<()> {
    let Registry { target, store, install, .. } = registry;
    store.fetch_audit_log(session).await?;
    let logs = Arc::new(LocalAuditLogs(store.folder.clone()));
    let options = LinkOptions { keep: true, ..LinkOptions::temporary(session.clone()) };
    let brain = BrainConnection::open(target.kube()?, target.namespace(), options, logs.clone()).await?;
    let synced = sync_audit_log(&brain.jobs, &*logs, session).await;
    brain.jobs.hang_up().await;
    synced?;

    let Some(name) = record.history.clone() else { return Ok(()) };
    let lines = String::from_utf8(logs.read(session)?).context("read the run's audit log")?;
    StoredHistory::fetch(store, install, name, &record.id).await?.complete_from(&lines)
}

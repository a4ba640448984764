//! Saves what is left of a run that was cut off: its work, and the end of its audit log.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, sleep};

use super::delivery::RunDelivery;
use super::registry::Registry;
use crate::operator::changes::ChangeSetStore;
use crate::operator::commands::recover::{Recoverer, Recovery};
use crate::operator::runs::{Recorder, RecoveryOutcome, RunRecord, StoredHistory};
use crate::operator::session::{
    AuditHealth, AuditLogs, LocalAuditLogs, SandboxControl, SessionPlace, SessionStore, UncollectedRun, sync_audit_log,
};
use crate::operator::store::{InUse, Unavailable};
use crate::operator::target::connection::BrainConnection;
use crate::operator::ui::Failure;
use crate::shared::link::greeting::LinkOptions;
use crate::shared::signals::{Interrupted, Signals};

/// The hold of a pod that has died lapses well within this.
const HOLD_PATIENCE: Duration = Duration::from_secs(90);
const HOLD_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Puts the set with the latest of the work on record, and releases the sandboxes unless they may hold more.
///
/// If that set may not be all of the work, the record's reason says why. The session stays held until `send_all`.
pub async fn save_work(registry: &Registry<'_>, recorder: &Recorder) -> Result<()> {
    let id = recorder.record().id;
    let place = registry.session_place(&id)?;
    let found = hold(registry, &place).await.and_then(|()| UncollectedRun::at(&place));
    recorder.catch_up().await?;
    let uncollected = match found {
        Ok(Some(uncollected)) => uncollected,
        // The store has a run as uncollected from before its first call until its set is there.
        Ok(None) => return release_sandboxes(registry, recorder, &place).await,
        // Another attempt, or another machine, may get past these.
        Err(error) if error.is::<InUse>() || error.is::<Unavailable>() || error.is::<io::Error>() => return Err(error),
        Err(damage) => return note_damaged_session(registry, recorder, damage).await,
    };
    // Holding the session has fetched the sets. A second fetch could fail once the recovery can no longer be repeated.
    let sets = ChangeSetStore::open(&registry.store.folder)?;
    let mut recovery = recover(registry, recorder, &uncollected).await?;
    if let Err(error) = &recovery.outcome {
        registry.printer.warn_of(error);
        // The checkpoint stands in for the work, and stays a checkpoint for a later recovery to replace or keep.
        if recovery.set.is_none() {
            recovery.set = uncollected.last_checkpoint(&sets)?;
        }
    }
    let remaining = UncollectedRun::at(&place)?.map(|run| run.claim);
    recorder.try_update(|record| recovery.fate().write_to(record, remaining, &sets))
}

async fn release_sandboxes(registry: &Registry<'_>, recorder: &Recorder, session: &SessionPlace) -> Result<()> {
    let released = SandboxControl::of(registry.target)?.release(&recorder.record().id.session()).await?;
    let sets = registry.store.change_sets().await?;
    recorder.try_update(|record| {
        if !released.is_empty() {
            record.note_release(&sets);
        }
        record.forget_claim(&sets);
    })?;
    session.store().lock(&session.name)?.remove()
}

async fn note_damaged_session(registry: &Registry<'_>, recorder: &Recorder, damage: anyhow::Error) -> Result<()> {
    let error = damage.context("its work cannot be collected, so its sandbox was not released");
    registry.printer.warn_of(&error);
    let sets = registry.store.change_sets().await?;
    let checkpoint = sets.checkpoints_of(&recorder.record().id.session())?.pop();
    recorder.try_update(|record| {
        if record.may_have_work_in_sandbox() && record.recovery.is_none() {
            record.recovery = Some(RecoveryOutcome::Lost);
            if let Some(checkpoint) = checkpoint {
                record.change_set = Some(checkpoint.id);
            }
        }
        record.add_to_reason(&Failure::of(&error).message);
    })
}

/// Only the holder of a run's session settles it, so two commands that find it dead take turns.
async fn hold(registry: &Registry<'_>, session: &SessionPlace) -> Result<()> {
    let deadline = Instant::now() + HOLD_PATIENCE;
    loop {
        match registry.store.hold(session).await {
            Err(error) if error.is::<InUse>() && Instant::now() < deadline => sleep(HOLD_POLL_INTERVAL).await,
            held => return held,
        }
    }
}

/// An interrupt is an error here, so that the run is settled by whoever comes next.
async fn recover(registry: &Registry<'_>, recorder: &Recorder, run: &UncollectedRun) -> Result<Recovery> {
    let Registry { target, store, printer, .. } = registry;
    let delivery = RunDelivery { registry, recorder };
    let mut signals = Signals::listen_unless_nohup()?;
    let recovery = Recoverer::new(target, store, printer).recover_held(run, Some(&delivery), &mut signals).await;
    ensure!(!recovery.was_interrupted(), Interrupted);
    Ok(recovery)
}

/// The brain has recorded the calls that the run was too late to hear of, or to store.
pub async fn complete_audit_log(registry: &Registry<'_>, record: &RunRecord) {
    if let Err(error) = fetch_from_brain(registry, record).await {
        registry.printer.warn_of(&error.context("the run's last calls may be only in the brain's log"));
    }
}

async fn fetch_from_brain(registry: &Registry<'_>, record: &RunRecord) -> Result<()> {
    let Registry { target, store, install, .. } = registry;
    let session = &record.id.session();
    store.fetch_audit_log(session).await?;
    let logs = Arc::new(LocalAuditLogs(store.folder.clone()));
    let options = LinkOptions { keep: true, ..LinkOptions::temporary(session.clone()) };
    let brain = BrainConnection::open(target.kube()?, target.namespace(), options, logs.clone()).await?;
    let synced = sync_audit_log(&brain.jobs, &*logs, session).await;
    brain.jobs.hang_up().await;
    if synced? == AuditHealth::InDoubt {
        registry.printer.warn("the run's audit lines are damaged or differ from the brain's; see `bh audit --stored`");
    }

    let Some(name) = record.history.clone() else { return Ok(()) };
    let lines = String::from_utf8(logs.read(session)?).context("read the run's audit log")?;
    StoredHistory::fetch(store, install, name, &record.id).await?.complete_from(&lines)
}

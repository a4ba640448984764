//! `bh runs prune`.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;

use super::registry::Registry;
use super::settle::compare_with_jobs;
use crate::operator::commands::arguments::parse_duration;
use crate::operator::runs::{ParcelPlace, RunId, RunRecord, Status, output};
use crate::operator::store::READS_AT_ONCE;
use crate::operator::ui::Failure;
use crate::shared::text::count;

/// A parcel that is younger than this may belong to a run that is about to be started.
const MAX_UPLOAD_TIME: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
pub struct Prune {
    /// Only the runs that were asked for longer ago than this, such as 30d
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    older_than: Duration,
    /// Do not ask. Required without a terminal
    #[arg(long, short)]
    yes: bool,
    /// Print the runs and delete nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Pruned<'a> {
    dry_run: bool,
    runs: Vec<&'a RunId>,
}

impl Prune {
    pub(super) async fn run(self, registry: &Registry<'_>) -> Result<()> {
        let printer = registry.printer;
        let records = self.choose(registry).await?;
        let runs = count(records.len(), "run");
        let pruned = Pruned { dry_run: self.dry_run, runs: records.iter().map(|record| &record.id).collect() };
        if self.dry_run {
            printer.result(&pruned, || itertools::join(&pruned.runs, "\n"));
            printer.note(format!("{runs} would be deleted; nothing was changed"));
            return Ok(());
        }
        if !self.yes && !records.is_empty() && !printer.confirm(&format!("Delete the records of {runs}?")).await? {
            bail!(Failure::failed("nothing was deleted"));
        }
        let deletions = stream::iter(&records).map(|record| delete(registry, record));
        deletions.buffer_unordered(READS_AT_ONCE).try_collect::<()>().await?;
        self.delete_parcels_without_run(registry).await?;
        printer.done(format!("deleted the records of {runs}; their change sets and audit logs stay"));
        printer.result(&pruned, String::new);
        Ok(())
    }

    async fn choose(&self, registry: &Registry<'_>) -> Result<Vec<RunRecord>> {
        let now = Timestamp::now();
        let mut ids = registry.records.newest(usize::MAX, Timestamp::MIN).await?;
        ids.retain(|id| id.time() < now - self.older_than);
        let mut records = registry.records.read_each(&ids, |error| registry.printer.warn_of(&error)).await?;
        compare_with_jobs(registry, &mut records, |_| false).await?;
        records.retain(|record| !matches!(record.status(now), Status::Queued | Status::Running));
        if records.iter().any(|record| record.job.is_some()) {
            // A Job that has failed and has no record would be put on record again.
            let jobs = registry.jobs()?.list().await?;
            records.retain(|record| jobs.iter().all(|job| job.id != record.id || job.is_complete()));
        }
        Ok(records)
    }

    /// A `bh drive --detach` that is interrupted can leave its folders in the store, and no record.
    async fn delete_parcels_without_run(&self, registry: &Registry<'_>) -> Result<()> {
        let Some(bucket) = registry.store.bucket() else { return Ok(()) };
        let cutoff = Timestamp::now() - self.older_than.max(MAX_UPLOAD_TIME);
        for id in ParcelPlace::all(bucket, &registry.install).await? {
            if id.time() < cutoff && registry.records.read(&id).await?.is_none() {
                registry.parcel(&id)?.delete().await?;
            }
        }
        Ok(())
    }
}

/// The record goes last, so that the next run finishes a deletion that was cut off.
async fn delete(registry: &Registry<'_>, record: &RunRecord) -> Result<()> {
    if record.job.is_some() {
        output::delete(registry.bucket()?, &registry.install, &record.id).await?;
        registry.parcel(&record.id)?.delete().await?;
    }
    registry.records.delete(&record.id).await
}

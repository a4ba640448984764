//! `bh runs work`: the process in the pod of a run's Job.
//!
//! It exits with 0 once the record is in the store, however the run has gone. After any other end, Kubernetes starts
//! another pod, which takes up a run that had not started, and settles one that had.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use futures::FutureExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::attempt::Attempt;
use super::patience;
use super::registry::Registry;
use super::salvage::complete_audit_log;
use super::settle::{compare_with_jobs, settle};
use crate::operator::commands::conclusion::Conclusion;
use crate::operator::commands::context::Context;
use crate::operator::runs::output::StartedElsewhere;
use crate::operator::runs::{Jobs, Recorder, RunJob, RunRecord, Task, output};
use crate::operator::session::UncollectedRun;
use crate::operator::store::Store;
use crate::operator::target::{Target, pods};
use crate::operator::turn::Ending;
use crate::operator::ui::Failure;
use crate::shared::kube::{Object, Select};
use crate::shared::names;
use crate::shared::signals::Signals;

/// A pod that is being ended has two minutes. One that stays for longer is on a node that has died.
const EARLIER_POD_PATIENCE: Duration = Duration::from_secs(150);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const WATCH_TIME: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Work {
    #[arg(long)]
    job: String,
    #[arg(long)]
    pod: String,
    /// How many runs may work at once
    #[arg(long)]
    places: usize,
}

impl Work {
    pub(super) async fn run(self, context: &Context, signals: &mut Signals) -> Result<()> {
        let printer = &context.printer;
        let mut target = Target::in_cluster(context.settings()?)?;
        let job = signals.interrupt(Jobs::of(&target)?.get(&self.job)).await?;
        let job = job.context("this pod's Job is gone, or has no order")?;
        // An order that cannot be read fails the run later, when that can be put on record.
        if let Ok(order) = job.order() {
            target.settings.checkpoint_interval = order.checkpoint_interval;
            target.settings.session_ttl = order.session_ttl;
        }
        let earlier_pods = signals.interrupt(self.wait_for_earlier_pods(&Jobs::of(&target)?)).await?;

        let open = async || {
            let store = Store::open(target.settings.store.as_ref(), printer).await?;
            let registry = Registry::open(&target, &store, printer)?;
            let stored = registry.records.read(&job.id).await?;
            output::keep(&store, &registry.install, &job.id, printer).await?;
            Ok((store, stored))
        };
        let (store, stored) = signals.interrupt(patience::at_first_contact(printer, open)).await?;
        store.keep_sending();
        let registry = Registry::open(&target, &store, printer)?;

        let worked = match stored {
            Some(record) if record.started.is_some() || record.outcome.is_some() => {
                signals.interrupt(take_over(&registry, record, &earlier_pods)).await
            }
            stored => {
                let record = stored.unwrap_or_else(|| job.record());
                self.carry_out(&registry, &job, record, &earlier_pods, signals).await
            }
        };
        // This pod's disk has the only copy of what is unsent, so no signal ends the attempt.
        patience::with_store(printer, async || store.send_all().await).await?;
        worked
    }

    async fn wait_for_earlier_pods(&self, jobs: &Jobs<'_>) -> Result<Vec<Pod>> {
        let deadline = Instant::now() + EARLIER_POD_PATIENCE;
        loop {
            let mut others = jobs.pods(&self.job).await?;
            others.retain(|pod| pod.name() != self.pod);
            if others.iter().all(pods::has_ended) || Instant::now() >= deadline {
                return Ok(others);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn carry_out(
        &self,
        registry: &Registry<'_>,
        job: &RunJob,
        record: RunRecord,
        earlier_pods: &[Pod],
        signals: &mut Signals,
    ) -> Result<()> {
        let printer = registry.printer;
        let jobs = registry.jobs()?;
        let recorder = Recorder::new(registry.records.clone(), record, printer);
        recorder.try_update(|_| {})?;
        signals.interrupt(settle_failed_jobs(registry).map(Ok)).await?;

        let cancel = CancellationToken::new();
        let ended = earlier_pods.iter().filter(|pod| pods::has_ended(pod));
        let ended_pods: Vec<String> = ended.map(|pod| pod.name().to_owned()).collect();
        let attempt = Attempt {
            registry,
            job,
            pod: &self.pod,
            ended_pods: &ended_pods,
            places: self.places,
            recorder: &recorder,
            cancel: &cancel,
        };
        let mut conclusion = tokio::select! {
            conclusion = Box::pin(attempt.run(signals)) => conclusion,
            never = watch_for_cancellation(&jobs, job, &cancel) => match never {},
        };

        if conclusion.outcome.as_ref().is_err_and(anyhow::Error::is::<StartedElsewhere>) {
            return conclusion.outcome;
        }
        if conclusion.ending == Ending::Cancelled {
            conclusion = Conclusion { uncollected: conclusion.uncollected, ..why_it_was_stopped(&jobs, job).await };
            // The next pod can take up a run that has done nothing yet.
            if conclusion.ending == Ending::Crashed && recorder.record().started.is_none() {
                return conclusion.outcome;
            }
        }
        if conclusion.ending == Ending::Crashed {
            Box::pin(complete_audit_log(registry, &recorder.record())).await;
        }
        if let Err(error) = &conclusion.outcome {
            printer.failure(&Failure::of(error));
        }
        if job.order().is_ok_and(|order| matches!(order.task, Task::Parcel { .. }))
            && let Err(error) = registry.parcel(&job.id)?.delete().await
        {
            printer.warn_of(&error.context("the folders stay in the store until `bh runs prune`"));
        }
        let uncollected = UncollectedRun::at(&registry.session_place(&job.id)?)?;
        // One write has both, so that nobody sees the run's end without the claim that has its work.
        recorder.update(|record| {
            conclusion.write_to(record);
            record.uncollected_claim = uncollected.as_ref().map(|run| run.claim.clone());
        });
        ensure!(uncollected.is_none(), "the work is not collected; the next pod tries again");
        Ok(())
    }
}

/// A Job that Kubernetes has given up has no pod left to end its record, and nobody may be looking at it.
async fn settle_failed_jobs(registry: &Registry<'_>) {
    let mut failed = Vec::new();
    if let Err(error) = compare_with_jobs(registry, &mut failed, |job| job.failure().is_some()).await {
        registry.printer.warn_of(&error.context("the records of failed Jobs were not ended"));
    }
    // Settling a run ends the sending in the background.
    registry.store.keep_sending();
}

async fn take_over(registry: &Registry<'_>, record: RunRecord, earlier_pods: &[Pod]) -> Result<()> {
    if record.started.is_some()
        && let Err(error) = patience::for_brain(registry.target, registry.printer).await
    {
        registry.printer.warn_of(&error);
    }
    let last = earlier_pods.iter().max_by_key(|pod| pod.created());
    let last_words = last.map_or("it is gone".to_owned(), pods::how_it_ended);
    settle(registry, record, Ending::Crashed, &format!("its pod has died: {last_words}")).await.map(drop)
}

async fn watch_for_cancellation(jobs: &Jobs<'_>, own: &RunJob, cancel: &CancellationToken) -> Infallible {
    let is_asked =
        |found: &[Job]| found.iter().find_map(|job| job.annotation(names::CANCELLED_BY_ANNOTATION).map(drop));
    while !matches!(jobs.api().wait(Select::Name(own.name()), WATCH_TIME, is_asked).await, Ok(Some(()))) {
        sleep(POLL_INTERVAL).await;
    }
    cancel.cancel();
    std::future::pending().await
}

/// The same signal comes for an eviction as for a Job that somebody has deleted.
async fn why_it_was_stopped(jobs: &Jobs<'_>, own: &RunJob) -> Conclusion {
    let conclusion = |ending, reason: &str| Conclusion::new(ending, Err(Failure::failed(reason).into()));
    // Without an answer, the Job counts as unchanged.
    let current = jobs.get(own.name()).await.unwrap_or_else(|_| Some(own.clone()));
    let Some(current) = current.filter(|current| !current.job.is_terminating()) else {
        return conclusion(Ending::Cancelled, "its Job was deleted");
    };
    match current.cancelled_by() {
        Some(caller) => conclusion(Ending::Cancelled, &format!("{caller} has cancelled it")),
        None => conclusion(Ending::Crashed, "its pod was told to stop, as at an eviction"),
    }
}

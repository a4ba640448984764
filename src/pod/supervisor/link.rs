//! Supervises one link: runs its jobs, stops them when the operator is gone, and releases its claims.

use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::runner::{JobControls, JobRunner};
use super::watchdog;
use crate::shared::link::greeting::LinkOptions;
use crate::shared::link::jobs::{Job, JobResult};
use crate::shared::link::protocol::{Reply, Request};
use crate::shared::link::{Chunk, Incoming, Link};

const STOPPED_FOR_SILENCE: &str = "the brain heard nothing from this machine for too long, and stopped the work";

/// Why a link ended.
#[derive(Clone, Copy, Debug)]
enum LinkEnd {
    Closed { keep: bool },
    Abandoned,
    Shutdown,
}

pub struct LinkSupervisor<R> {
    link: Link,
    runner: R,
    options: LinkOptions,
    /// How long a claim outlives its last renewal.
    lease: Duration,
    pause: watch::Sender<bool>,
    stop_job: Notify,
}

/// A job that has started. Dropping it kills its processes.
struct RunningJob<'a> {
    result: BoxFuture<'a, Result<JobResult>>,
    /// `None` once the operator has ended the job's data.
    input: Option<mpsc::UnboundedSender<Chunk>>,
    interrupt: CancellationToken,
}

impl<R: JobRunner> LinkSupervisor<R> {
    pub fn new(link: Link, runner: R, options: LinkOptions, lease: Duration) -> Self {
        Self { link, runner, options, lease, pause: watch::Sender::new(false), stop_job: Notify::new() }
    }

    /// Runs until the link ends, and then settles what becomes of the claims.
    pub async fn run(self, shutdown: &CancellationToken) {
        let end = tokio::select! {
            end = self.serve_requests() => end,
            () = self.wait_until_gone_for_good() => LinkEnd::Abandoned,
            () = shutdown.cancelled() => LinkEnd::Shutdown,
        };
        let keep = match end {
            LinkEnd::Closed { keep } => keep,
            LinkEnd::Abandoned => self.options.keep,
            // The operator may still be there, and can save the work from a sandbox that stays.
            LinkEnd::Shutdown => self.options.keep || self.options.holds_work,
        };
        tracing::info!(?end, keep, "link: ended");
        let released = if keep { Ok(Vec::new()) } else { self.runner.release_claims().await };
        let released = released.map_err(|error| format!("{error:#}"));
        if let Err(error) = &released {
            tracing::warn!(error, "link: the claims may remain until they expire");
        }
        if let LinkEnd::Closed { .. } = end {
            self.link.send(&Reply::Closed(released));
        }
    }

    /// Stops the job whenever the operator is gone. A link that holds work then waits, as for a laptop that sleeps.
    async fn wait_until_gone_for_good(&self) {
        loop {
            watchdog::wait_until_abandoned(&self.link, &self.runner, &self.pause).await;
            tracing::info!("link: the operator is gone, so the work is stopped");
            self.stop_job.notify_one();
            if !self.options.holds_work || !watchdog::comes_back(&self.link, self.lease).await {
                return;
            }
            tracing::info!("link: the operator is back");
        }
    }

    /// Runs one job after another, until the operator closes the link.
    async fn serve_requests(&self) -> LinkEnd {
        let mut job: Option<RunningJob> = None;
        loop {
            tokio::select! {
                incoming = self.link.receive() => match incoming {
                    Ok(Incoming::Message(Request::Close { keep })) => return LinkEnd::Closed { keep },
                    Ok(Incoming::Message(Request::Start(next))) => job = Some(self.start(next)),
                    Ok(incoming) => pass_to(job.as_mut(), incoming),
                    Err(error) => self.link.send(&Reply::Failed(format!("the request is not understood: {error}"))),
                },
                reply = reply_of(job.as_mut()) => {
                    job = None;
                    self.link.send(&reply);
                }
                () = self.stop_job.notified() => {
                    if job.take().is_some() {
                        self.link.send(&Reply::Failed(STOPPED_FOR_SILENCE.into()));
                    }
                }
            }
        }
    }

    fn start(&self, job: Job) -> RunningJob<'_> {
        tracing::debug!("link: starting to {}", job.kind());
        let (sender, input) = mpsc::unbounded_channel();
        let interrupt = CancellationToken::new();
        let mut paused = self.pause.subscribe();
        // A job that starts during a pause must see that pause as a change.
        if *self.pause.borrow() {
            paused.mark_changed();
        }
        let controls = JobControls { input, interrupt: interrupt.clone(), paused };
        RunningJob { result: self.runner.run(job, &self.link, controls).boxed(), input: Some(sender), interrupt }
    }
}

/// Hands a job what is meant for it. A job can end before that arrives, and then it is dropped.
fn pass_to(job: Option<&mut RunningJob>, incoming: Incoming<Request>) {
    let Some(job) = job else { return };
    match incoming {
        Incoming::Data(chunk) => {
            if let Some(input) = &job.input {
                // A job need not read its input.
                let _ = input.send(chunk);
            }
        }
        Incoming::Message(Request::EndOfData) => job.input = None,
        Incoming::Message(Request::Interrupt) => job.interrupt.cancel(),
        Incoming::Message(Request::Start(_) | Request::Close { .. }) => {}
    }
}

/// Waits for the job to end. Without a job, it waits forever.
async fn reply_of(job: Option<&mut RunningJob<'_>>) -> Reply {
    let Some(job) = job else { return std::future::pending().await };
    match job.result.as_mut().await {
        Ok(result) => Reply::Done(result),
        Err(error) => {
            let error = format!("{error:#}");
            tracing::warn!(error, "link: a job failed");
            Reply::Failed(error)
        }
    }
}

//! Runs jobs in the brain, one at a time.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use tokio::io::AsyncRead;
use tokio::time::timeout;

use super::reconnect::CarriedLink;
use crate::operator::ui::Failure;
use crate::shared::ids::SessionId;
use crate::shared::link::agent::AgentEvent;
use crate::shared::link::jobs::{Echo, JobKind};
use crate::shared::link::protocol::{Reply, Request};
use crate::shared::link::{Chunk, Incoming, Stream, claude_stream};
use crate::shared::text::causes;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
const NOT_UNDERSTOOD: &str = "the brain sent something that is not understood";

/// Takes the audit lines that the brain sends while a session's jobs run.
pub trait AuditReceiver: Send + Sync {
    fn append(&self, session: &SessionId, line: &str) -> Result<()>;
}

/// The brain's own account of why a job, or the release of the claims, failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BrainError(String);

pub struct Jobs {
    carried: CarriedLink,
    session: SessionId,
    audit: Arc<dyn AuditReceiver>,
    /// Whether a job has started and the brain has not yet reported its end.
    is_busy: AtomicBool,
}

/// A job that the brain was asked to run. If it is dropped early, the next job stops it.
pub struct RunningJob<'a, J> {
    jobs: &'a Jobs,
    kind: PhantomData<fn() -> J>,
}

pub enum JobUpdate<Output> {
    Data(Chunk),
    Agent(Vec<AgentEvent>),
    Listening(u16),
    Done(Output),
}

impl Jobs {
    pub(super) fn new(carried: CarriedLink, session: SessionId, audit: Arc<dyn AuditReceiver>) -> Self {
        Self { carried, session, audit, is_busy: AtomicBool::new(false) }
    }

    /// Starts a job. One that was left running, as at an interrupt, is stopped first.
    pub async fn start<J: JobKind>(&self, job: J) -> Result<RunningJob<'_, J>> {
        if self.is_busy.load(Ordering::Relaxed) {
            self.send(&Request::Interrupt);
        }
        while self.is_busy.load(Ordering::Relaxed) {
            self.receive().await?;
        }
        self.is_busy.store(true, Ordering::Relaxed);
        let job = job.into_job();
        tracing::debug!("link: starting to {}", job.kind());
        self.send(&Request::Start(job));
        Ok(RunningJob { jobs: self, kind: PhantomData })
    }

    /// Runs a job that takes no data and gives none.
    pub async fn call<J: JobKind>(&self, job: J) -> Result<J::Output> {
        self.start(job).await?.finish(async |_, _| Ok(())).await
    }

    /// Runs a job with `input` as its data, and hands its data to `output`. The job may end before the input does.
    pub async fn exchange<J: JobKind>(
        &self,
        job: J,
        input: impl AsyncRead + Unpin,
        output: impl AsyncFnMut(Stream, Bytes) -> Result<()>,
    ) -> Result<J::Output> {
        let running = self.start(job).await?;
        tokio::select! {
            result = running.finish(output) => result,
            Err(error) = self.send_input(input) => Err(error).context("read the input"),
        }
    }

    /// Has the brain answer UDP datagrams until the next job or the end of the link, and returns the port.
    pub async fn open_echo_port(&self) -> Result<u16> {
        const NO_PORT: &str = "the brain could not open a port to dial";
        match self.start(Echo).await?.next().await.context(NO_PORT)? {
            JobUpdate::Listening(port) => Ok(port),
            _ => bail!(NO_PORT),
        }
    }

    /// Whether the brain can no longer be reached over this link.
    pub fn is_lost(&self) -> bool {
        self.carried.is_lost()
    }

    /// Stops the job and ends the link. The claims stay, so it does no harm if the brain does not confirm.
    pub async fn hang_up(&self) {
        if let Err(error) = self.close(true).await {
            tracing::info!(error = causes(error.as_ref()), "link: the brain did not confirm the end");
        }
    }

    /// Ends the link, and returns the names of the claims that the brain released.
    pub(super) async fn close(&self, keep: bool) -> Result<Vec<String>> {
        self.send(&Request::Close { keep });
        let confirmation = async {
            loop {
                if let Incoming::Message(Reply::Closed(released)) = self.receive().await? {
                    return Ok(released.map_err(BrainError)?);
                }
            }
        };
        timeout(CLOSE_TIMEOUT, confirmation).await?
    }

    fn send(&self, request: &Request) {
        self.carried.link.send(request);
    }

    async fn send_input(&self, input: impl AsyncRead + Unpin) -> std::io::Result<()> {
        self.carried.link.send_all(input).await?;
        self.send(&Request::EndOfData);
        Ok(())
    }

    /// Waits for what the brain sends next. It also stores audit lines, and notes the end of a job.
    async fn receive(&self) -> Result<Incoming<Reply>> {
        let incoming = tokio::select! {
            // What arrived before the link was lost still counts.
            biased;
            incoming = self.carried.link.receive() => incoming.context(NOT_UNDERSTOOD)?,
            reason = self.carried.lost() => {
                bail!(Failure::failed(format!("lost the connection to the brain: {reason}")).hint("bh status"))
            }
        };
        match &incoming {
            Incoming::Message(Reply::Audit(line)) => self.audit.append(&self.session, line)?,
            Incoming::Message(Reply::Done(_) | Reply::Failed(_)) => self.is_busy.store(false, Ordering::Relaxed),
            _ => {}
        }
        Ok(incoming)
    }
}

impl<J: JobKind> RunningJob<'_, J> {
    /// Waits for news of the job, and fails if the job does. Nothing is lost if the wait is cancelled.
    pub async fn next(&self) -> Result<JobUpdate<J::Output>> {
        loop {
            let reply = match self.jobs.receive().await? {
                Incoming::Data(chunk) => return Ok(JobUpdate::Data(chunk)),
                Incoming::Message(reply) => reply,
            };
            match reply {
                Reply::Event(event) => return Ok(JobUpdate::Agent(vec![event])),
                Reply::NativeEvent(line) => return Ok(JobUpdate::Agent(claude_stream::events(&line))),
                Reply::Listening(port) => return Ok(JobUpdate::Listening(port)),
                Reply::Done(result) => return result.read::<J>().map(JobUpdate::Done).context(NOT_UNDERSTOOD),
                Reply::Failed(reason) => bail!(BrainError(reason)),
                Reply::Audit(_) | Reply::Closed(_) => {}
            }
        }
    }

    /// Asks the brain to stop the job, which then still reports its end.
    pub fn interrupt(&self) {
        self.jobs.send(&Request::Interrupt);
    }

    async fn finish(self, mut output: impl AsyncFnMut(Stream, Bytes) -> Result<()>) -> Result<J::Output> {
        loop {
            match self.next().await? {
                // The chunk lives until it is written, so a slow reader slows the job down.
                JobUpdate::Data(chunk) => output(chunk.stream, chunk.bytes.clone()).await?,
                JobUpdate::Done(result) => return Ok(result),
                JobUpdate::Agent(_) | JobUpdate::Listening(_) => {}
            }
        }
    }
}

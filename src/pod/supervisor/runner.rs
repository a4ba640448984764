//! What the supervisor needs from the rest of the brain.

use anyhow::Result;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::shared::link::greeting::{AgentAnswer, RoleAnswer};
use crate::shared::link::jobs::{Job, JobResult};
use crate::shared::link::{Chunk, Link};

/// The data that the operator sends to a job. It ends when the operator says so.
pub type JobInput = mpsc::UnboundedReceiver<Chunk>;

pub struct JobControls {
    pub input: JobInput,
    pub interrupt: CancellationToken,
    /// Holds `true` while the operator is out of reach, and nothing may be spent.
    pub paused: watch::Receiver<bool>,
}

/// Does the work of one session.
pub trait JobRunner: Send + Sync + 'static {
    fn role(&self) -> RoleAnswer;

    /// This is `None` for the built-in agent.
    fn agent(&self) -> Option<AgentAnswer>;

    /// Runs a job to its end. Dropping the future must kill whatever the job has started.
    fn run(&self, job: Job, link: &Link, controls: JobControls) -> impl Future<Output = Result<JobResult>> + Send;

    /// Deletes the session's claims, and returns their names.
    fn release_claims(&self) -> impl Future<Output = Result<Vec<String>>> + Send;

    /// Whether a silent operator may still be there: the API server is down, or the operator has left a new sign of life.
    fn operator_may_be_cut_off(&self) -> impl Future<Output = bool> + Send;
}

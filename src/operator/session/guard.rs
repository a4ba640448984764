//! Looks after the work in a sandbox while a turn or a command runs there.
//!
//! It makes checkpoints, and notices whatever is about to end the sandbox. It has a link of its own, which is opened
//! at once, because an open link goes on working when the operator's credentials expire.

use std::future::pending;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{sleep, timeout};

use super::control;
use super::events::{OnlyNews, SessionEvent};
use super::hold;
use super::options::SessionServices;
use super::shell::Shell;
use super::state::{SessionState, Storage};
use super::store::LockedSession;
use super::threat::Threat;
use super::work::{Occasion, Work};
use super::workspace::Workspace;
use crate::operator::changes::ChangeSetId;
use crate::operator::target::connection::{BrainConnection, Jobs};
use crate::shared::ids::ClaimName;
use crate::shared::text::causes;

const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(600);
const HOLD_RETRY_PAUSE: Duration = Duration::from_secs(3);
/// A pod that is being ended has only its grace period, of which a question to the API server may take this much.
const STORAGE_QUESTION_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Guard<'a> {
    pub work: &'a mut Work,
    pub claim: ClaimName,
    pub state: &'a mut SessionState,
    pub stored: &'a dyn LockedSession,
    pub link: &'a mut GuardLink,
    pub brain: &'a BrainConnection,
    pub services: &'a SessionServices<'a>,
}

/// The guard's link to the brain, which lasts from one turn to the next.
#[derive(Default)]
pub struct GuardLink(Option<Jobs>);

/// How the last checkpoint went. The user hears only of a change.
#[derive(PartialEq)]
enum LastCheckpoint {
    Saved(Option<ChangeSetId>),
    Failed,
}

impl GuardLink {
    async fn get(&mut self, brain: &BrainConnection) -> Result<&Jobs> {
        let jobs = match self.0.take() {
            Some(jobs) if !jobs.is_lost() => jobs,
            Some(_) | None => brain.open_second_link().await?,
        };
        Ok(self.0.insert(jobs))
    }

    /// Ends the link, and with it whatever the guard had started in the sandbox.
    pub async fn hang_up(&mut self) {
        if let Some(jobs) = self.0.take() {
            jobs.hang_up().await;
        }
    }
}

/// Runs until the work is in such danger that its job must stop. Without a guard there is no work, and it never ends.
pub async fn watch(guard: Option<Guard<'_>>) -> Threat {
    let Some(mut guard) = guard else { return pending().await };
    let lease = &guard.brain.lease;
    let claim = guard.claim.clone();
    let threat = tokio::select! {
        cause = lease.runs_out(&claim) => Threat::Expiry(cause),
        () = guard.checkpoint_until_files_are_doomed() => Threat::PodEnding,
    };
    guard.services.observer.observe(SessionEvent::Threatened(threat));
    threat
}

impl Guard<'_> {
    async fn checkpoint_until_files_are_doomed(&mut self) {
        let interval = self.services.checkpoint_interval;
        let mut last = LastCheckpoint::Saved(None);
        loop {
            let pod_is_ending = timeout(interval, self.until_pod_ends()).await.is_ok();
            if pod_is_ending && !self.files_outlast_pod().await {
                return;
            }
            last = self.checkpoint(&last).await;
            if pod_is_ending {
                self.let_pod_go().await;
                // The hook must find the hold gone before it is taken again.
                sleep(HOLD_RETRY_PAUSE).await;
            }
        }
    }

    async fn until_pod_ends(&mut self) {
        loop {
            let held = match self.link.get(self.brain).await {
                Ok(jobs) => hold::until_pod_ends(Shell { jobs, claim: &self.claim }).await,
                Err(error) => Err(error),
            };
            let Err(error) = held else { return };
            tracing::info!(error = causes(error.as_ref()), "session: cannot hold the pod");
            sleep(HOLD_RETRY_PAUSE).await;
        }
    }

    async fn let_pod_go(&mut self) {
        if let Ok(jobs) = self.link.get(self.brain).await {
            hold::let_go(Shell { jobs, claim: &self.claim }).await;
        }
    }

    /// Whether the workspace is seen to be on a volume of a claim that stays.
    async fn files_outlast_pod(&self) -> bool {
        match timeout(STORAGE_QUESTION_TIMEOUT, self.services.control.own_sandbox(self.state)).await {
            Ok(Ok(Some(sandbox))) => control::storage(&sandbox) == Storage::Volume,
            Ok(Ok(None) | Err(_)) | Err(_) => false,
        }
    }

    async fn checkpoint(&mut self, last: &LastCheckpoint) -> LastCheckpoint {
        let observer = self.services.observer;
        let collecting = async {
            let shell = Shell { jobs: self.link.get(self.brain).await?, claim: &self.claim };
            let workspace = Workspace { shell, observer: &OnlyNews(observer) };
            self.work.collect(&workspace, Occasion::DuringTurn, self.state, self.stored).await
        };
        let stalled = |_| anyhow!("it was not done after {} minutes", CHECKPOINT_TIMEOUT.as_secs() / 60);
        match timeout(CHECKPOINT_TIMEOUT, collecting).await.map_err(stalled).flatten() {
            Ok(collected) => {
                let saved = LastCheckpoint::Saved(collected.set.as_ref().map(|set| set.id.clone()));
                if let Some(set) = &collected.set
                    && saved != *last
                {
                    observer.observe(SessionEvent::Checkpointed(set));
                }
                saved
            }
            Err(error) => {
                if *last != LastCheckpoint::Failed {
                    observer.observe(SessionEvent::CheckpointFailed(&error));
                }
                LastCheckpoint::Failed
            }
        }
    }
}

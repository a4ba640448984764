//! Makes calls wait for each other where a rule counts them, so that parallel calls cannot all pass on the same count.

use std::fs::{File, TryLockError};
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::time::{Instant, sleep, timeout};

use super::judge::{Judge, unavailable};
use crate::shared::audit::AuditRecord;
use crate::shared::tools::{ErrorCode, ToolError};

/// A background job's slow request must not hold up the tool call that would end it.
const OUTCOMES_TIMEOUT: Duration = Duration::from_secs(60);
/// Many sessions may each have a slow call ahead of this one.
const OTHER_SESSIONS_TIMEOUT: Duration = Duration::from_secs(900);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// The call runs a program in a sandbox, whose requests pass the gate while the call lasts.
    RunsProgram,
    /// A program in a sandbox makes the call, which therefore never waits for a command.
    Request,
    Other,
}

/// The locks of one role in a shared history, in the order in which a call takes them.
#[derive(Clone, Copy, Debug)]
enum SharedLock {
    Programs,
    Outcomes,
    Decisions,
}

impl SharedLock {
    fn name(self) -> &'static str {
        match self {
            Self::Programs => "programs",
            Self::Outcomes => "outcomes",
            Self::Decisions => "decisions",
        }
    }
}

#[derive(Default)]
pub struct Turns {
    /// A tool call holds this from decision to outcome. When rules read history, it does so alone.
    tools: RwLock<()>,
    /// A request cannot wait for `tools`, which the command that makes it holds. So every call but a command holds this
    /// too, if a rule may read its outcome.
    outcomes: Mutex<()>,
}

/// What a call holds until its outcome is recorded.
#[derive(Default)]
pub struct Turn<'a> {
    _beside_others: Option<RwLockReadGuard<'a, ()>>,
    _alone: Option<RwLockWriteGuard<'a, ()>>,
    _outcome: Option<MutexGuard<'a, ()>>,
    /// This does for a shared history what `Turns::outcomes` does for one session.
    _shared_outcome: Option<File>,
    /// This keeps other sessions from deciding until the call's own decision is in the shared history.
    shared_decision: Option<File>,
}

impl Turn<'_> {
    pub fn end_decision(&mut self) {
        self.shared_decision = None;
    }
}

impl Turns {
    pub async fn take(&self, judge: &Judge, request: &AuditRecord, kind: CallKind) -> Result<Turn<'_>, ToolError> {
        let mut turn = if kind == CallKind::Request { Turn::default() } else { self.among_tools(judge).await? };
        // A call whose outcome no rule reads has all its effect on the history when it is decided.
        if judge.reads_outcome_of(request).map_err(unavailable)? {
            if kind == CallKind::RunsProgram {
                turn._shared_outcome = among_sessions(judge, SharedLock::Programs).await?;
            } else {
                turn._outcome = Some(self.among_outcomes().await?);
                turn._shared_outcome = among_sessions(judge, SharedLock::Outcomes).await?;
            }
        }
        if judge.party.history.is_some() && judge.reads_history().map_err(unavailable)? {
            turn.shared_decision = among_sessions(judge, SharedLock::Decisions).await?;
        }
        Ok(turn)
    }

    async fn among_tools(&self, judge: &Judge) -> Result<Turn<'_>, ToolError> {
        loop {
            let must_be_alone = judge.reads_history().map_err(unavailable)?;
            let turn = if must_be_alone {
                Turn { _alone: Some(self.tools.write().await), ..Turn::default() }
            } else {
                Turn { _beside_others: Some(self.tools.read().await), ..Turn::default() }
            };
            // The policy may have changed during the wait.
            if judge.reads_history().map_err(unavailable)? == must_be_alone {
                return Ok(turn);
            }
        }
    }

    async fn among_outcomes(&self) -> Result<MutexGuard<'_, ()>, ToolError> {
        timeout(OUTCOMES_TIMEOUT, self.outcomes.lock()).await.map_err(|_| {
            let message =
                format!("a rule needs the outcome of an earlier request, which has not come in {OUTCOMES_TIMEOUT:?}");
            ToolError::new(ErrorCode::TimedOut, message)
        })
    }
}

/// The lock is on a file, so it ends with its process. A session that shares no history needs none.
async fn among_sessions(judge: &Judge, lock: SharedLock) -> Result<Option<File>, ToolError> {
    let Some(history) = &judge.party.history else { return Ok(None) };
    let file = history.lock_file(&format!("{}.{}", judge.party.role, lock.name())).map_err(unavailable)?;
    let deadline = Instant::now() + OTHER_SESSIONS_TIMEOUT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::Error(error)) => return Err(unavailable(error)),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(LOCK_POLL_INTERVAL).await,
            Err(TryLockError::WouldBlock) => {
                let message = format!(
                    "a rule needs the outcome of another session's call, which has not come in {OTHER_SESSIONS_TIMEOUT:?}"
                );
                return Err(ToolError::new(ErrorCode::TimedOut, message));
            }
        }
    }
}

//! What a running session reports. The session prints nothing itself.

use std::path::Path;
use std::time::Duration;

use super::state::Disruption;
use super::store::SessionName;
use super::threat::Threat;
use crate::operator::changes::{ChangeSet, LeftOut};
use crate::operator::turn::TurnEvent;

pub trait Observer {
    fn observe(&self, event: SessionEvent);
}

#[derive(Debug)]
pub enum SessionEvent<'a> {
    /// Something that takes a while has begun. Activities do not overlap.
    Began(Activity<'a>),
    /// The activity is over, whether it succeeded, failed or was interrupted.
    Ended,
    Transferred {
        bytes: u64,
        total_bytes: u64,
    },
    Uploaded {
        files: usize,
        folder: &'static str,
    },
    Turn(TurnEvent<'a>),
    /// These paths of the folder are not sent to the sandbox.
    LeftOut(&'a LeftOut),
    /// Git gave no answer about a repository, for this reason.
    GitNotAsked(&'a str),
    HistorySent,
    /// These files were left out, and yet the history holds them.
    HistoryReveals(&'a [String]),
    SandboxLacksGit,
    /// The user has changed these paths since the last turn, and the sandbox now has them too.
    EditsSent(&'a [String]),
    /// The user and the agent have both changed these paths.
    EditsConflict(&'a [String]),
    EditsNotSent(&'a anyhow::Error),
    /// The sandbox was found empty, so the folder is sent again.
    WorkspaceLost,
    /// A line of what `find` or `tar` said in the sandbox while it read the workspace.
    PackWarning(&'a str),
    Checkpointed(&'a ChangeSet),
    CheckpointFailed(&'a anyhow::Error),
    /// The workspace is gone, so its last checkpoint has become a lasting set.
    Salvaged(&'a ChangeSet),
    /// The work could not be collected, and this is its last checkpoint.
    CheckpointRemains(&'a ChangeSet),
    /// No node can take a sandbox yet, for this reason.
    WaitingForNode(&'a str),
    RenewalFailed(&'a str),
    /// The job is being stopped, so that its work can be collected in time.
    Threatened(Threat),
    SandboxDisrupted(Disruption),
    SandboxUnchecked(&'a anyhow::Error),
    /// The brain had lost the conversation, and now has the stored copy.
    ConversationRestored,
    /// The copy that was restored lacks the conversation's last turn.
    LastTurnLost,
    /// The audit lines are damaged, or the brain's do not continue the stored ones.
    AuditInDoubt,
    /// The session is closed, and can be continued by its name.
    Stored(&'a SessionName),
    /// The session is closed, and its sandboxes stay for about this long.
    Kept(Duration),
    /// The session is closed, and these claims, which the agent made, are gone.
    Released(&'a [String]),
}

#[derive(Debug)]
pub enum Activity<'a> {
    ReadingFolder(&'a Path),
    LookingForEdits,
    ResumingSandbox,
    Uploading { files: usize, bytes: u64 },
    SendingHistory,
    Collecting,
    WaitingForBrain,
    Turn,
}

/// Hides the progress of a checkpoint, which runs behind whatever the user is watching.
pub struct OnlyNews<'a>(pub &'a dyn Observer);

impl Observer for OnlyNews<'_> {
    fn observe(&self, event: SessionEvent) {
        if let SessionEvent::Salvaged(_) = event {
            self.0.observe(event);
        }
    }
}

/// Reports the end of an activity when it is dropped, which also covers a future that is cancelled.
#[must_use]
pub struct ActivityGuard<'a>(&'a dyn Observer);

impl<'a> ActivityGuard<'a> {
    pub fn begin(observer: &'a dyn Observer, activity: Activity) -> Self {
        observer.observe(SessionEvent::Began(activity));
        Self(observer)
    }
}

impl Drop for ActivityGuard<'_> {
    fn drop(&mut self) {
        self.0.observe(SessionEvent::Ended);
    }
}

//! What the commands that work in a sandbox say of their session.

use serde::Serialize;

use crate::operator::changes::{ChangeSet, ChangeSetReport, CollectedChanges, LeftOut};
use crate::operator::session::ActiveSession;
use crate::operator::ui::Printer;
use crate::shared::agents::AgentName;
use crate::shared::ids::{ClaimName, SessionId};
use crate::shared::role::RoleName;
use crate::shared::signals::Signals;

/// The fields are part of `--output json`.
#[derive(Serialize)]
pub struct SessionOutput<'a> {
    session: SessionId,
    claim: Option<ClaimName>,
    role: RoleName,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<AgentName>,
    left_out: LeftOut,
    #[serde(skip_serializing_if = "LeftOut::is_empty")]
    left_out_of_input: LeftOut,
    /// These fields are missing unless a workspace was collected.
    #[serde(flatten)]
    collected: Option<CollectedOutput<'a>>,
}

#[derive(Serialize)]
struct CollectedOutput<'a> {
    change_set: Option<ChangeSetReport<'a>>,
}

impl<'a> SessionOutput<'a> {
    pub fn of(session: &ActiveSession) -> Self {
        let state = session.state();
        Self {
            session: state.id.clone(),
            claim: state.claim().cloned(),
            role: state.role,
            agent: state.agent,
            left_out: session.left_out().clone(),
            left_out_of_input: session.left_out_of_input().clone(),
            collected: None,
        }
    }

    pub fn with(mut self, collected: Option<&'a CollectedChanges>) -> Self {
        if let Some(collected) = collected {
            self.add(collected);
        }
        self
    }

    pub fn add(&mut self, collected: &'a CollectedChanges) {
        self.collected = Some(CollectedOutput { change_set: collected.set.as_ref().map(ChangeSet::report) });
    }
}

/// Ends a session that could not be prepared. That failure is the one to report, so another is only a warning.
pub async fn close_unused(session: ActiveSession<'_>, signals: &mut Signals, printer: &Printer) {
    if let Err(unclosed) = signals.interrupt(session.close()).await {
        printer.warn_of(&unclosed);
    }
}

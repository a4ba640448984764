//! Judges the agent's tools in the pod, so that an agent with the wrong ones never gets its prompt.

use tokio::sync::oneshot;

use crate::shared::link::agent::{AgentEvent, AgentOutcome, HandsStatus};

/// Lets the prompt be written. If it is dropped instead, the agent's input ends, and the agent with it.
pub type Approval = oneshot::Sender<()>;

/// How far an agent has come with its reply to `Agent::tools_request`.
pub enum ToolCheck {
    AwaitingTools(Approval),
    /// The tools are right, and the agent has yet to end its reply.
    AwaitingEnd(Approval),
    Passed,
    Failed,
}

/// What becomes of one line of the agent's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    Forward,
    /// The line belongs to the check, and says nothing of the turn.
    Skip,
    /// The agent has its prompt already, and the line says that its tools have changed.
    ForwardAndKill,
}

impl ToolCheck {
    /// Takes the events of the agent's next line.
    pub fn follow(&mut self, events: &[AgentEvent]) -> Handling {
        match std::mem::replace(self, Self::Failed) {
            Self::Failed => Handling::Skip,
            Self::Passed if events.iter().any(announces_wrong_tools) => Handling::ForwardAndKill,
            Self::Passed => {
                *self = Self::Passed;
                Handling::Forward
            }
            // The operator's side explains the failure from this line.
            _ if events.iter().any(|event| announces_wrong_tools(event) || is_failure(event)) => Handling::Forward,
            unfinished => {
                *self = unfinished.advance(events);
                Handling::Skip
            }
        }
    }

    fn advance(self, events: &[AgentEvent]) -> Self {
        match (self, events) {
            (Self::AwaitingTools(approval), [AgentEvent::Started { .. }]) => Self::AwaitingEnd(approval),
            (Self::AwaitingTools(_), [AgentEvent::Finished(_)]) => Self::Failed,
            (Self::AwaitingEnd(approval), [AgentEvent::Finished(_)]) => {
                // Nothing waits for the approval once the turn is interrupted.
                let _ = approval.send(());
                Self::Passed
            }
            (unchanged, _) => unchanged,
        }
    }
}

fn announces_wrong_tools(event: &AgentEvent) -> bool {
    let AgentEvent::Started { hands, foreign_tools } = event else { return false };
    *hands != HandsStatus::Connected || !foreign_tools.is_empty()
}

fn is_failure(event: &AgentEvent) -> bool {
    let AgentEvent::Finished(result) = event else { return false };
    !matches!(result.outcome, AgentOutcome::Answered(_))
}

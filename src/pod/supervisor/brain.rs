//! What the sessions of one brain share: its agent, its way to the cluster, its room for turns and its transcripts.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::transcripts::Transcripts;
use super::workload::{TurnSize, Workload};
use crate::pod::agents::{self, Agent, TurnControls};
use crate::pod::journal::Histories;
use crate::pod::sandbox::{ClusterAccess, Session};
use crate::pod::sandboxed_agent::SandboxedAgent;
use crate::shared::config::Limits;
use crate::shared::link::agent::AgentEvent;
use crate::shared::link::jobs::{AgentExit, EventFormat, Turn};
use crate::shared::link::protocol::Reply;

pub struct Brain {
    pub agent: Arc<dyn Agent>,
    pub cluster: ClusterAccess,
    pub workload: Workload,
    pub transcripts: Transcripts,
    pub histories: Arc<Histories>,
}

impl Brain {
    pub fn new(agent: Arc<dyn Agent>, limits: &Limits) -> Self {
        Self {
            cluster: ClusterAccess::in_pod(),
            histories: Arc::new(Histories::in_pod()),
            workload: Workload::new(limits.concurrent_turns.unwrap_or(usize::MAX)),
            transcripts: Transcripts::new(agent.clone(), Duration::from_secs(limits.lifetime_seconds)),
            agent,
        }
    }

    /// Runs a turn once there is room for it. A turn that is interrupted in the queue never starts the agent.
    ///
    /// The agent is the built-in one, unless `sandboxed` is given.
    pub async fn run_turn(
        &self,
        turn: Turn,
        session: &Session,
        sandboxed: Option<SandboxedAgent>,
        controls: TurnControls,
        send: impl Fn(Reply),
    ) -> Result<AgentExit> {
        // An operator that asks for the agent's own lines can read no other event.
        let format = turn.events;
        let announce = |event| {
            if format == EventFormat::Neutral {
                send(Reply::Event(event));
            }
        };
        let mut was_queued = false;
        let size = if sandboxed.is_some() { TurnSize::Sandboxed } else { TurnSize::BuiltIn };
        let admission = self.workload.admit_turn(&session.id, size, |place| {
            tracing::info!(place, "turn: queued");
            was_queued = true;
            announce(AgentEvent::Queued { place });
        });
        let Some(_running) = controls.interrupt.run_until_cancelled(admission).await else {
            return Ok(AgentExit::default());
        };
        if was_queued {
            announce(AgentEvent::Admitted);
        }
        match sandboxed {
            Some(agent) => {
                let conversation_file = self.agent.conversation_file(&turn.conversation);
                agent.run_turn(turn, session, conversation_file, controls, announce).await
            }
            None => agents::run_turn(&*self.agent, turn, session, controls, &send).await,
        }
    }
}

//! The main process's part in a turn. It holds the agent's claim, which thus goes however the turn ends.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, Command};
use tokio::sync::watch;

use super::invocation::{TurnOrder, failed};
use crate::pod::agents::{PIPES_EXIST, ProcessGroup, TurnControls, read_stderr};
use crate::pod::rules::RulesSource;
use crate::pod::sandbox::{Sandboxes, Session};
use crate::shared::agents::{AgentName, AgentRules};
use crate::shared::claims::Occupant;
use crate::shared::ids::ClaimName;
use crate::shared::link::agent::AgentEvent;
use crate::shared::link::jobs::{AgentExit, Turn};

/// A node may have to start, and to pull the agent's image.
const READY_TIMEOUT: Duration = Duration::from_secs(600);

/// An agent that is about to have one turn.
pub struct SandboxedAgent {
    name: AgentName,
    rules: AgentRules,
    sandboxes: Sandboxes,
    claim: Option<ClaimName>,
}

impl SandboxedAgent {
    /// `hands` and `rules` are those of the session.
    pub fn new(name: AgentName, hands: &Sandboxes, rules: &RulesSource) -> Result<Self> {
        let sandboxes = hands.for_occupant(Occupant::Agent, name.own_role());
        Ok(Self { name, rules: rules.agent(name)?, sandboxes, claim: None })
    }

    /// Runs the turn, and hands its events to `send`. Dropping the future kills the agent.
    pub async fn run_turn(
        mut self,
        turn: Turn,
        session: &Session,
        conversation_file: PathBuf,
        controls: TurnControls,
        send: impl Fn(AgentEvent),
    ) -> Result<AgentExit> {
        let can_hold_budget = turn.max_budget_usd.is_none() || self.rules.knows_cost();
        ensure!(can_hold_budget, "the agent {} has no prices, so it cannot be held to a budget", self.name);
        let Some(claimed) = controls.interrupt.run_until_cancelled(self.claim_sandbox()).await else {
            return Ok(AgentExit::default());
        };
        let claim = match claimed.context("get a sandbox for it") {
            Ok(claim) => claim,
            // An error would leave the operator's side in doubt whether the conversation has begun.
            Err(error) => {
                send(AgentEvent::Finished(failed(&error)));
                return Ok(AgentExit::default());
            }
        };
        let session = Session { pinned: turn.sandbox.clone(), ..session.clone() };
        let order = TurnOrder { agent: self.name, rules: self.rules.clone(), claim, turn, conversation_file };
        let exit = run_host(order, &session, controls, send).await;
        self.sandboxes.release_created().await;
        exit
    }

    async fn claim_sandbox(&mut self) -> Result<ClaimName> {
        // A brain that is replaced in mid-turn leaves such a claim, and a named session would go on renewing it.
        self.sandboxes.delete_leftovers().await?;
        let lease = Duration::from_secs(self.sandboxes.config.limits.lease_seconds);
        let claim = self.sandboxes.create(READY_TIMEOUT, lease).await?;
        Ok(self.claim.insert(claim).clone())
    }
}

impl Drop for SandboxedAgent {
    fn drop(&mut self) {
        if let Some(claim) = self.claim.take() {
            self.sandboxes.start_deleting(claim);
        }
    }
}

async fn run_host(
    order: TurnOrder,
    session: &Session,
    controls: TurnControls,
    send: impl Fn(AgentEvent),
) -> Result<AgentExit> {
    let mut command = Command::new(std::env::current_exe()?);
    session.pass_to(command.args(["pod", "agent"]));
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut host = command.spawn().context("start the agent's host")?;
    let group = ProcessGroup::of(&host).context("the agent's host has no process id")?;

    let stdin = host.stdin.take().expect(PIPES_EXIST);
    let TurnControls { interrupt, paused } = controls;
    let control = async {
        // If the host ends without reading, its own words on stderr say more than a broken pipe.
        interrupt.run_until_cancelled(write_input(stdin, &order, paused)).await;
        group.stop().await
    };
    let mut lines = BufReader::new(host.stdout.take().expect(PIPES_EXIST)).lines();
    let output = async {
        while let Ok(Some(line)) = lines.next_line().await {
            // A host that is killed may leave half a line.
            if let Ok(event) = serde_json::from_str(&line) {
                send(event);
            }
        }
    };
    let stderr = read_stderr(host.stderr.take().expect(PIPES_EXIST));
    let ended = async { tokio::join!(output, stderr, host.wait()) };
    tokio::select! {
        ((), stderr, status) = ended => Ok(AgentExit { exit_code: status?.code(), stderr }),
        never = control => match never {},
    }
}

/// This ends only if the host or the link has.
async fn write_input(mut stdin: ChildStdin, order: &TurnOrder, mut paused: watch::Receiver<bool>) -> Result<()> {
    let mut line = serde_json::to_string(order)?;
    loop {
        stdin.write_all(format!("{line}\n").as_bytes()).await?;
        paused.changed().await?;
        line = serde_json::to_string(&*paused.borrow())?;
    }
}

//! Runs one turn of an agent as a child process that can be paused, interrupted and killed.

use std::convert::Infallible;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::adapter::Agent;
use super::tool_check::{Handling, ToolCheck};
use crate::pod::sandbox::Session;
use crate::shared::link::agent::AgentEvent;
use crate::shared::link::jobs::{AgentExit, EventFormat, Turn};
use crate::shared::link::protocol::Reply;
use crate::shared::text::shorten;

/// How long an interrupted agent has to report what it spent, before it is killed.
const INTERRUPT_GRACE: Duration = Duration::from_secs(3);
const MAX_STDERR_CHARS: usize = 2000;
const PIPES_EXIST: &str = "the child was started with three pipes";

pub struct TurnControls {
    pub interrupt: CancellationToken,
    pub paused: watch::Receiver<bool>,
}

/// Runs a turn, and hands its events to `send`. Dropping the future kills the agent.
pub async fn run_turn(
    agent: &dyn Agent,
    turn: Turn,
    session: &Session,
    controls: TurnControls,
    send: impl Fn(Reply),
) -> Result<AgentExit> {
    let mut child = spawn(agent, &turn, session)?;
    let group = ProcessGroup::of(&child).with_context(|| format!("{} has no process id", agent.name()))?;
    let group = &group;

    let (approval, approved) = oneshot::channel();
    let interrupt = controls.interrupt.clone();
    let approved = async { interrupt.run_until_cancelled(approved).await == Some(Ok(())) };
    let input = write_input(child.stdin.take().expect(PIPES_EXIST), agent, &turn.prompt, approved);

    let format = turn.events;
    let mut check = ToolCheck::AwaitingTools(approval);
    // The closure owns the check, so that the end of the output also ends the wait for an approval.
    let output = read_output(child.stdout.take().expect(PIPES_EXIST), agent, move |line, events| {
        match check.follow(&events) {
            Handling::Skip => return,
            Handling::ForwardAndKill => group.kill(),
            Handling::Forward => {}
        }
        replies(format, line, events).into_iter().for_each(&send);
    });

    let stderr = read_stderr(child.stderr.take().expect(PIPES_EXIST));
    let ended = async { tokio::join!(input, output, stderr, child.wait()) };
    tokio::select! {
        ((), (), stderr, status) = ended => Ok(AgentExit { exit_code: status?.code(), stderr }),
        never = group.obey(controls) => match never {},
    }
}

fn spawn(agent: &dyn Agent, turn: &Turn, session: &Session) -> Result<Child> {
    let mut command = agent.command(turn);
    // The agent passes its environment on to `bh mcp`.
    Session { pinned: turn.sandbox.clone(), ..session.clone() }.pass_to(&mut command);
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().with_context(|| format!("start {}", agent.name()))
}

/// Asks the agent for its tools, and gives it the prompt only if they are approved.
async fn write_input(mut stdin: ChildStdin, agent: &dyn Agent, prompt: &str, approved: impl Future<Output = bool>) {
    let written = async {
        stdin.write_all(agent.tools_request().as_bytes()).await?;
        if approved.await {
            stdin.write_all(agent.input(prompt).as_bytes()).await?;
        }
        io::Result::Ok(())
    };
    // If the agent exits without reading, its own words on stderr say more than a broken pipe.
    if let Err(error) = written.await {
        tracing::warn!(%error, "agent: the prompt was not read");
    }
}

/// Reads the agent's output to its end, and hands each line with its events to `take`.
async fn read_output(stdout: ChildStdout, agent: &dyn Agent, mut take: impl FnMut(Value, Vec<AgentEvent>)) {
    let mut lines = BufReader::new(stdout).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        let Ok(line) = serde_json::from_slice(&line) else { continue };
        let events = agent.events(&line);
        take(line, events);
    }
}

fn replies(format: EventFormat, line: Value, events: Vec<AgentEvent>) -> Vec<Reply> {
    match format {
        EventFormat::Native => vec![Reply::NativeEvent(line)],
        EventFormat::Neutral => events.into_iter().map(Reply::Event).collect(),
    }
}

async fn read_stderr(mut stderr: ChildStderr) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = stderr.read_to_end(&mut bytes).await {
        tracing::warn!(%error, "agent: stderr broke off");
    }
    shorten(String::from_utf8_lossy(&bytes).trim(), MAX_STDERR_CHARS)
}

/// The agent and its MCP server. Dropping this kills them, however the turn ends.
///
/// A signal fails only when its process has already ended, so those failures are ignored.
struct ProcessGroup {
    leader: Pid,
}

impl ProcessGroup {
    fn of(child: &Child) -> Option<Self> {
        let leader = Pid::from_raw(child.id()?.try_into().ok()?)?;
        Some(Self { leader })
    }

    /// Pauses and resumes the agent until it is interrupted, then stops it.
    async fn obey(&self, controls: TurnControls) -> Infallible {
        controls.interrupt.run_until_cancelled(self.follow_pauses(controls.paused)).await;
        // Claude Code reports what it spent after SIGINT, and after no other signal.
        self.signal_leader(Signal::INT);
        tokio::time::sleep(INTERRUPT_GRACE).await;
        self.kill();
        std::future::pending().await
    }

    /// Only the agent is paused, since only it spends. A tool call that is under way can still finish.
    async fn follow_pauses(&self, mut paused: watch::Receiver<bool>) {
        while paused.changed().await.is_ok() {
            let signal = if *paused.borrow() { Signal::STOP } else { Signal::CONT };
            self.signal_leader(signal);
        }
    }

    fn signal_leader(&self, signal: Signal) {
        let _ = kill_process(self.leader, signal);
    }

    fn kill(&self) {
        let _ = kill_process_group(self.leader, Signal::KILL);
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
    }
}

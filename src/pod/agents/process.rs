//! Runs one turn of the built-in agent as a child process.

use std::io;
use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::oneshot;

use super::adapter::Agent;
use super::process_group::{PIPES_EXIST, ProcessGroup, TurnControls, read_stderr};
use super::tool_check::{Handling, ToolCheck};
use crate::pod::sandbox::Session;
use crate::shared::link::agent::AgentEvent;
use crate::shared::link::jobs::{AgentExit, EventFormat, Turn};
use crate::shared::link::protocol::Reply;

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

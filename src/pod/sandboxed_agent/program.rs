//! Runs an agent's own program to its end, and reads what came of it.

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::try_join_all;
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::claude::SandboxedClaude;
use super::codex::Codex;
use super::conversation::Conversation;
use super::endpoint::Listening;
use super::invocation::{Invocation, PresetAdapter, TurnOrder};
use super::transfer::{self, Ended, Stdout};
use crate::pod::model::ToolLock;
use crate::pod::sandbox::Sandboxd;
use crate::shared::agents::{Preset, Program};
use crate::shared::link::agent::{AgentEvent, AgentOutcome, AgentResult};

const MAX_ANSWER_MIB: u64 = 1;
const MAX_LINE_BYTES: usize = 16 << 20;

pub enum AgentProgram {
    Preset(Box<dyn PresetAdapter>),
    Command(Vec<String>),
}

impl AgentProgram {
    pub fn new(program: &Program) -> Self {
        match program {
            Program::Preset(Preset::Codex) => Self::Preset(Box::new(Codex::default())),
            Program::Preset(Preset::ClaudeSandboxed) => Self::Preset(Box::new(SandboxedClaude)),
            Program::Command(command) => Self::Command(command.clone()),
        }
    }

    /// The operator's own program may have tools of its own, which can reach only its sandbox.
    pub fn lock(&self) -> Option<ToolLock> {
        match self {
            Self::Preset(adapter) => Some(adapter.lock()),
            Self::Command(_) => None,
        }
    }

    pub async fn run(
        &mut self,
        order: &TurnOrder,
        sandboxd: &Sandboxd,
        listening: &Listening,
        events: &mpsc::UnboundedSender<AgentEvent>,
    ) -> Result<AgentResult> {
        let Invocation { command, mut variables, stdin, files } = self.invocation(order, listening)?;
        variables.extend(listening.variables.clone());
        try_join_all(files.into_iter().map(|file| transfer::write_file(sandboxd, file))).await?;
        let read = async |stdout| match self {
            Self::Preset(adapter) => read_events(&mut **adapter, stdout, events).await,
            Self::Command(_) => read_answer(stdout).await.map(Some),
        };
        judge(transfer::run(sandboxd, command, variables, stdin.into(), read).await?)
    }

    /// The operator's own program keeps none.
    pub fn conversation(&self, order: &TurnOrder) -> Option<Conversation> {
        let Self::Preset(adapter) = self else { return None };
        Some(Conversation { pattern: adapter.conversation_pattern(), in_brain: order.conversation_file.clone() })
    }

    fn invocation(&self, order: &TurnOrder, listening: &Listening) -> Result<Invocation> {
        match self {
            Self::Preset(adapter) => {
                let conversation = order.turn.resume.then(|| std::fs::read(&order.conversation_file));
                let conversation = conversation.transpose().context("read the conversation")?;
                adapter.invocation(order, &listening.addresses, conversation.map(Bytes::from))
            }
            Self::Command(command) => Ok(Invocation {
                command: command.clone(),
                variables: [("BH_INSTRUCTIONS".into(), order.instructions())].into(),
                stdin: order.turn.prompt.clone(),
                files: Vec::new(),
            }),
        }
    }
}

async fn read_answer(stdout: Stdout) -> Result<AgentResult> {
    let answer = transfer::read_at_most(MAX_ANSWER_MIB, "its answer", stdout).await?;
    Ok(AgentResult::new(AgentOutcome::Answered(String::from_utf8_lossy(&answer).trim_end().to_owned())))
}

/// The brain sees the calls of the tools and of the model for itself, so the program's account of them is dropped.
async fn read_events(
    adapter: &mut dyn PresetAdapter,
    stdout: Stdout,
    events: &mpsc::UnboundedSender<AgentEvent>,
) -> Result<Option<AgentResult>> {
    let mut result = None;
    let mut lines = FramedRead::new(stdout, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
    while let Some(line) = lines.try_next().await.context("read its output")? {
        let Ok(line) = serde_json::from_str(&line) else { continue };
        for event in adapter.events(&line) {
            match event {
                AgentEvent::Started { .. } | AgentEvent::Text(_) => events.send(event)?,
                AgentEvent::Finished(mut finished) => {
                    if let AgentOutcome::Failed(reason) = finished.outcome {
                        finished.outcome = AgentOutcome::FailedInSandbox(reason);
                    }
                    result = Some(finished);
                }
                _ => {}
            }
        }
    }
    Ok(result)
}

fn judge(ended: Ended<Option<AgentResult>>) -> Result<AgentResult> {
    let Ended { read, exit_code, stderr } = ended;
    let last_words = if stderr.is_empty() { String::new() } else { format!(". Its stderr ends with:\n{stderr}") };
    match read {
        Some(result) if exit_code == 0 || !matches!(result.outcome, AgentOutcome::Answered(_)) => Ok(result),
        None if exit_code == 0 => bail!("its program ended without a result{last_words}"),
        _ => bail!("its program ended with exit code {exit_code}{last_words}"),
    }
}

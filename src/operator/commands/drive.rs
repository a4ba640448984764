//! `bh drive`: gives the agent a turn, or holds a chat with it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use futures::FutureExt;
use serde::Serialize;

use super::arguments::{WorkspaceArguments, parse_duration};
use super::context::Context;
use super::prompt;
use super::session_output::{SessionOutput, close_unused};
use crate::operator::changes::{Review, review_changes};
use crate::operator::session::{ActiveSession, AgentChoice, SessionKind, SessionOptions, SessionView, TurnLimits};
use crate::operator::store::Store;
use crate::operator::target::Target;
use crate::operator::turn::{AnswerSchema, TurnReport};
use crate::operator::ui::{Exit, Failure, LineEditor, Printer};
use crate::shared::agents::AgentName;
use crate::shared::input::{self, KIB};
use crate::shared::role::RoleName;
use crate::shared::signals::Signals;

/// The instructions are part of the briefing, whose size has a bound.
const MAX_INSTRUCTIONS_BYTES: u64 = 32 * KIB;

#[derive(clap::Args)]
pub struct Drive {
    /// What to ask, followed by any piped input. With neither, a chat
    prompt: Option<String>,
    #[command(flatten)]
    folder: WorkspaceArguments,
    /// Give the turn to this agent of bh.toml
    #[arg(long, value_name = "NAME")]
    agent: Option<AgentName>,
    /// Work in this role of bh.toml
    #[arg(long, value_name = "NAME")]
    role: Option<RoleName>,
    /// Start or continue the session of this name
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Add this file to the model's system prompt
    #[arg(long, value_name = "FILE")]
    instructions: Option<PathBuf>,
    /// Require a JSON answer that fits this schema
    #[arg(long, value_name = "FILE")]
    json_schema: Option<PathBuf>,
    /// Stop a turn after this long, such as 90s or 15m
    #[arg(long, default_value = "30m", value_parser = parse_duration, value_name = "TIME")]
    timeout: Duration,
    /// Stop after this many model calls
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    max_turns: Option<u32>,
    /// Stop after the model call that spends this much
    #[arg(long, value_parser = parse_budget, value_name = "USD")]
    max_budget_usd: Option<f64>,
    /// With --agent, stop after the model call that uses this many tokens
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..), value_name = "N")]
    max_tokens: Option<u64>,
    /// Leave the turn's sandboxes until they expire
    #[arg(long)]
    keep: bool,
}

enum Mode {
    OneTurn { prompt: String },
    Chat,
}

/// What holds for each turn of a run.
struct Terms {
    limits: TurnLimits,
    instructions: Vec<String>,
    schema: Option<AnswerSchema>,
}

/// The result of one turn with `--output json`.
#[derive(Serialize)]
struct DriveOutput<'a> {
    #[serde(flatten)]
    report: &'a TurnReport,
    #[serde(flatten)]
    session: SessionOutput<'a>,
}

impl Drive {
    pub(super) async fn run(self, context: &Context, signals: &mut Signals) -> Result<Exit> {
        let printer = &context.printer;
        let terms = self.terms()?;
        let mode = signals.interrupt(self.mode(printer)).await?;
        let target = signals.interrupt(context.target()).await?;
        let talk = async |store: &Store, signals: &mut Signals| {
            let view = SessionView::new(printer);
            let session = signals.interrupt(self.open(&target, store, &view)).await?;
            self.talk(session, mode, &terms, signals, printer).await
        };
        Store::with(target.settings.store.as_ref(), printer, signals, talk).await?;
        Ok(Exit::Success)
    }

    async fn talk(
        &self,
        mut session: ActiveSession<'_>,
        mode: Mode,
        terms: &Terms,
        signals: &mut Signals,
        printer: &Printer,
    ) -> Result<()> {
        if let Err(error) = signals.interrupt(self.prepare(&mut session, &mode, terms.limits)).await {
            close_unused(session, signals, printer).await;
            return Err(error);
        }
        if session.state().is_folder_elsewhere {
            printer.note("the session's folder is on another machine, so no edit of yours is sent without --workspace");
        }
        if session.agent_forgets() && (self.session.is_some() || matches!(mode, Mode::Chat)) {
            printer
                .note("this agent keeps no conversation: each turn has the sandbox's files, and only its own prompt");
        }
        let talked = match mode {
            Mode::OneTurn { prompt } => terms.turn(&mut session, prompt, signals, printer).await.map(Some),
            Mode::Chat => terms.chat(&mut session, signals, printer).await.map(|()| None),
        };
        finish(session, talked, signals, printer).await
    }

    fn terms(&self) -> Result<Terms> {
        let schema = self.json_schema.as_deref().map(AnswerSchema::read).transpose()?;
        let mut instructions = Vec::new();
        if let Some(file) = &self.instructions {
            instructions.push(read_instructions(file)?);
        }
        instructions.extend(schema.as_ref().map(AnswerSchema::instruction));
        let limits = TurnLimits {
            timeout: self.timeout,
            max_turns: self.max_turns,
            max_budget_usd: self.max_budget_usd,
            max_tokens: self.max_tokens,
        };
        Ok(Terms { limits, instructions, schema })
    }

    async fn mode(&self, printer: &Printer) -> Result<Mode> {
        if self.prompt.is_none() && printer.can_ask() && !printer.is_json() {
            return Ok(Mode::Chat);
        }
        Ok(Mode::OneTurn { prompt: prompt::read(self.prompt.as_deref(), printer).await? })
    }

    async fn open<'a>(&self, target: &Target, store: &Store, view: &'a SessionView<'_>) -> Result<ActiveSession<'a>> {
        let kind = match &self.session {
            Some(name) => SessionKind::Named(store.lock_session(target, &name.parse()?).await?),
            None => SessionKind::Unnamed { purpose: "drive", keep: self.keep },
        };
        let agent = self.agent.map(|name| {
            let declared = target.settings.agents.get(&name);
            AgentChoice {
                name,
                usual_role: declared.and_then(|rules| rules.roles.first()).copied().unwrap_or_default(),
            }
        });
        let options = SessionOptions { agent, ..self.folder.session(kind, self.role) };
        ActiveSession::open(options, store.services(target, view)?).await
    }

    async fn prepare(&self, session: &mut ActiveSession<'_>, mode: &Mode, limits: TurnLimits) -> Result<()> {
        session.require_agent(limits)?;
        if self.needs_own_sandbox(mode) {
            session.prepare().await?;
            session.restore_history().await?;
        }
        Ok(())
    }

    /// A single turn with nothing to keep lets the agent claim its own sandboxes.
    fn needs_own_sandbox(&self, mode: &Mode) -> bool {
        matches!(mode, Mode::Chat) || self.session.is_some() || self.folder.has_files()
    }
}

impl Terms {
    async fn turn(
        &self,
        session: &mut ActiveSession<'_>,
        prompt: String,
        signals: &mut Signals,
        printer: &Printer,
    ) -> Result<TurnReport> {
        signals.interrupt(session.send_local_edits().map(Ok)).await?;
        let mut report = session.turn(prompt, &self.instructions, self.limits, signals.next()).await?;
        if let Some(schema) = &self.schema {
            report.require(schema);
        }
        if !printer.is_json() {
            print_answer(&report, printer);
        }
        printer.note(report.summary());
        Ok(report)
    }

    /// Ctrl-C stops a turn. At the prompt, it ends the chat.
    async fn chat(&self, session: &mut ActiveSession<'_>, signals: &mut Signals, printer: &Printer) -> Result<()> {
        let editor = LineEditor::new()?;
        printer.note("Type a message. Ctrl-C stops a turn, and Ctrl-D ends the chat.\n");
        while let Some(message) = signals.interrupt(editor.read()).await? {
            if session.is_taken_over() {
                bail!("another bh has taken the session over");
            }
            if message.is_empty() {
                continue;
            }
            if let Err(failure) = prompt::check(&message) {
                printer.warn(failure);
                continue;
            }
            signals.interrupt(session.recheck_sandbox()).await?;
            match self.turn(session, message, signals, printer).await?.outcome {
                Ok(_) => {}
                Err(failure) if signals.must_exit() || session.is_taken_over() => bail!(failure),
                Err(failure) => printer.failure(&failure),
            }
            // Further answers would be lost.
            if printer.stdout().failure().is_some() {
                break;
            }
            signals.forget_ctrl_c();
            signals.interrupt(session.pause().map(Ok)).await?;
            printer.note("");
        }
        Ok(())
    }
}

fn print_answer(report: &TurnReport, printer: &Printer) {
    if let Some(value) = &report.structured_answer {
        printer.json(value);
    } else if let Ok(answer) = &report.outcome {
        printer.data(answer);
    }
}

fn parse_budget(text: &str) -> Result<f64, &'static str> {
    match text.parse::<f64>() {
        Ok(budget) if budget.is_finite() && budget > 0.0 => Ok(budget),
        _ => Err("expected an amount above zero"),
    }
}

fn read_instructions(file: &Path) -> Result<String> {
    let text = input::read_document(file, MAX_INSTRUCTIONS_BYTES);
    let text = text.with_context(|| Failure::usage(format!("read the instructions in {}", file.display())))?;
    Ok(format!("The user's instructions:\n{}", text.trim_end()))
}

/// Ends the session however the talk went, and shows what came of it. A chat has no report.
async fn finish(
    session: ActiveSession<'_>,
    talked: Result<Option<TurnReport>>,
    signals: &mut Signals,
    printer: &Printer,
) -> Result<()> {
    let mut output = SessionOutput::of(&session);
    let mut end = session.collect_and_close(signals).await;
    if let Some(collected) = &mut end.changes {
        // An interrupted chat still has a read of stdin waiting, which would take the answer to a question.
        let review = if talked.is_ok() && !signals.must_exit() { Review::Ask } else { Review::Announce };
        signals.interrupt(review_changes(collected, review, printer)).await?;
        output.add(collected);
    }
    let talked = match talked {
        Ok(Some(report)) => {
            if printer.is_json() {
                printer.json(&DriveOutput { report: &report, session: output });
            }
            report.outcome.map(drop).map_err(Into::into)
        }
        Ok(None) => Ok(()),
        Err(error) => Err(error),
    };
    printer.first_failure([talked, end.collected, end.closed])
}

//! `bh drive`: gives the agent a turn, or holds a chat with it.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use futures::FutureExt;
use serde::Serialize;
use tokio::io::AsyncReadExt;

use super::arguments::parse_duration;
use super::context::Context;
use crate::operator::changes::{ChangeSet, ChangeSetReport, LeftOut, Review, review_changes};
use crate::operator::session::{
    ActiveSession, LocalStore, SessionKind, SessionOptions, SessionServices, SessionStore, SessionView, TurnLimits,
};
use crate::operator::target::Target;
use crate::operator::turn::TurnReport;
use crate::operator::ui::{Exit, Failure, Printer};
use crate::shared::ids::{ClaimName, SessionId};
use crate::shared::signals::Signals;

const MAX_PROMPT_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Drive {
    /// What to ask. Without it, stdin is read; on a terminal, that is a chat
    prompt: Option<String>,
    /// Put this folder in the sandbox, and bring changes back as a change set
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Start or continue a conversation and a sandbox of this name
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Stop a turn after this long, such as 90s or 15m
    #[arg(long, default_value = "30m", value_parser = parse_duration, value_name = "TIME")]
    timeout: Duration,
    /// Stop after this many model calls
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    max_turns: Option<u32>,
    /// Stop once this much is spent. It is checked after each model call
    #[arg(long, value_parser = parse_budget, value_name = "USD")]
    max_budget_usd: Option<f64>,
    /// Leave the turn's sandboxes until they expire
    #[arg(long)]
    keep: bool,
}

enum Mode {
    OneTurn { prompt: String },
    Chat,
}

/// The result of one turn with `--output json`.
#[derive(Serialize)]
struct DriveOutput<'a> {
    #[serde(flatten)]
    report: &'a TurnReport,
    #[serde(flatten)]
    session: SessionOutput,
    /// These fields are missing unless a workspace was collected.
    #[serde(flatten)]
    collected: Option<CollectedOutput<'a>>,
}

#[derive(Serialize)]
struct SessionOutput {
    session: SessionId,
    claim: Option<ClaimName>,
    left_out: LeftOut,
}

#[derive(Serialize)]
struct CollectedOutput<'a> {
    change_set: Option<ChangeSetReport<'a>>,
}

impl SessionOutput {
    fn of(session: &ActiveSession) -> Self {
        let state = session.state();
        Self { session: state.id.clone(), claim: state.claim().cloned(), left_out: session.left_out().clone() }
    }
}

impl Drive {
    pub(super) async fn run(self, context: &Context, signals: &mut Signals) -> Result<Exit> {
        let printer = &context.printer;
        let mode = signals.interrupt(self.mode(printer)).await?;
        let target = signals.interrupt(context.target()).await?;
        let view = SessionView::new(printer);
        let mut session = signals.interrupt(self.open(&target, &view)).await?;
        if self.needs_own_sandbox(&mode)
            && let Err(error) = signals.interrupt(prepare(&mut session)).await
        {
            if let Err(unclosed) = signals.interrupt(session.close()).await {
                printer.warn(unclosed);
            }
            return Err(error);
        }
        let talked = match mode {
            Mode::OneTurn { prompt } => self.turn(&mut session, prompt, signals, printer).await.map(Some),
            Mode::Chat => self.chat(&mut session, signals, printer).await.map(|()| None),
        };
        finish(session, talked, signals, printer).await?;
        Ok(Exit::Success)
    }

    async fn mode(&self, printer: &Printer) -> Result<Mode> {
        let prompt = match self.prompt.as_deref() {
            Some("-") => read_stdin().await?,
            Some(prompt) => prompt.to_owned(),
            None if !std::io::stdin().is_terminal() => read_stdin().await?,
            None if printer.can_ask() && !printer.is_json() => return Ok(Mode::Chat),
            None => String::new(),
        };
        if prompt.trim().is_empty() || prompt.len() > MAX_PROMPT_BYTES {
            bail!(unusable_prompt());
        }
        Ok(Mode::OneTurn { prompt })
    }

    async fn open<'a>(&self, target: &Target, view: &'a SessionView<'_>) -> Result<ActiveSession<'a>> {
        let kind = match &self.session {
            Some(name) => SessionKind::Named(LocalStore::of(target)?.lock(&name.parse()?)?),
            None => SessionKind::Unnamed { purpose: "drive", keep: self.keep },
        };
        let options = SessionOptions { kind, folder: self.workspace.as_deref() };
        ActiveSession::open(options, SessionServices::of(target, view)?).await
    }

    /// A single turn with nothing to keep lets the agent claim its own sandboxes.
    fn needs_own_sandbox(&self, mode: &Mode) -> bool {
        matches!(mode, Mode::Chat) || self.session.is_some() || self.workspace.is_some()
    }

    async fn turn(
        &self,
        session: &mut ActiveSession<'_>,
        prompt: String,
        signals: &mut Signals,
        printer: &Printer,
    ) -> Result<TurnReport> {
        let limits =
            TurnLimits { timeout: self.timeout, max_turns: self.max_turns, max_budget_usd: self.max_budget_usd };
        let report = session.turn(prompt, limits, signals.next()).await?;
        if let Ok(answer) = &report.outcome
            && !printer.is_json()
        {
            printer.data(answer);
        }
        printer.note(report.summary());
        Ok(report)
    }

    /// Ctrl-C stops a turn. At the prompt, it ends the chat.
    async fn chat(&self, session: &mut ActiveSession<'_>, signals: &mut Signals, printer: &Printer) -> Result<()> {
        printer.note("Type a message. Ctrl-C stops a turn, and Ctrl-D ends the chat.");
        while let Some(prompt) = signals.interrupt(printer.ask("\n>")).await? {
            if prompt.is_empty() {
                continue;
            }
            signals.interrupt(session.recheck_sandbox()).await?;
            match self.turn(session, prompt, signals, printer).await?.outcome {
                Ok(_) => {}
                Err(failure) if signals.must_exit() => bail!(failure),
                Err(failure) => printer.failure(&failure),
            }
            // Further answers would be lost.
            if printer.stdout().failure().is_some() {
                break;
            }
            signals.forget_ctrl_c();
            signals.interrupt(session.pause().map(Ok)).await?;
        }
        // The cursor is still behind the prompt.
        printer.note("");
        Ok(())
    }
}

fn parse_budget(text: &str) -> Result<f64, &'static str> {
    match text.parse::<f64>() {
        Ok(budget) if budget.is_finite() && budget > 0.0 => Ok(budget),
        _ => Err("expected an amount above zero"),
    }
}

async fn read_stdin() -> Result<String> {
    let unreadable = || Failure::usage("read the prompt from stdin");
    let mut prompt = Vec::new();
    tokio::io::stdin().take(MAX_PROMPT_BYTES as u64 + 1).read_to_end(&mut prompt).await.with_context(unreadable)?;
    // The cut may have split a character, so the length is judged first.
    if prompt.len() > MAX_PROMPT_BYTES {
        bail!(unusable_prompt());
    }
    String::from_utf8(prompt).with_context(unreadable)
}

fn unusable_prompt() -> Failure {
    Failure::usage("the prompt is empty or over 4 MiB").hint("bh drive \"PROMPT\"")
}

async fn prepare(session: &mut ActiveSession<'_>) -> Result<()> {
    session.prepare().await?;
    session.restore_history().await
}

/// Ends the session however the talk went, and shows what came of it. A chat has no report.
async fn finish(
    session: ActiveSession<'_>,
    talked: Result<Option<TurnReport>>,
    signals: &mut Signals,
    printer: &Printer,
) -> Result<()> {
    let session_output = SessionOutput::of(&session);
    let mut end = session.collect_and_close(signals).await;
    let mut collected_output = None;
    if let Some(collected) = &mut end.changes {
        // An interrupted chat still has a read of stdin waiting, which would take the answer to a question.
        let review = if talked.is_ok() && !signals.must_exit() { Review::Ask } else { Review::Announce };
        signals.interrupt(review_changes(collected, review, printer)).await?;
        collected_output = Some(CollectedOutput { change_set: collected.set.as_ref().map(ChangeSet::report) });
    }
    let talked = match talked {
        Ok(Some(report)) => {
            if printer.is_json() {
                printer.json(&DriveOutput { report: &report, session: session_output, collected: collected_output });
            }
            report.outcome.map(drop).map_err(Into::into)
        }
        Ok(None) => Ok(()),
        Err(error) => Err(error),
    };
    printer.first_failure([talked, end.collected, end.closed])
}

//! `bh drive`: gives the agent a turn, or holds a chat with it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;

use super::arguments::{WorkspaceArguments, parse_duration};
use super::conclusion::Conclusion;
use super::context::Context;
use super::prompt;
use super::runs::{Detachment, caller_of};
use super::talk::{Mode, Talk, Terms};
use crate::operator::approvals::Announcer;
use crate::operator::runs::{Recorder, Records, RunId, RunRecord, StoredHistory};
use crate::operator::session::{AgentChoice, InstallFolder, SessionKind, SessionOptions, SessionView, TurnLimits};
use crate::operator::settings::parse;
use crate::operator::store::Store;
use crate::operator::target::Target;
use crate::operator::turn::{AnswerSchema, Ending};
use crate::operator::ui::{Exit, Failure, Printer};
use crate::shared::agents::AgentName;
use crate::shared::ids::HistoryName;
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
    /// Share the policy's history with other runs of this name
    #[arg(long, value_name = "NAME")]
    history: Option<HistoryName>,
    /// Leave the turn to a Job in the cluster, and print its id
    #[arg(long, conflicts_with_all = ["session", "keep", "git_history"])]
    detach: bool,
}

impl Drive {
    pub(super) async fn run(self, context: &Context, signals: &mut Signals) -> Result<Exit> {
        let printer = &context.printer;
        let terms = self.terms()?;
        let mode = signals.interrupt(self.mode(printer)).await?;
        let target = signals.interrupt(context.target()).await?;
        let drive = async |store: &Store, signals: &mut Signals| match mode {
            Mode::OneTurn { prompt } if self.detach => {
                signals.interrupt(self.detachment(prompt, terms, &target).start(&target, store, printer)).await
            }
            mode => self.attend(mode, terms, &target, store, signals, printer).await,
        };
        Store::with(target.settings.store.as_ref(), printer, signals, drive).await?;
        Ok(Exit::Success)
    }

    async fn attend(
        &self,
        mode: Mode,
        terms: Terms,
        target: &Target,
        store: &Store,
        signals: &mut Signals,
        printer: &Printer,
    ) -> Result<()> {
        let announcer = Announcer::new(target, printer)?.asking();
        let recorder = signals.interrupt(self.begin_record(&mode, target, store, printer)).await?;
        let talk = Talk {
            // A single turn with nothing to keep lets the agent claim its own sandboxes.
            needs_own_sandbox: matches!(mode, Mode::Chat) || self.session.is_some() || self.folder.has_files(),
            mode,
            terms,
            history: None,
            cancel: None,
            announcer,
            recorder: &recorder,
            printer,
        };
        let conclusion = tokio::select! {
            conclusion = self.talk(talk, target, store, signals) => conclusion,
            never = recorder.show_signs_of_life() => match never {},
        };
        let conclusion = conclusion.unwrap_or_else(|error| Conclusion::of_error(error, Ending::Failed));
        recorder.update(|record| conclusion.write_to(record));
        conclusion.outcome
    }

    async fn begin_record(&self, mode: &Mode, target: &Target, store: &Store, printer: &Printer) -> Result<Recorder> {
        let record = RunRecord::new(RunId::random(), caller_of(target).await?);
        let recorder = Recorder::new(Records::open(store, &InstallFolder::of(target)?)?, record, printer);
        recorder.update(|record| {
            record.started = Some(Timestamp::now());
            record.role = self.role.unwrap_or_default();
            record.agent = self.agent;
            if let Mode::OneTurn { prompt } = mode {
                record.set_prompt(prompt);
            }
        });
        Ok(recorder)
    }

    async fn talk(
        &self,
        mut talk: Talk<'_>,
        target: &Target,
        store: &Store,
        signals: &mut Signals,
    ) -> Result<Conclusion> {
        let kind = match &self.session {
            Some(name) => SessionKind::Named(signals.interrupt(store.lock_session(target, &name.parse()?)).await?),
            None => SessionKind::Unnamed { purpose: "drive", keep: self.keep },
        };
        let earlier = match &kind {
            SessionKind::Named(stored) => stored.state()?,
            _ => None,
        };
        if let Some(name) = self.history.clone().or(earlier.and_then(|state| state.history)) {
            let install = InstallFolder::of(target)?;
            let run = talk.recorder.record().id;
            talk.history = Some(signals.interrupt(StoredHistory::fetch(store, &install, name, &run)).await?);
        }
        let options = SessionOptions { agent: self.agent(target), ..self.folder.session(kind, self.role) };
        let view = SessionView::new(talk.printer);
        Ok(Box::pin(talk.run(options, store.services(target, &view)?, signals)).await)
    }

    fn detachment(&self, prompt: String, terms: Terms, target: &Target) -> Detachment<'_> {
        Detachment {
            prompt,
            terms,
            role: self.role.or(self.agent(target).map(|agent| agent.usual_role)).unwrap_or_default(),
            agent: self.agent,
            history: self.history.clone(),
            folders: &self.folder,
        }
    }

    fn agent(&self, target: &Target) -> Option<AgentChoice> {
        let name = self.agent?;
        let usual_role = target.settings.agents.get(&name).and_then(|rules| rules.roles.first()).copied();
        Some(AgentChoice { name, usual_role: usual_role.unwrap_or_default() })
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
        if self.prompt.is_none() && !self.detach && printer.can_ask() && !printer.is_json() {
            return Ok(Mode::Chat);
        }
        Ok(Mode::OneTurn { prompt: prompt::read(self.prompt.as_deref(), printer).await? })
    }
}

fn parse_budget(text: &str) -> Result<f64, String> {
    parse::dollars(text).map_err(|expected| format!("expected {expected}"))
}

fn read_instructions(file: &Path) -> Result<String> {
    let text = input::read_document(file, MAX_INSTRUCTIONS_BYTES);
    let text = text.with_context(|| Failure::usage(format!("read the instructions in {}", file.display())))?;
    Ok(format!("The user's instructions:\n{}", text.trim_end()))
}

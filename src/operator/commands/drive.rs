use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use serde_json::json;
use tokio::io::AsyncReadExt;

use super::{Context, changes, parse_duration};
use crate::operator::session::{Harvest, Live, Wanted};
use crate::operator::turn::run::Report;
use crate::operator::ui::Printer;
use crate::operator::ui::{Exit, Failure};
use crate::shared::link::protocol::Turn;
use crate::shared::signals::Signals;

const MAX_PROMPT_BYTES: u64 = 4 << 20;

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

fn parse_budget(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|budget: &f64| budget.is_finite() && *budget > 0.0).ok_or("expected an amount above zero")
}

/// Collects the changes, then ends the session. If they cannot be collected, the sandbox stays.
pub async fn wind_up(mut live: Live<'_>, signals: &mut Signals) -> (Result<Harvest>, Result<()>) {
    signals.forget_ctrl_c();
    match signals.interrupt(live.harvest()).await {
        Ok(harvest) => (Ok(harvest), signals.interrupt(live.close()).await),
        Err(error) => (Err(live.abandon(error).await), Ok(())),
    }
}

impl Drive {
    /// `None` for a chat.
    async fn prompt(&self, printer: &Printer) -> Result<Option<String>> {
        let mut prompt = self.prompt.clone().filter(|prompt| prompt != "-").unwrap_or_default();
        if self.prompt.as_ref().map_or(!std::io::stdin().is_terminal(), |prompt| prompt == "-") {
            let mut stdin = tokio::io::stdin().take(MAX_PROMPT_BYTES + 1);
            stdin.read_to_string(&mut prompt).await.context(Failure::usage("read the prompt from stdin"))?;
        } else if self.prompt.is_none() && printer.can_ask() && !printer.is_json() {
            return Ok(None);
        }
        if prompt.trim().is_empty() || prompt.len() as u64 > MAX_PROMPT_BYTES {
            bail!(Failure::usage("the prompt is empty or over 4 MiB").hint("bh drive \"PROMPT\""));
        }
        Ok(Some(prompt))
    }

    async fn turn(
        &self,
        live: &mut Live<'_>,
        prompt: String,
        signals: &mut Signals,
        printer: &Printer,
    ) -> Result<Report> {
        let asked = Turn { prompt, max_turns: self.max_turns, max_budget_usd: self.max_budget_usd, ..Turn::default() };
        let report = live.turn(asked, self.timeout, signals.next()).await?;
        if let Some(answer) = report.answer.as_ref().filter(|_| !printer.is_json()) {
            printer.data(answer);
        }
        printer.note(report.summary());
        Ok(report)
    }

    /// Ctrl-C stops a turn; at the prompt, it ends the chat.
    async fn chat(&self, live: &mut Live<'_>, signals: &mut Signals, printer: &Printer) -> Result<()> {
        printer.note("Type a message. Ctrl-C stops a turn, and Ctrl-D ends the chat.");
        while let Some(prompt) = signals.interrupt(printer.ask("\n>")).await? {
            if prompt.is_empty() {
                continue;
            }
            signals.interrupt(futures::FutureExt::map(live.revisit(), Ok)).await?;
            match self.turn(live, prompt, signals, printer).await?.failure {
                Some(failure) if signals.must_exit() => bail!(failure),
                Some(failure) => printer.failure(&failure),
                None => {}
            }
        }
        printer.note("");
        Ok(())
    }

    pub(super) async fn run(self, context: &Context, signals: &mut Signals) -> Result<Exit> {
        let printer = &context.printer;
        let prompt = signals.interrupt(self.prompt(printer)).await?;
        let target = signals.interrupt(context.target()).await?;
        let wanted = Wanted {
            purpose: "drive",
            name: self.session.as_deref(),
            folder: self.workspace.as_deref(),
            keep: self.keep,
        };
        let mut live = signals.interrupt(Live::open(&target, wanted, printer)).await?;
        if prompt.is_none() || self.session.is_some() || self.workspace.is_some() {
            let prepare = async {
                live.prepare().await?;
                live.recall().await
            };
            if let Err(error) = signals.interrupt(prepare).await {
                signals.interrupt(live.close()).await.unwrap_or_else(|error| printer.warn(error));
                return Err(error);
            }
        }
        let talked = match prompt {
            Some(prompt) => self.turn(&mut live, prompt, signals, printer).await.map(Some),
            None => self.chat(&mut live, signals, printer).await.map(|()| None),
        };
        let (has_workspace, mut summary) = (
            live.record.folder.is_some(),
            json!({"session": live.record.id, "claim": live.record.claim, "left_out": live.left_out}),
        );
        let (mut harvest, closed) = wind_up(live, signals).await;
        if let Some(harvest) = harvest.as_mut().ok().filter(|_| has_workspace) {
            summary["change_set"] = changes::report(harvest);
            // An interrupted chat still has a read of stdin waiting, which would take the answer.
            let may_ask = talked.is_ok() && !signals.must_exit();
            signals.interrupt(changes::offer(harvest, may_ask, printer)).await?;
        }
        if let (Ok(Some(report)), true) = (&talked, printer.is_json()) {
            let fields = [json!(report), summary].into_iter().filter_map(|part| part.as_object().cloned()).flatten();
            printer.json(&fields.collect::<serde_json::Map<_, _>>());
        }
        let talked = talked
            .and_then(|report| report.and_then(|report| report.failure).map_or(Ok(()), |failure| Err(failure.into())));
        printer.first_failure([talked, harvest.map(drop), closed]).map(|()| Exit::Success)
    }
}

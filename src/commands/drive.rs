use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use tokio::io::AsyncReadExt;

use super::{Context, parse_duration};
use crate::agent::{Remote, turn};
use crate::link::protocol::{Open, Turn};
use crate::report::text::{count, duration};
use crate::report::{Exit, Failure};
use crate::signals::Signals;

const MOST_PROMPT_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
pub struct Drive {
    /// What to ask. Without it, or with -, stdin is read
    prompt: Option<String>,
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

impl Drive {
    async fn prompt(&self) -> Result<String> {
        let mut prompt = self.prompt.clone().filter(|prompt| prompt != "-").unwrap_or_default();
        if self.prompt.as_ref().map_or(!std::io::stdin().is_terminal(), |prompt| prompt == "-") {
            tokio::io::stdin()
                .take(MOST_PROMPT_BYTES + 1)
                .read_to_string(&mut prompt)
                .await
                .context(Failure::usage("read the prompt from stdin"))?;
        }
        if prompt.trim().is_empty() || prompt.len() as u64 > MOST_PROMPT_BYTES {
            bail!(Failure::usage("the prompt is empty or over 4 MiB").next("bh drive \"PROMPT\""));
        }
        Ok(prompt)
    }

    pub(super) async fn run(self, context: &Context, signals: &mut Signals) -> Result<Exit> {
        let (printer, prompt) = (&context.printer, signals.interrupt(self.prompt()).await?);
        let target = signals.interrupt(context.target()).await?;
        let remote = signals
            .interrupt(Remote::open(
                target.kube()?,
                target.namespace(),
                Open { keep: self.keep, ..Open::once("drive") },
            ))
            .await?;
        let asked = Turn {
            prompt,
            max_turns: self.max_turns,
            max_budget_usd: self.max_budget_usd,
            conversation: turn::new_conversation(),
            ..Turn::default()
        };
        let report = turn::run(&remote, asked, self.timeout, signals.next(), printer).await;
        let released = signals.interrupt(remote.close()).await;
        let report = report?;
        printer.result(&report, || report.answer.clone().unwrap_or_default());
        printer.note(report.summary());
        match released? {
            _ if self.keep => printer.note(format!(
                "any sandbox is kept for about {}; see `bh status`",
                duration(remote.config.limits.lease_seconds as i64)
            )),
            released if released.is_empty() => {}
            released => printer.note(format!("released {}", count(released.len(), "claim"))),
        }
        report.failure.map_or(Ok(Exit::Success), |failure| Err(failure.into()))
    }
}

//! `bh installs prune`: runs `cleanup` on each install that is old enough.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use futures::{StreamExt, stream};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::arguments::parse_duration;
use super::context::Context;
use super::recover::recover_while_possible;
use crate::operator::install::fleet::{Candidate, Fleet, InstallId, Place, Selection, State};
use crate::operator::install::removal::RemovalReport;
use crate::operator::ui::{Exit, Failure, Printer};
use crate::shared::text::{count, duration, join};
use crate::shared::time::elapsed;

/// A removal mostly waits for pods and a namespace to go, and more at once would meet IAM's rate limit.
const MAX_CONCURRENT_INSTALLS: usize = 6;

#[derive(clap::Args)]
pub struct Prune {
    /// Only the installs that are older than this, such as 8h or 7d
    #[arg(long, value_name = "TIME", value_parser = parse_age)]
    older_than: Duration,
    /// Only the installs whose namespace starts with this
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    namespace_prefix: Option<String>,
    /// Also the installs on the account's other clusters
    #[arg(long)]
    all_clusters: bool,
    /// Also the installs in which a turn or a command is running
    #[arg(long)]
    interrupt: bool,
    /// Do not ask. Required without a terminal
    #[arg(long, short)]
    yes: bool,
    /// Print the plan and write nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    dry_run: bool,
    installs: Vec<CandidateReport<'a>>,
    unseen: &'a [String],
}

#[derive(Serialize)]
struct CandidateReport<'a> {
    #[serde(flatten)]
    id: &'a InstallId,
    outcome: Outcome,
    reason: Option<&'a str>,
    plan: Option<RemovalReport<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Kept,
    Planned,
    Removed,
    Left,
}

impl Prune {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let printer = &context.printer;
        if !(self.yes || self.dry_run || printer.can_ask()) {
            bail!(Failure::usage("prune asks first, and there is no terminal to ask on").hint("pass --yes"));
        }
        let cutoff = Timestamp::now() - self.older_than;
        let selection = Selection { cutoff, all_clusters: self.all_clusters, interrupt: self.interrupt };
        let place = Place::locate(context.settings()?).await?;
        let fleet = Fleet::search(&place, printer).await;
        let entries = fleet.entries(self.namespace_prefix.as_deref().unwrap_or_default());
        let planning = entries.into_iter().map(|entry| Candidate::plan(entry, &fleet, &place, &selection, printer));
        let mut candidates: Vec<Candidate> = stream::iter(planning).buffered(MAX_CONCURRENT_INSTALLS).collect().await;

        if self.dry_run {
            printer.result(&self.report(&candidates, &fleet), || plan_text(&candidates));
            warn_of_losses(&candidates);
            printer.note("nothing was changed; run it without --dry-run to apply this");
        } else {
            printer.note(plan_text(&candidates));
            self.confirm(&candidates, printer).await?;
            let removing = candidates.into_iter().map(remove);
            candidates = stream::iter(removing).buffered(MAX_CONCURRENT_INSTALLS).collect().await;
            printer.result(&self.report(&candidates, &fleet), String::new);
            let removed =
                candidates.iter().filter(|candidate| matches!(candidate.state, State::Executed(_, Ok(())))).count();
            printer.note(format!("{} removed", count(removed, "install")));
        }
        printer.first_failure([require_none_left(&candidates), fleet.require_complete().map_err(Into::into)])
    }

    async fn confirm(&self, candidates: &[Candidate<'_>], printer: &Printer) -> Result<()> {
        let planned = candidates.iter().filter_map(Candidate::planned).count();
        if self.yes || planned == 0 {
            return Ok(());
        }
        warn_of_losses(candidates);
        if !printer.confirm(&format!("Delete {}?", count(planned, "install"))).await? {
            bail!(Failure::failed("nothing was deleted"));
        }
        Ok(())
    }

    fn report<'a>(&self, candidates: &'a [Candidate], fleet: &'a Fleet) -> Report<'a> {
        Report {
            dry_run: self.dry_run,
            installs: candidates.iter().map(CandidateReport::of).collect(),
            unseen: &fleet.unseen,
        }
    }
}

async fn remove(mut candidate: Candidate<'_>) -> Candidate<'_> {
    candidate.look_again().await;
    if let Some(look) = candidate.planned()
        && look.removal.destroys_sandboxes()
        && let Err(error) = recover_while_possible(&look.target, &candidate.printer).await
    {
        candidate.state = State::Refused(Failure::of(&error));
    }
    candidate.execute().await
}

impl<'a> CandidateReport<'a> {
    fn of(candidate: &'a Candidate) -> Self {
        let report = |outcome| Self { id: &candidate.entry.id, outcome, reason: None, plan: None };
        match &candidate.state {
            State::Kept(reason) => Self { reason: Some(reason), ..report(Outcome::Kept) },
            State::Refused(failure) => Self { reason: Some(&failure.message), ..report(Outcome::Left) },
            State::Planned(look) => Self { plan: Some(look.removal.report()), ..report(Outcome::Planned) },
            State::Executed(look, Ok(())) => Self { plan: Some(look.removal.report()), ..report(Outcome::Removed) },
            State::Executed(look, Err(failure)) => {
                Self { reason: Some(&failure.message), plan: Some(look.removal.report()), ..report(Outcome::Left) }
            }
        }
    }
}

fn warn_of_losses(candidates: &[Candidate]) {
    for candidate in candidates {
        if let Some(look) = candidate.planned() {
            look.removal.warn_of_losses(&candidate.printer);
        }
    }
}

fn plan_text(candidates: &[Candidate]) -> String {
    if candidates.is_empty() {
        return "no install was found".into();
    }
    let now = Timestamp::now();
    candidates.iter().map(|candidate| describe(candidate, now)).join("\n")
}

fn describe(candidate: &Candidate, now: Timestamp) -> String {
    let title = match candidate.entry.created {
        Some(created) => format!("{} ({} old)", candidate.entry.id, duration(elapsed(created, now))),
        None => candidate.entry.id.to_string(),
    };
    let text = match &candidate.state {
        State::Kept(reason) => format!("keep {title}: {reason}"),
        State::Refused(failure) => format!("leave {title}: {failure}"),
        State::Planned(look) | State::Executed(look, _) => format!("remove {title}\n{}", look.removal.plan.text()),
    };
    text.replace('\n', "\n  ")
}

/// Shows why each install stays. Only if all of those reasons are failed reads is the whole undetermined.
fn require_none_left(candidates: &[Candidate]) -> Result<()> {
    let mut left = Vec::new();
    let mut exit = Exit::Undetermined;
    for candidate in candidates {
        let Some(failure) = candidate.failure() else { continue };
        candidate.printer.failure(&failure);
        left.push(candidate.entry.id.to_string());
        if failure.exit != Exit::Undetermined {
            exit = Exit::Failed;
        }
    }
    if !left.is_empty() {
        bail!(Failure::new(exit, format!("some or all of these stays: {}", join(left))));
    }
    Ok(())
}

/// A bare number would count as seconds, and `--older-than 7` is far more likely to mean days.
fn parse_age(text: &str) -> Result<Duration, String> {
    if text.ends_with(|c: char| c.is_ascii_digit()) {
        return Err(format!("expected a unit, as in {text}h or {text}d"));
    }
    parse_duration(text)
}

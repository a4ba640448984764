//! `bh changes recover`: fetches the work that a run has left in its sandbox.

use anyhow::{Result, bail};
use futures::FutureExt;
use serde::Serialize;

use super::context::Context;
use crate::operator::changes::{ChangeSet, ChangeSetReport, Review, review_changes};
use crate::operator::runs::{PendingRecord, WorkFate};
use crate::operator::session::{Delivery, InstallFolder, SessionServices, SessionView, UncollectedRun};
use crate::operator::settings::StoreSettings;
use crate::operator::store::Store;
use crate::operator::target::Target;
use crate::operator::ui::{Exit, Failure, Printer};
use crate::shared::ids::ClaimName;
use crate::shared::signals::Signals;

#[derive(clap::Args)]
pub struct Recover {
    /// The claim that `bh changes list` names. Without it, every such claim of the install
    claim: Option<String>,
}

pub(super) struct Recoverer<'a> {
    target: &'a Target,
    store: &'a Store,
    printer: &'a Printer,
}

/// What came of one run. There can be a set although recovery failed, which is then the run's last checkpoint.
pub(super) struct Recovery {
    pub set: Option<ChangeSet>,
    /// Why the set may not be all of the work. A sandbox that cannot be released fails the outcome, but loses nothing.
    loss: Option<String>,
    pub outcome: Result<()>,
}

#[derive(Serialize)]
struct RecoveryReport<'a> {
    claim: &'a ClaimName,
    recovered: bool,
    change_set: Option<ChangeSetReport<'a>>,
}

impl Recover {
    pub(super) async fn run(self, context: &Context, signals: &mut Signals) -> Result<()> {
        let recover = async |store: &Store, signals: &mut Signals| self.recover_all(context, store, signals).await;
        Store::with(context.store_settings()?.as_ref(), &context.printer, signals, recover).await
    }

    async fn recover_all(&self, context: &Context, store: &Store, signals: &mut Signals) -> Result<()> {
        let printer = &context.printer;
        signals.interrupt(store.catch_up().map(Ok)).await?;
        let mut runs = self.choose(signals.interrupt(store.uncollected_runs()).await?)?;
        if runs.is_empty() {
            printer.result(&[(); 0], || "no work is waiting to be recovered".to_owned());
            return Ok(());
        }

        let target = signals.interrupt(context.target()).await?;
        let install = InstallFolder::of(&target)?;
        for run in runs.extract_if(.., |run| run.install() != install) {
            let elsewhere = format!("claim {} is in another install, whose namespace is {}", run.claim, run.namespace);
            if self.claim.is_some() {
                bail!(Failure::usage(elsewhere).hint("run this with the settings of that install"));
            }
            printer.warn(elsewhere);
        }

        let mut recoveries = Vec::new();
        for run in &runs {
            let recovery = Recoverer::new(&target, store, printer).recover(run, signals).await;
            let is_interrupted = recovery.was_interrupted();
            recoveries.push(recovery);
            if is_interrupted {
                break;
            }
        }
        let reports: Vec<_> = runs.iter().zip(&recoveries).map(|(run, recovery)| recovery.report(run)).collect();
        printer.result(&reports, String::new);
        printer.first_failure(recoveries.into_iter().map(|recovery| recovery.outcome))
    }

    fn choose(&self, mut runs: Vec<UncollectedRun>) -> Result<Vec<UncollectedRun>> {
        let Some(claim) = &self.claim else {
            runs.retain(|run| !run.running);
            return Ok(runs);
        };
        runs.retain(|run| run.claim.as_str() == claim);
        if runs.is_empty() {
            let failure = Failure::usage(format!("no uncollected work is on record in claim {claim}"));
            bail!(failure.hint("bh changes list"));
        }
        Ok(runs)
    }
}

/// Recovers the install's uncollected work before a command puts it out of reach. A failure is only a warning.
pub(super) async fn recover_while_possible(target: &Target, printer: &Printer) -> Result<()> {
    let mut in_team_store = Vec::new();
    if let Some(settings) = &target.settings.store {
        in_team_store = recover_for_team(settings, target, printer).await?;
    }
    let own = Store::own(printer);
    // Where there is no state folder to read, as with no writable home, no run was recorded either.
    let mut runs = own.uncollected_runs().await.unwrap_or_default();
    // `bh store copy` leaves its originals.
    runs.retain(|run| !in_team_store.contains(&run.claim));
    recover_in_passing(runs, target, &own, printer).await
}

/// Returns the claims that the store has on record.
async fn recover_for_team(settings: &StoreSettings, target: &Target, printer: &Printer) -> Result<Vec<ClaimName>> {
    let read = async {
        let store = Store::open_caught_up(Some(settings), printer).await?;
        anyhow::Ok((store.uncollected_runs().await?, store))
    };
    let (runs, store) = match read.await {
        Ok(read) => read,
        Err(error) => {
            printer.warn_of(&error.context("only this machine's uncollected work can be saved"));
            let Some(offline) = Store::offline(settings, printer) else { return Ok(Vec::new()) };
            let mut runs = offline.uncollected_runs().await.unwrap_or_default();
            runs.retain(|run| !run.is_from_elsewhere);
            (runs, offline)
        }
    };
    let claims = runs.iter().map(|run| run.claim.clone()).collect();
    recover_in_passing(runs, target, &store, printer).await?;
    store.catch_up().await;
    Ok(claims)
}

async fn recover_in_passing(
    mut runs: Vec<UncollectedRun>,
    target: &Target,
    store: &Store,
    printer: &Printer,
) -> Result<()> {
    let Ok(install) = InstallFolder::of(target) else { return Ok(()) };
    runs.retain(|run| !run.running && run.install() == install);
    for run in &runs {
        let recovery = Recoverer::new(target, store, printer).recover(run, &mut Signals::listen_unless_nohup()?).await;
        if recovery.was_interrupted() {
            return recovery.outcome;
        }
        if let Err(error) = recovery.outcome {
            printer.warn_of(&error);
        }
    }
    Ok(())
}

impl<'a> Recoverer<'a> {
    pub fn new(target: &'a Target, store: &'a Store, printer: &'a Printer) -> Self {
        Self { target, store, printer }
    }

    /// Recovers one run, announces its change set, and tells a detached run's record.
    pub async fn recover(&self, run: &UncollectedRun, signals: &mut Signals) -> Recovery {
        let holding = async {
            self.store.hold(&run.place()).await?;
            PendingRecord::read(run, self.store, self.printer).await
        };
        let record = match signals.interrupt(holding).await {
            Ok(record) => record,
            Err(error) => return Recovery::failed(error),
        };
        let recovery = self.recover_held(run, None, signals).await;
        if let Some(record) = record {
            record.update(&recovery.fate(), self.printer);
        }
        recovery
    }

    /// Like `recover`, for a caller that holds the run's session and keeps its record.
    pub async fn recover_held(
        &self,
        run: &UncollectedRun,
        delivery: Option<&dyn Delivery>,
        signals: &mut Signals,
    ) -> Recovery {
        let Self { target, store, printer } = *self;
        printer.note(format!("recovering the work on {} from claim {}", run.folder.display(), run.claim));
        let view = SessionView::without_conversation(printer);
        let recovering = async {
            let services = SessionServices { delivery, ..store.services(target, &view)? };
            let mut end = run.recover(services, signals).await?;
            if let Some(collected) = &mut end.changes {
                review_changes(collected, Review::Announce, printer).await?;
            }
            let set = end.changes.and_then(|collected| collected.set);
            let loss = end.collected.as_ref().err().map(describe_loss);
            Ok(Recovery { set, loss, outcome: printer.first_failure([end.collected, end.closed]) })
        };
        recovering.await.unwrap_or_else(Recovery::failed)
    }
}

impl Recovery {
    fn failed(error: anyhow::Error) -> Self {
        Self { set: None, loss: Some(describe_loss(&error)), outcome: Err(error) }
    }

    pub fn was_interrupted(&self) -> bool {
        self.outcome.as_ref().is_err_and(|error| Failure::of(error).exit == Exit::Interrupted)
    }

    pub fn fate(&self) -> WorkFate<'_> {
        WorkFate { set: self.set.as_ref(), loss: self.loss.as_deref() }
    }

    fn report<'a>(&'a self, run: &'a UncollectedRun) -> RecoveryReport<'a> {
        let change_set = self.set.as_ref().map(ChangeSet::report);
        RecoveryReport { claim: &run.claim, recovered: self.outcome.is_ok(), change_set }
    }
}

/// In a run's record, a bare "interrupted" would seem to be about the run.
fn describe_loss(error: &anyhow::Error) -> String {
    let failure = Failure::of(error);
    if failure.exit == Exit::Interrupted {
        return "an attempt to collect its work was interrupted".to_owned();
    }
    failure.message
}

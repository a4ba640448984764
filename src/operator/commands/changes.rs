//! `bh changes`: works on the stored change sets. Only `recover` needs a cluster.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::Serialize;

use super::context::Context;
use super::recover::Recover;
use crate::operator::changes::{
    self, ApplyOptions, ChangeSet, ChangeSetId, ChangeSetReport, ChangeSetStore, Destination, apply_change_set,
    write_diff, write_patch,
};
use crate::operator::folders::StateFolder;
use crate::operator::runs::{PendingRecord, WorkFate};
use crate::operator::session::UncollectedRun;
use crate::operator::store::Store;
use crate::operator::ui::{Failure, Printer, table};
use crate::shared::ids::ClaimName;
use crate::shared::text::duration;
use crate::shared::time::elapsed;

#[derive(clap::Subcommand)]
pub enum Changes {
    #[command(flatten)]
    Local(LocalChanges),
    /// Fetch the work that a run left in its sandbox, as when bh was killed
    Recover(Recover),
}

#[derive(clap::Subcommand)]
pub enum LocalChanges {
    /// List the change sets, and the work that is still in sandboxes
    List {
        /// List only the work that is still in sandboxes. JSON output shows it only then
        #[arg(long)]
        uncollected: bool,
    },
    /// Show a change set as a diff
    Show {
        /// Its id, or at least the first 8 digits
        id: String,
        /// Print a patch for git apply
        #[arg(long)]
        patch: bool,
    },
    /// Write a change set, or a part of it, to its folder or to a new branch. A conflict stops all of it
    Apply {
        /// Its id, or at least the first 8 digits
        id: String,
        #[command(flatten)]
        options: ApplyOptions,
    },
    /// Write a change set to a file, for `bh changes import` on another machine
    Export {
        /// Its id, or at least the first 8 digits
        id: String,
        /// The file to create
        file: PathBuf,
        /// Export only these files or folders, which makes a set with another id
        #[arg(value_name = "PATH")]
        paths: Vec<String>,
    },
    /// Check a file from `bh changes export`, and store its change set
    Import {
        /// The exported file
        file: PathBuf,
    },
    /// Delete a change set, or give up the work in a sandbox
    Drop {
        /// A set's id, or at least its first 8 digits, or a claim that `bh changes list` names
        id: String,
    },
    /// Undo an apply that was killed. The other commands do this first
    #[command(hide = true)]
    UndoKilledApplies,
}

#[derive(Serialize)]
struct ApplyReport<'a> {
    #[serde(flatten)]
    set: ChangeSetReport<'a>,
    #[serde(flatten)]
    destination: Destination,
}

#[derive(Serialize)]
struct ExportReport<'a> {
    id: &'a ChangeSetId,
    file: String,
}

#[derive(Serialize)]
struct DropReport<'a> {
    id: &'a ChangeSetId,
}

#[derive(Serialize)]
struct ForgetReport<'a> {
    claim: &'a ClaimName,
    change_set: Option<ChangeSetReport<'a>>,
}

impl LocalChanges {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let printer = &context.printer;
        for folder in ChangeSetStore::open(&StateFolder::Own)?.recover_interrupted_applies()? {
            printer.warn(format!("an apply to {} was interrupted, and has been undone", folder.display()));
        }
        let open = async || Store::open_caught_up(context.store_settings()?.as_ref(), printer).await;
        match self {
            Self::List { uncollected: false } => list(&open().await?, printer).await,
            Self::List { uncollected: true } => list_uncollected(&open().await?, printer).await,
            Self::Show { id, patch: false } => show(&load(&open_for(&id, context).await?, &id).await?, printer),
            Self::Show { id, patch: true } => show_patch(&open_for(&id, context).await?, &id, printer).await,
            Self::Apply { id, options } => apply(&open_for(&id, context).await?, &id, &options, printer).await,
            Self::Export { id, file, paths } => {
                export(&load(&open_for(&id, context).await?, &id).await?, &file, &paths, printer)
            }
            Self::Import { file } => import(&open().await?, &file, printer).await,
            Self::Drop { id } => remove(&open().await?, &id, printer).await,
            Self::UndoKilledApplies => Ok(()),
        }
    }
}

/// A change set that is whole on this machine can be used while a team's store is down.
async fn open_for(prefix: &str, context: &Context) -> Result<Store> {
    let printer = &context.printer;
    let Some(settings) = context.store_settings()? else { return Ok(Store::own(printer)) };
    let error = match Store::open_caught_up(Some(&settings), printer).await {
        Ok(store) => return Ok(store),
        Err(error) => error,
    };
    let Some(offline) = Store::offline(&settings, printer) else { return Err(error) };
    if load(&offline, prefix).await.and_then(|set| set.check_content()).is_err() {
        return Err(error);
    }
    printer.warn_of(&error.context("this machine's copy is used"));
    Ok(offline)
}

/// The set that the user means, with its content.
async fn load(store: &Store, prefix: &str) -> Result<ChangeSet> {
    let sets = store.change_sets().await?;
    let id = sets.resolve(prefix)?;
    store.fetch_content(&id).await?;
    sets.load(&id)
}

async fn list(store: &Store, printer: &Printer) -> Result<()> {
    let runs = store.uncollected_runs().await?;
    let stored = store.change_sets().await?;
    let mut sets = Vec::new();
    for id in stored.ids()? {
        match stored.load(&id) {
            Ok(set) => sets.push(set),
            Err(error) => printer.warn_of(&error),
        }
    }
    sets.sort_by_key(|set| set.metadata.created);

    let reports: Vec<ChangeSetReport> = sets.iter().map(ChangeSet::report).collect();
    printer.result(&reports, || match runs.as_slice() {
        [] => render_sets(&sets),
        runs => format!("{}\n\n{}", render_sets(&sets), render_runs(runs)),
    });
    suggest_recovery(&runs, printer);
    Ok(())
}

async fn list_uncollected(store: &Store, printer: &Printer) -> Result<()> {
    let runs = store.uncollected_runs().await?;
    printer.result(&runs, || render_runs(&runs));
    suggest_recovery(&runs, printer);
    Ok(())
}

fn render_sets(sets: &[ChangeSet]) -> String {
    if sets.is_empty() {
        return "there are no change sets".to_owned();
    }
    let mut rows = vec![["ID", "AGE", "STATE", "CHANGES", "FOLDER"].map(String::from)];
    for set in sets {
        let folder = set.manifest.folder.display().to_string();
        rows.push([set.id.short().to_owned(), set.age(), set.state().to_owned(), set.summary(), folder]);
    }
    table(&rows)
}

fn render_runs(runs: &[UncollectedRun]) -> String {
    if runs.is_empty() {
        return "no work is waiting to be recovered".to_owned();
    }
    let mut rows = vec![["CLAIM", "AGE", "STATE", "NAMESPACE", "FOLDER"].map(String::from)];
    for run in runs {
        let age = duration(elapsed(run.since, Timestamp::now()));
        let state = if run.running { "running" } else { "uncollected" };
        let folder = run.folder.display().to_string();
        rows.push([run.claim.to_string(), age, state.to_owned(), run.namespace.clone(), folder]);
    }
    table(&rows)
}

fn suggest_recovery(runs: &[UncollectedRun], printer: &Printer) {
    if let Some(run) = runs.iter().find(|run| !run.running) {
        printer.note(format!("next: bh changes recover {}", run.claim));
    }
}

fn show(set: &ChangeSet, printer: &Printer) -> Result<()> {
    if printer.is_json() {
        printer.json(&set.report());
        return Ok(());
    }
    write_diff(set, |text| printer.styled_data(text))
}

async fn show_patch(store: &Store, prefix: &str, printer: &Printer) -> Result<()> {
    if printer.is_json() {
        bail!(Failure::usage("--patch and --output json exclude each other"));
    }
    let set = load(store, prefix).await?;
    // A patch that stops half-way could still be applied, so the set is checked before any of it is printed.
    set.check_content()?;

    // A terminal gets the patch with its control characters escaped. A pipe or a file gets the exact bytes.
    if io::stdout().is_terminal() {
        let mut patch = Vec::new();
        write_patch(&set, &mut patch)?;
        printer.data(String::from_utf8_lossy(&patch).trim_end_matches('\n'));
    } else {
        let mut stdout = BufWriter::new(printer.stdout());
        write_patch(&set, &mut stdout)?;
        stdout.flush()?;
    }
    Ok(())
}

async fn apply(store: &Store, prefix: &str, options: &ApplyOptions, printer: &Printer) -> Result<()> {
    let mut set = load(store, prefix).await?;
    let destination = apply_change_set(&mut set, options, printer)?;
    printer.result(&ApplyReport { set: set.report(), destination }, String::new);
    // The files are written, so the command has succeeded whether or not a team's store hears of that now.
    store.catch_up().await;
    Ok(())
}

fn export(set: &ChangeSet, file: &Path, paths: &[String], printer: &Printer) -> Result<()> {
    let id = changes::export(set, paths, file)?;
    printer.done(format!("exported change set {} to {}", id.short(), file.display()));
    printer.result(&ExportReport { id: &id, file: file.display().to_string() }, String::new);
    Ok(())
}

async fn import(store: &Store, file: &Path, printer: &Printer) -> Result<()> {
    let set = changes::import(file, &ChangeSetStore::open(&store.folder)?)?;
    store.send_all().await?;
    let id = set.id.short();
    printer.done(format!("imported change set {id} ({})", set.summary()));
    printer.note(format!("next: bh changes show {id}, then bh changes apply {id} --into DIR"));
    printer.result(&set.report(), String::new);
    Ok(())
}

async fn remove(store: &Store, prefix: &str, printer: &Printer) -> Result<()> {
    let runs = store.uncollected_runs().await?;
    if let Some(run) = runs.iter().find(|run| run.claim.as_str() == prefix) {
        return forget(store, run, printer).await;
    }
    let sets = store.change_sets().await?;
    let id = sets.resolve(prefix)?;
    sets.remove(&id)?;
    store.send_all().await?;
    if printer.is_json() {
        printer.json(&DropReport { id: &id });
    }
    printer.done(format!("dropped {}", id.short()));
    Ok(())
}

async fn forget(store: &Store, run: &UncollectedRun, printer: &Printer) -> Result<()> {
    store.hold(&run.place()).await?;
    let record = PendingRecord::read(run, store, printer).await?;
    let checkpoint = run.forget(&ChangeSetStore::open(&store.folder)?)?;
    if let Some(record) = record {
        let fate = WorkFate { set: checkpoint.as_ref(), loss: Some("the work in its sandbox was given up") };
        record.update(&fate, printer);
    }
    store.send_all().await?;
    if printer.is_json() {
        printer.json(&ForgetReport { claim: &run.claim, change_set: checkpoint.as_ref().map(ChangeSet::report) });
    }
    printer.done(format!("claim {} is off the record; if it still exists, it stays until it expires", run.claim));
    if let Some(checkpoint) = checkpoint {
        printer.note(format!("its last checkpoint stays as change set {}", checkpoint.id.short()));
    }
    Ok(())
}

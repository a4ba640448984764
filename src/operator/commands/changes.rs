//! `bh changes`: lists, shows, applies and drops the change sets on this machine. It needs no cluster.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::Serialize;

use crate::operator::changes::{
    ChangeSet, ChangeSetId, ChangeSetReport, ChangeSetStore, apply_change_set, write_diff, write_patch,
};
use crate::operator::ui::{Failure, Printer, table};
use crate::shared::text::duration;

#[derive(clap::Subcommand)]
pub enum Changes {
    /// List the change sets on this machine
    List,
    /// Show a change set as a diff
    Show {
        /// Its id, or at least the first 8 digits
        id: String,
        /// Print a patch for git apply
        #[arg(long)]
        patch: bool,
    },
    /// Write a change set to its folder: all of it, or nothing
    Apply {
        /// Its id, or at least the first 8 digits
        id: String,
    },
    /// Delete a change set
    Drop {
        /// Its id, or at least the first 8 digits
        id: String,
    },
    /// Undo an apply that was killed. The other commands do this first
    #[command(hide = true)]
    Recover,
}

#[derive(Serialize)]
struct DropReport<'a> {
    id: &'a ChangeSetId,
}

impl Changes {
    pub fn run(self, printer: &Printer) -> Result<()> {
        let store = ChangeSetStore::open()?;
        for folder in store.recover_interrupted_applies()? {
            printer.warn(format!("an apply to {} was interrupted, and has been undone", folder.display()));
        }
        match self {
            Self::List => list(&store, printer),
            Self::Show { id, patch: false } => show(&store, &id, printer),
            Self::Show { id, patch: true } => show_patch(&store, &id, printer),
            Self::Apply { id } => apply(&store, &id, printer),
            Self::Drop { id } => remove(&store, &id, printer),
            Self::Recover => Ok(()),
        }
    }
}

fn list(store: &ChangeSetStore, printer: &Printer) -> Result<()> {
    let mut sets = Vec::new();
    for id in store.ids()? {
        match store.load(&id) {
            Ok(set) => sets.push(set),
            Err(error) => printer.warn(error),
        }
    }
    sets.sort_by_key(|set| set.metadata.created);

    let reports: Vec<ChangeSetReport> = sets.iter().map(ChangeSet::report).collect();
    printer.result(&reports, || render_list(&sets));
    Ok(())
}

fn render_list(sets: &[ChangeSet]) -> String {
    if sets.is_empty() {
        return "there are no change sets".to_owned();
    }
    let now = Timestamp::now();
    let mut rows = vec![["ID", "AGE", "STATE", "CHANGES", "FOLDER"].map(String::from)];
    for set in sets {
        let age = set.metadata.created.map(|created| duration(now.duration_since(created).as_secs()));
        let state = if set.is_applied() { "applied" } else { "pending" };
        let folder = set.manifest.folder.display().to_string();
        rows.push([set.id.short().to_owned(), age.unwrap_or_default(), state.to_owned(), set.summary(), folder]);
    }
    table(&rows)
}

fn show(store: &ChangeSetStore, prefix: &str, printer: &Printer) -> Result<()> {
    let set = store.load(&store.resolve(prefix)?)?;
    if printer.is_json() {
        printer.json(&set.report());
        return Ok(());
    }
    write_diff(&set, |text| printer.styled_data(text))
}

fn show_patch(store: &ChangeSetStore, prefix: &str, printer: &Printer) -> Result<()> {
    if printer.is_json() {
        bail!(Failure::usage("--patch and --output json exclude each other"));
    }
    let set = store.load(&store.resolve(prefix)?)?;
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

fn apply(store: &ChangeSetStore, prefix: &str, printer: &Printer) -> Result<()> {
    let mut set = store.load(&store.resolve(prefix)?)?;
    apply_change_set(&mut set, printer)?;
    if printer.is_json() {
        printer.json(&set.report());
    }
    Ok(())
}

fn remove(store: &ChangeSetStore, prefix: &str, printer: &Printer) -> Result<()> {
    let id = store.resolve(prefix)?;
    store.remove(&id)?;
    if printer.is_json() {
        printer.json(&DropReport { id: &id });
    }
    printer.done(format!("dropped {}", id.short()));
    Ok(())
}

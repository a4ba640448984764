use std::io::{IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::operator::changes::{ChangeSet, Store, apply, diff, recover_all};
use crate::operator::folders;
use crate::operator::session::CollectedChanges;
use crate::operator::ui::Failure;
use crate::operator::ui::Printer;
use crate::operator::ui::table;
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

fn describe(set: &ChangeSet) -> Value {
    json!({"id": set.id, "folder": set.manifest.folder, "created": set.about.created, "applied": set.about.applied, "changes": set.manifest.changes})
}

/// A second process waits for the folder's lock. If this one is killed half-way, it undoes what was done.
fn start_guard() {
    let start = |program| {
        std::process::Command::new(program)
            .args(["changes", "recover"])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
    };
    if let Ok(mut guard) = std::env::current_exe().and_then(start) {
        std::thread::spawn(move || guard.wait());
    }
}

fn apply_set(set: &mut ChangeSet, printer: &Printer) -> Result<()> {
    apply::apply(set, &folders::state("applying")?, start_guard)?;
    set.mark_applied()?;
    printer.done(format!("applied {} to {} ({})", set.short_id(), set.manifest.folder.display(), set.summary()));
    Ok(())
}

/// Tells what came back from a sandbox. With `ask`, shows the diff and applies it on a yes.
pub async fn offer(harvest: &mut CollectedChanges, ask: bool, printer: &Printer) -> Result<()> {
    let asking = ask && printer.can_ask() && !printer.is_json();
    if !(asking && harvest.set.is_some()) {
        harvest.left_out.lines().into_iter().for_each(|line| printer.note(line));
    }
    let Some(set) = &mut harvest.set else {
        printer.note("the workspace has no changes");
        return Ok(());
    };
    if asking {
        diff::show(set, |text| printer.styled_note(text))?;
        if printer.confirm("Apply these changes?").await? {
            return apply_set(set, printer);
        }
    }
    let id = set.short_id();
    printer.event(
        crate::operator::ui::Event::ChangeSet { id: &set.id },
        format!("change set {id} ({})\nnext: bh changes show {id}, then bh changes apply {id}", set.summary()),
    );
    Ok(())
}

pub fn report(harvest: &CollectedChanges) -> Value {
    harvest.set.as_ref().map_or(Value::Null, describe)
}

fn list(store: &Store, printer: &Printer) -> Result<()> {
    let mut sets = Vec::new();
    for id in store.ids()? {
        sets.extend(store.load(&id).inspect_err(|error| printer.warn(error)).ok());
    }
    sets.sort_by_key(|set| set.about.created);
    let row = |set: &ChangeSet| {
        let age = set
            .about
            .created
            .map(|created| duration(jiff::Timestamp::now().duration_since(created).as_secs()))
            .unwrap_or_default();
        vec![
            set.short_id().into(),
            age,
            if set.about.applied.is_some() { "applied" } else { "pending" }.into(),
            set.summary(),
            set.manifest.folder.display().to_string(),
        ]
    };
    let rows: Vec<Vec<String>> = [["ID", "AGE", "STATE", "CHANGES", "FOLDER"].map(String::from).to_vec()]
        .into_iter()
        .chain(sets.iter().map(row))
        .collect();
    printer.result(&sets.iter().map(describe).collect::<Vec<_>>(), || {
        if sets.is_empty() { "there are no change sets".into() } else { table(&rows) }
    });
    Ok(())
}

fn print_patch(set: &ChangeSet, printer: &Printer) -> Result<()> {
    // A patch that stops half-way could still be applied, so the set is checked before any of it is printed.
    set.manifest
        .changes
        .iter()
        .flat_map(|change| change.before.iter().chain(&change.after))
        .try_for_each(|version| set.copy(version, &mut std::io::sink()))?;
    if std::io::stdout().is_terminal() {
        let mut patch = Vec::new();
        diff::patch(set, &mut patch)?;
        printer.data(String::from_utf8_lossy(&patch).trim_end_matches('\n'));
        return Ok(());
    }
    let mut out = std::io::BufWriter::new(std::io::stdout());
    diff::patch(set, &mut out)?;
    Ok(out.flush()?)
}

impl Changes {
    pub fn run(self, printer: &Printer) -> Result<()> {
        for folder in recover_all(&folders::state("applying")?)? {
            printer.warn(format!("an apply to {} was interrupted, and has been undone", folder.display()));
        }
        let store = Store::open()?;
        match self {
            Self::Recover => {}
            Self::List => list(&store, printer)?,
            Self::Show { patch: true, .. } if printer.is_json() => {
                bail!(Failure::usage("--patch and --output json exclude each other"))
            }
            Self::Show { id, patch: true } => print_patch(&store.load(&id)?, printer)?,
            Self::Show { id, .. } if printer.is_json() => printer.json(&describe(&store.load(&id)?)),
            Self::Show { id, .. } => diff::show(&store.load(&id)?, |text| printer.styled_data(text))?,
            Self::Apply { id } => {
                let mut set = store.load(&id)?;
                apply_set(&mut set, printer)?;
                printer.result(&describe(&set), String::new);
            }
            Self::Drop { id } => {
                let id = store.remove(&id)?;
                printer.result(&json!({"id": id}), String::new);
                printer.done(format!("dropped {}", ChangeSet::short(&id)));
            }
        }
        Ok(())
    }
}

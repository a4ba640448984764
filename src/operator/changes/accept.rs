//! Takes the part of a change set that the user wants to where they want it, and records what became of the set.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::apply::{apply, refusal};
use super::branch::NewBranch;
use super::plan::{ApplyPlan, Listing};
use super::selection::Selection;
use super::set::{ChangeSet, Untaken, summarise};
use super::{interactive, paths};
use crate::operator::folders;
use crate::operator::ui::{Failure, Printer};

/// The default is the whole set, written to its own folder.
#[derive(Default, clap::Args)]
pub struct ApplyOptions {
    /// Take only these files or folders, as the diff names them, and reject the rest
    #[arg(value_name = "PATH")]
    paths: Vec<String>,
    /// Ask about each hunk
    #[arg(long, short)]
    interactive: bool,
    /// Write to this folder in place of the set's own, such as another clone
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
    /// Commit to a new branch that starts at HEAD, and leave the working tree alone
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// The message of that commit
    #[arg(long, short, requires = "branch", value_name = "TEXT")]
    message: Option<String>,
}

/// Where changes went, if that is not the set's own folder. The fields are part of `--output json`.
#[derive(Default, Serialize)]
pub struct Destination {
    #[serde(skip_serializing_if = "Option::is_none")]
    into: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    branch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    commit: Option<String>,
}

/// Applies a set, and tells the user so.
pub fn apply_change_set(set: &mut ChangeSet, options: &ApplyOptions, printer: &Printer) -> Result<Destination> {
    if options.interactive && printer.is_json() {
        bail!(Failure::usage("--interactive and --output json exclude each other"));
    }
    let folder = options.folder_for(set)?;
    let into = (folder != set.manifest.folder).then(|| folder.clone());
    if let Some(name) = &options.branch {
        let commit = options.commit(set, &folder, name, printer)?;
        set.mark_applied_elsewhere()?;
        return Ok(Destination { into, branch: Some(name.clone()), commit: Some(commit) });
    }

    options.write(set, &folder, printer)?;
    if into.is_some() {
        set.mark_applied_elsewhere()?;
        return Ok(Destination { into, ..Destination::default() });
    }
    let untaken = options.untaken(set)?;
    if !untaken.rejected.is_empty() {
        printer.note(format!("rejected, wholly or in part: {}", paths::name_first_few(&untaken.rejected)));
    }
    if !untaken.in_conflict.is_empty() {
        printer.note(format!("still in conflict with your edits: {}", paths::name_first_few(&untaken.in_conflict)));
    }
    set.mark_applied(untaken)?;
    Ok(Destination::default())
}

impl ApplyOptions {
    fn folder_for(&self, set: &ChangeSet) -> Result<PathBuf> {
        match &self.into {
            Some(folder) => Ok(folders::resolve("--into", folder)?),
            // A branch is made only if each file starts from what is committed, so no wrong folder can be harmed.
            None if set.metadata.imported && self.branch.is_some() => {
                Ok(folders::resolve("the folder", Path::new("."))?)
            }
            None if set.metadata.imported => {
                let id = set.id.short();
                let failure =
                    Failure::usage(format!("change set {id} is from another machine, so it has no folder here"));
                bail!(failure.hint(format!("bh changes apply {id} --into DIR")))
            }
            None => Ok(set.manifest.folder.clone()),
        }
    }

    /// Nothing says that an imported set came from a sandbox, so its new files are judged here as a sandbox's are.
    fn select<'a>(&self, set: &'a ChangeSet, folder: &Path) -> Result<Selection<'a>> {
        let selection = Selection::of_paths(set, &self.paths)?;
        if set.metadata.imported {
            let excluded = selection.excluded_from(folder)?;
            ensure!(excluded.is_empty(), refusal(set, "nothing was applied", &excluded));
        }
        Ok(selection)
    }

    fn write(&self, set: &ChangeSet, folder: &Path, printer: &Printer) -> Result<()> {
        let mut selection = self.select(set, folder)?;
        if self.into.is_some() {
            selection.adopt_modes_of(folder);
        }
        selection.drop_those_in(folder)?;
        if self.interactive {
            for conflict in &ApplyPlan::new(folder, &selection.changes)?.conflicts {
                printer.warn(format!("{conflict}, so reject it"));
            }
            selection = interactive::choose(&selection, printer)?;
        }
        apply(&selection, folder)?;
        printer.done(format!("applied {} to {} ({})", set.id.short(), folder.display(), summarise(&selection.changes)));
        Ok(())
    }

    /// The folder is asked, since it may have got some of the changes from an earlier apply.
    fn untaken(&self, set: &ChangeSet) -> Result<Untaken> {
        let mut untaken = Untaken::default();
        let named = Selection::of_paths(set, &self.paths)?.changes;
        let named: HashSet<&str> = named.iter().map(|change| change.path.as_str()).collect();
        let mut listing = Listing::new(&set.manifest.folder);
        for change in &set.manifest.changes {
            let is_named = named.contains(change.path.as_str());
            if is_named && !self.interactive {
                continue;
            }
            let local = listing.state(&change.path)?;
            if local == change.after {
                continue;
            }
            if is_named || local == change.before {
                untaken.rejected.push(change.path.clone());
            } else {
                untaken.in_conflict.push(change.path.clone());
            }
        }
        Ok(untaken)
    }

    fn commit(&self, set: &ChangeSet, folder: &Path, name: &str, printer: &Printer) -> Result<String> {
        let branch = NewBranch::in_repository_of(folder, name)?;
        let mut selection = self.select(set, folder)?;
        if self.interactive {
            selection = interactive::choose(&selection, printer)?;
        }
        if selection.changes.is_empty() {
            bail!("every change was rejected, so the branch {name} was not made");
        }
        let id = set.id.short();
        let message = self.message.clone().unwrap_or_else(|| format!("Apply change set {id}"));
        let commit = branch.commit(&selection, &message)?;
        printer.done(format!("committed {id} to the branch {name} ({})", summarise(&selection.changes)));
        Ok(commit)
    }
}

//! Writes a change set to its folder: all of it, or none of it.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, io, thread};

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::file_state::FileState;
use super::journal::{self, Journal, Move};
use super::paths;
use super::plan::ApplyPlan;
use super::set::ChangeSet;
use crate::operator::ui::Failure;
use crate::shared::text::one_line;

const MAX_SHOWN_CONFLICTS: usize = 20;

/// Applies a set and marks it as applied. If this process is killed meanwhile, another one undoes its work.
pub fn apply(set: &mut ChangeSet) -> Result<()> {
    let journal = Journal::begin(&journal::user_folder()?, &set.manifest.folder)?;
    if let Err(error) = start_guard() {
        tracing::warn!(%error, "no guard was started, so an apply that is killed is undone only by the next command");
    }
    write_to_folder(set, journal)?;
    set.mark_applied()
}

/// Starts a process that waits for the journal's lock, and then undoes whatever the journal shows as unfinished.
fn start_guard() -> io::Result<()> {
    let mut guard = Command::new(env::current_exe()?)
        .args(["changes", "undo-killed-applies"])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // Ctrl-C goes to the whole process group, and must not end the guard too.
        .process_group(0)
        .spawn()?;
    thread::spawn(move || guard.wait());
    Ok(())
}

/// Writes a set to the folder that `journal` has locked.
pub fn write_to_folder(set: &ChangeSet, mut journal: Journal) -> Result<()> {
    let outcome = stage_and_move(set, &mut journal);
    // A failure to undo matters more than the failure that called for it.
    journal.finish()?;
    outcome?;
    remove_emptied_folders(set);
    Ok(())
}

fn stage_and_move(set: &ChangeSet, journal: &mut Journal) -> Result<()> {
    let changes = &set.manifest.changes;
    let plan = ApplyPlan::new(&set.manifest.folder, changes)?;
    if !plan.conflicts.is_empty() {
        let conflicts = plan.conflicts.iter().take(MAX_SHOWN_CONFLICTS).join("\n");
        let refusal =
            Failure::failed(format!("nothing was applied to {}:\n{conflicts}", set.manifest.folder.display()));
        bail!(refusal.hint(format!("bh changes show {} --patch, to merge by hand", set.id.short())));
    }

    // All that is old goes out before anything new comes in, since a file may become a folder or the reverse.
    let mut moves = Vec::new();
    for change in changes.iter().filter(|change| change.before.is_some()) {
        moves.push(Move::Out(change.path.clone(), change.before.clone()));
    }
    moves.extend(plan.replaced_folders.into_iter().map(|path| Move::Out(path.to_owned(), None)));
    moves.extend(plan.new_folders.into_iter().map(|path| Move::Folder(path.to_owned())));

    journal.create_staging()?;
    for change in changes {
        let Some(state) = &change.after else { continue };
        let slot = journal.slot(moves.len());
        stage(set, state, &slot).with_context(|| format!("prepare {}", one_line(&change.path)))?;
        moves.push(Move::In(change.path.clone(), state.clone()));
    }
    journal.perform(moves)
}

/// Creates the new file or link at `slot`.
fn stage(set: &ChangeSet, state: &FileState, slot: &Path) -> Result<()> {
    if state.link {
        let target = set.read_content(state)?;
        symlink(OsStr::from_bytes(&target), slot)?;
    } else {
        let mut file = File::create_new(slot)?;
        set.copy_content(state, &mut file)?;
        file.sync_data()?;
        file.set_permissions(Permissions::from_mode(state.mode))?;
    }
    Ok(())
}

/// Removes each folder whose last file the set has deleted, as git does.
fn remove_emptied_folders(set: &ChangeSet) {
    let root = &set.manifest.folder;
    for deletion in set.manifest.changes.iter().filter(|change| change.after.is_none()) {
        for parent in paths::parents(&deletion.path).rev() {
            // The system refuses to remove a folder that still holds something.
            if !is_real_folder(root, parent) || fs::remove_dir(root.join(parent)).is_err() {
                break;
            }
        }
    }
}

/// Whether `path` leads to a folder without passing a link, which the set itself may just have put there.
fn is_real_folder(root: &Path, path: &str) -> bool {
    let is_folder = |part| fs::symlink_metadata(root.join(part)).is_ok_and(|metadata| metadata.is_dir());
    paths::parents(path).chain([path]).all(is_folder)
}

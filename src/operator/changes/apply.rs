//! Checks that a change set fits its folder, then writes all of it or none.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File, FileType, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::journal::{Journal, Move};
use super::paths;
use super::set::{Change, ChangeSet};
use super::snapshot::Version;
use crate::operator::ui::Failure;
use crate::shared::text::one_line;

/// The folder by its exact names, whatever the disk thinks of case, and without following links.
struct Listing<'a> {
    root: &'a Path,
    folders: HashMap<String, HashMap<String, FileType>>,
}

impl Listing<'_> {
    /// Empty unless `folder` is a real folder.
    fn children(&mut self, folder: &str) -> Result<&HashMap<String, FileType>> {
        if !self.folders.contains_key(folder) {
            let mut children = HashMap::new();
            if folder.is_empty() || self.kind(folder)?.is_some_and(|kind| kind.is_dir()) {
                for entry in fs::read_dir(self.root.join(folder))
                    .with_context(|| format!("list {}", self.root.join(folder).display()))?
                {
                    let entry = entry?;
                    children.insert(entry.file_name().to_string_lossy().into_owned(), entry.file_type()?);
                }
            }
            self.folders.insert(folder.to_owned(), children);
        }
        Ok(&self.folders[folder])
    }

    fn kind(&mut self, path: &str) -> Result<Option<FileType>> {
        let (folder, name) = paths::split(path);
        Ok(self.children(folder)?.get(name).copied())
    }

    fn holds_only(&mut self, folder: &str, deleted: &HashSet<&str>) -> Result<bool> {
        for (name, kind) in self.children(folder)?.clone() {
            let path = paths::join(folder, &name);
            if !(deleted.contains(path.as_str()) || (kind.is_dir() && self.holds_only(&path, deleted)?)) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[derive(Default)]
struct Fit<'a> {
    conflicts: BTreeSet<String>,
    /// Folders that a file replaces, and folders to create.
    folders_out: Vec<&'a str>,
    folders_in: BTreeSet<&'a str>,
}

fn fit<'a>(root: &Path, changes: &'a [Change]) -> Result<Fit<'a>> {
    let (mut listing, mut fit) = (Listing { root, folders: HashMap::new() }, Fit::default());
    let with_after = |present: bool| {
        changes
            .iter()
            .filter(|change| change.after.is_some() == present)
            .map(|change| change.path.as_str())
            .collect::<HashSet<_>>()
    };
    let (written, deleted) = (with_after(true), with_after(false));
    for Change { path, before, after } in changes {
        let conflict = match (listing.kind(path)?, before) {
            (None, None) => None,
            (None, Some(_)) => Some("has been deleted since, or is behind a link"),
            (Some(kind), None) if kind.is_dir() && listing.holds_only(path, &deleted)? => {
                fit.folders_out.push(path);
                None
            }
            (Some(_), None) => Some("already exists"),
            (Some(_), Some(before)) => {
                (Version::on_disk(&root.join(path))?.as_ref() != Some(before)).then_some("has changed since")
            }
        };
        fit.conflicts.extend(conflict.map(|conflict| format!("{} {conflict}", one_line(path))));
        for parent in paths::parents(path).filter(|_| after.is_some()) {
            match listing.kind(parent)? {
                Some(kind) if kind.is_dir() && !written.contains(parent) => {}
                kind if !written.contains(parent) && (kind.is_none() || deleted.contains(parent)) => {
                    fit.folders_in.insert(parent);
                }
                _ => drop(fit.conflicts.insert(format!(
                    "{} would be written through {}, which is a link or a file",
                    one_line(path),
                    one_line(parent)
                ))),
            }
        }
    }
    let added = changes.iter().filter(|change| change.before.is_none()).map(|change| change.path.as_str());
    let collisions = collisions(&mut listing, added.chain(fit.folders_in.iter().copied()), &deleted)?;
    fit.conflicts.extend(collisions);
    Ok(fit)
}

/// New names that a case-insensitive disk would take for another. They are refused everywhere, since the folder may be checked out on one.
fn collisions<'a>(
    listing: &mut Listing,
    new: impl Iterator<Item = &'a str>,
    deleted: &HashSet<&str>,
) -> Result<Vec<String>> {
    let (mut taken, mut found) = (HashMap::<&str, HashMap<String, String>>::new(), Vec::new());
    for path in new {
        let (folder, name) = paths::split(path);
        if !taken.contains_key(folder) {
            let staying =
                listing.children(folder)?.keys().filter(|name| !deleted.contains(paths::join(folder, name).as_str()));
            taken.insert(folder, staying.map(|name| (paths::folded(name), name.clone())).collect());
        }
        let other = taken
            .get_mut(folder)
            .and_then(|names| names.insert(paths::folded(name), name.to_owned()))
            .filter(|other| other != name);
        found.extend(
            other.map(|other| {
                format!("{} collides with {} on a case-insensitive disk", one_line(path), one_line(&other))
            }),
        );
    }
    Ok(found)
}

fn stage(set: &ChangeSet, version: &Version, at: &Path) -> Result<()> {
    if version.link {
        return Ok(std::os::unix::fs::symlink(OsStr::from_bytes(&set.read(Some(version))?), at)?);
    }
    let mut file = File::create_new(at)?;
    set.copy(version, &mut file)?;
    file.sync_data()?;
    Ok(file.set_permissions(Permissions::from_mode(version.mode))?)
}

/// `journals` is where the means to undo are kept. `guard` runs once they exist, before the folder is touched.
pub fn apply(set: &ChangeSet, journals: &Path, guard: impl FnOnce()) -> Result<()> {
    let (root, changes) = (&set.manifest.folder, &set.manifest.changes);
    let mut journal = Journal::begin(journals, root)?;
    guard();
    let mut write = || {
        let fit = fit(root, changes)?;
        if !fit.conflicts.is_empty() {
            let lines: String = fit.conflicts.iter().take(20).map(|conflict| format!("\n{conflict}")).collect();
            bail!(
                Failure::failed(format!("nothing was applied to {}:{lines}", root.display()))
                    .hint(format!("bh changes show {} --patch, to merge by hand", set.short_id()))
            );
        }
        journal.create_staging()?;
        let files_out = changes
            .iter()
            .filter(|change| change.before.is_some())
            .map(|change| Move::Out(change.path.clone(), change.before.clone()));
        let folders_out = fit.folders_out.into_iter().map(|path| Move::Out(path.into(), None));
        let mut moves: Vec<Move> = files_out
            .chain(folders_out)
            .chain(fit.folders_in.into_iter().map(|path| Move::Folder(path.into())))
            .collect();
        for (path, version) in changes.iter().filter_map(|change| Some((&change.path, change.after.as_ref()?))) {
            stage(set, version, &journal.slot(moves.len())).with_context(|| format!("prepare {}", one_line(path)))?;
            moves.push(Move::In(path.clone(), version.clone()));
        }
        journal.perform(moves)
    };
    let outcome = write();
    journal.finish()?;
    outcome?;
    // As in git, a folder goes with its last file.
    for change in changes.iter().filter(|change| change.after.is_none()) {
        paths::parents(&change.path)
            .rev()
            .take_while(|parent| is_real_folder(root, parent) && fs::remove_dir(root.join(parent)).is_ok())
            .for_each(drop);
    }
    Ok(())
}

fn is_real_folder(root: &Path, path: &str) -> bool {
    paths::parents(path)
        .chain([path])
        .all(|part| fs::symlink_metadata(root.join(part)).is_ok_and(|metadata| metadata.is_dir()))
}

//! Finds what a sandbox has changed in the snapshot that it was sent.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use super::exclusions::{Excluded, Exclusions, PathKind};
use super::left_out::{LeftOut, Reason};
use super::returned::Returned;
use super::secrets;
use super::set::Change;
use super::snapshot::Snapshot;

/// The differences between the snapshot of `folder` and what has come back, in the order of their paths.
///
/// A new file that the folder's rules would not have sent is not taken back either, and is added to `left_out`.
pub fn compare(folder: &Path, base: &Snapshot, returned: &Returned, left_out: &mut LeftOut) -> Result<Vec<Change>> {
    let Returned { files: returned, unchanged, .. } = returned;
    let mut exclusions = Exclusions::new(folder);
    let mut changes = Vec::new();
    for path in base.entries.keys().merge(returned.entries.keys()).dedup() {
        let before = base.state(path);
        let after = returned.state(path);
        if before == after || unchanged.contains(path) {
            continue;
        }
        let excluded = match (before, after) {
            (None, _) => check_new_file(&mut exclusions, returned, path)?,
            (_, None) if !returned.has_marker => Some(Excluded { path, reason: Reason::WorkspaceWiped }),
            _ => None,
        };
        match excluded {
            Some(excluded) => left_out.add(excluded.reason, excluded.path),
            None => changes.push(Change { path: path.clone(), before: before.cloned(), after: after.cloned() }),
        }
    }
    Ok(changes)
}

fn check_new_file<'a>(exclusions: &mut Exclusions, returned: &Snapshot, path: &'a str) -> Result<Option<Excluded<'a>>> {
    if let Some(excluded) = exclusions.outermost(path, PathKind::File)? {
        return Ok(Some(excluded));
    }
    let start = secrets::read_start(returned.content(&returned.entries[path]))?;
    if exclusions.excludes_content(path, &start)? {
        return Ok(Some(Excluded { path, reason: Reason::Secret }));
    }
    Ok(None)
}

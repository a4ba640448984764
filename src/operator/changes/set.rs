//! Change sets on the operator's machine. A set's name is the digest of its manifest, which holds the digest of every file.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::exclusions::{Exclusions, LeftOut, SECRET};
use super::paths;
use super::snapshot::{Snapshot, Version};
use crate::operator::folders;
use crate::operator::folders::{read_versioned, write_json};
use crate::operator::ui::Failure;
use crate::shared::digest::sha256;
use crate::shared::text::count;

const FORMAT: u32 = 1;
const SHOWN_DIGITS: usize = 20;
const MIN_DIGITS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    pub before: Option<Version>,
    pub after: Option<Version>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    pub folder: PathBuf,
    pub changes: Vec<Change>,
}

/// What is known about a set besides its content. None of it decides what `apply` writes.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct About {
    pub created: Option<jiff::Timestamp>,
    pub applied: Option<jiff::Timestamp>,
    /// What came back but is not in the set, since a file renamed to such a name shows only as deleted.
    #[serde(default)]
    pub left_out: Vec<String>,
}

#[derive(Debug)]
pub struct ChangeSet {
    pub id: String,
    pub manifest: Manifest,
    pub about: About,
    home: PathBuf,
}

pub struct Store(pub PathBuf);

fn altered(id: &str, what: &str) -> Failure {
    Failure::failed(format!("change set {} was altered after it was made: {what}", &id[..SHOWN_DIGITS]))
        .hint(format!("bh changes drop {}", &id[..SHOWN_DIGITS]))
}

/// The differences, without new files that the folder's own rules leave out.
fn compare(folder: &Path, base: &Snapshot, returned: &Snapshot, left_out: &mut LeftOut) -> Result<Vec<Change>> {
    let (mut exclusions, mut changes) = (Exclusions::new(folder), Vec::new());
    for path in base.entries.keys().chain(returned.entries.keys()).collect::<BTreeSet<_>>() {
        let [before, after] = [base, returned].map(|snapshot| snapshot.entries.get(path).map(|entry| &entry.version));
        if before == after {
            continue;
        }
        match if before.is_none() { exclusions.covering(path)? } else { None } {
            Some((reason, part)) => left_out.add(reason, part),
            None if before.is_none() && returned.is_private_key(path)? && !exclusions.is_let_in(path, false)? => {
                left_out.add(SECRET, path)
            }
            None if after.is_none() && !returned.has_marker => {
                left_out.add("missing, but the workspace was wiped or replaced, so not taken as deleted", path)
            }
            None => changes.push(Change { path: path.clone(), before: before.cloned(), after: after.cloned() }),
        }
    }
    Ok(changes)
}

impl Store {
    pub fn open() -> Result<Self> {
        folders::state("changes").map(Self)
    }

    /// `None` when nothing differs.
    pub fn record(
        &self,
        folder: &Path,
        base: &Snapshot,
        returned: &Snapshot,
        left_out: &mut LeftOut,
    ) -> Result<Option<ChangeSet>> {
        let manifest =
            Manifest { format: FORMAT, folder: folder.to_owned(), changes: compare(folder, base, returned, left_out)? };
        if manifest.changes.is_empty() {
            return Ok(None);
        }
        let staging = tempfile::tempdir_in(&self.0)?;
        for (snapshot, path) in
            manifest.changes.iter().flat_map(|change| [(base, &change.path), (returned, &change.path)])
        {
            if let Some(entry) = snapshot.entries.get(path) {
                io::copy(&mut snapshot.content(entry), &mut File::create(staging.path().join(&entry.version.sha256))?)?;
            }
        }
        let text = serde_json::to_vec(&manifest)?;
        fs::write(staging.path().join("manifest.json"), &text)?;
        write_json(
            &staging.path().join("about.json"),
            &About { created: Some(jiff::Timestamp::now()), applied: None, left_out: left_out.lines() },
        )?;
        let home = self.0.join(sha256(&text));
        if home.exists() {
            fs::remove_dir_all(&home)?;
        }
        fs::rename(staging.path(), &home).context("store the change set")?;
        self.load(&sha256(&text)).map(Some)
    }

    pub fn ids(&self) -> Result<Vec<String>> {
        let names = fs::read_dir(&self.0)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect::<Result<Vec<_>>>()?;
        Ok(names
            .into_iter()
            .filter(|name| name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .collect())
    }

    fn resolve(&self, prefix: &str) -> Result<String> {
        let refuse = |why: String| Failure::usage(why).hint("bh changes list");
        ensure!(prefix.len() >= MIN_DIGITS, refuse(format!("give at least {MIN_DIGITS} digits of the id")));
        match &self.ids()?.into_iter().filter(|id| id.starts_with(prefix)).collect::<Vec<_>>()[..] {
            [id] => Ok(id.clone()),
            [] => bail!(refuse(format!("there is no change set {prefix}"))),
            _ => bail!(refuse(format!("several change sets start with {prefix}"))),
        }
    }

    pub fn load(&self, prefix: &str) -> Result<ChangeSet> {
        let id = self.resolve(prefix)?;
        let home = self.0.join(&id);
        let text = fs::read(home.join("manifest.json"))
            .ok()
            .filter(|text| sha256(text) == id)
            .ok_or_else(|| altered(&id, "its manifest has another digest"))?;
        let manifest: Manifest = read_versioned(&text, FORMAT, "this change set")?;
        let is_digest = |version: &Version| {
            version.sha256.len() == 64 && version.sha256.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        for change in &manifest.changes {
            paths::check_writable(&change.path)?;
            ensure!(
                change.before.iter().chain(&change.after).all(|version| is_digest(version) && version.mode <= 0o777),
                "{:?} has no valid digest or mode",
                change.path
            );
        }
        ensure!(manifest.changes.is_sorted_by(|a, b| a.path < b.path), "the change set names a path twice");
        let about = fs::read(home.join("about.json"))
            .ok()
            .and_then(|text| serde_json::from_slice(&text).ok())
            .unwrap_or_default();
        Ok(ChangeSet { id, manifest, about, home })
    }

    pub fn remove(&self, prefix: &str) -> Result<String> {
        let id = self.resolve(prefix)?;
        fs::remove_dir_all(self.0.join(&id)).context("remove the change set")?;
        Ok(id)
    }
}

impl ChangeSet {
    pub fn short(id: &str) -> &str {
        &id[..SHOWN_DIGITS]
    }

    pub fn short_id(&self) -> &str {
        Self::short(&self.id)
    }

    /// Copies a version's bytes, and fails if they are not the ones that the manifest names.
    pub fn copy(&self, version: &Version, to: &mut impl io::Write) -> Result<()> {
        let file = File::open(self.home.join(&version.sha256)).map_err(|_| altered(&self.id, "a file is missing"))?;
        let copied = Version::of(version.link, version.mode, Tee(file, to))?;
        ensure!(copied == *version, altered(&self.id, "a file has another digest"));
        Ok(())
    }

    pub fn read(&self, version: Option<&Version>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        version.map_or(Ok(()), |version| self.copy(version, &mut bytes))?;
        Ok(bytes)
    }

    pub fn mark_applied(&mut self) -> Result<()> {
        self.about.applied = Some(jiff::Timestamp::now());
        write_json(&self.home.join("about.json"), &self.about)
    }

    /// Moves a session's base forward over this set, once it has been applied.
    pub fn advance(&self, base: &mut Snapshot) -> Result<()> {
        for change in &self.manifest.changes {
            let content = change
                .after
                .as_ref()
                .map(|version| File::open(self.home.join(&version.sha256)).map(|file| (version, file)))
                .transpose()?;
            base.replace(&change.path, content)?;
        }
        Ok(())
    }

    pub fn summary(&self) -> String {
        let with = |before, after| {
            self.manifest
                .changes
                .iter()
                .filter(|change| (change.before.is_some(), change.after.is_some()) == (before, after))
                .count()
        };
        format!(
            "{}: {} added, {} changed, {} deleted",
            count(self.manifest.changes.len(), "file"),
            with(false, true),
            with(true, true),
            with(true, false)
        )
    }
}

struct Tee<'a, W>(File, &'a mut W);

impl<W: io::Write> Read for Tee<'_, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.write_all(&buffer[..length]).map(|()| length)
    }
}

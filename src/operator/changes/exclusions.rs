//! Decides which paths stay out of the sandbox and out of a change set.
//!
//! The rules are always read from the local folder. A sandbox cannot change them by editing its own copy.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::left_out::Reason;
use super::{paths, repository, secrets};
use crate::shared::input::{self, MAX_TOOL_FILE_BYTES};

/// Each folder of a path is matched against the rules of all the folders above it, so depth is costly.
const MAX_DEPTH: usize = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PathKind {
    File,
    Folder,
}

#[derive(Clone, Copy)]
enum RuleSource {
    Bhignore,
    Git,
}

/// The ignore rules that one folder declares.
struct FolderRules {
    bhignore: Gitignore,
    git: Gitignore,
}

impl FolderRules {
    fn read(folder: &Path) -> Result<Self> {
        Ok(Self {
            bhignore: read_rules(folder, &[folder.join(".bhignore")])?,
            git: read_rules(folder, &[repository::exclude_file(folder), folder.join(".gitignore")])?,
        })
    }

    fn of(&self, source: RuleSource) -> &Gitignore {
        match source {
            RuleSource::Bhignore => &self.bhignore,
            RuleSource::Git => &self.git,
        }
    }
}

/// Reads those of `files` that exist. A later rule overrides an earlier one.
fn read_rules(folder: &Path, files: &[PathBuf]) -> Result<Gitignore> {
    let mut builder = GitignoreBuilder::new(folder);
    for file in files.iter().filter(|file| file.is_file()) {
        // A rule that is lost could let a secret through, so a file that cannot be read is an error.
        let action = || format!("read {}", file.display());
        let bytes = input::read(file, MAX_TOOL_FILE_BYTES).with_context(action)?;
        for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
            builder.add_line(None, line).with_context(action)?;
        }
    }
    Ok(builder.build()?)
}

/// A file or a folder that is left out.
pub struct Excluded<'a> {
    pub path: &'a str,
    pub reason: Reason,
}

/// The rules for one folder and all that is below it. Rule files are read when they are first needed.
pub struct Exclusions {
    root: PathBuf,
    /// The rules of the folders above `root` count too, up to this one.
    repository_top: PathBuf,
    rules: HashMap<PathBuf, FolderRules>,
}

impl Exclusions {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), repository_top: repository::top(root).to_owned(), rules: HashMap::new() }
    }

    /// Why `path` is left out, if it is. The folders above it are taken to be included.
    pub fn reason(&mut self, path: &str, kind: PathKind) -> Result<Option<Reason>> {
        if paths::parents(path).count() >= MAX_DEPTH {
            return Ok(Some(Reason::TooDeep));
        }
        let (_, name) = paths::split(path);
        if paths::is_reserved(name) {
            return Ok(Some(Reason::VersionControl));
        }
        match self.nearest_match(RuleSource::Bhignore, path, kind)? {
            Match::Ignore(()) => return Ok(Some(Reason::Bhignore)),
            Match::Whitelist(()) => return Ok(None),
            Match::None => {}
        }
        if secrets::is_named_like_a_secret(name) {
            return Ok(Some(Reason::Secret));
        }
        if self.nearest_match(RuleSource::Git, path, kind)?.is_ignore() {
            return Ok(Some(Reason::Gitignore));
        }
        Ok(None)
    }

    /// The outermost part of a path that is left out: one of the folders above it, or the path itself.
    pub fn outermost<'a>(&mut self, path: &'a str, kind: PathKind) -> Result<Option<Excluded<'a>>> {
        for folder in paths::parents(path) {
            if let Some(reason) = self.reason(folder, PathKind::Folder)? {
                return Ok(Some(Excluded { path: folder, reason }));
            }
        }
        let reason = self.reason(path, kind)?;
        Ok(reason.map(|reason| Excluded { path, reason }))
    }

    /// Whether a file that starts with these bytes is left out as a private key. A `!` line in `.bhignore` lets it in.
    pub fn excludes_content(&mut self, file: &str, start: &[u8]) -> Result<bool> {
        if !secrets::holds_a_private_key(start) {
            return Ok(false);
        }
        Ok(!self.nearest_match(RuleSource::Bhignore, file, PathKind::File)?.is_whitelist())
    }

    /// What the nearest folder with a matching rule says about `path`.
    fn nearest_match(&mut self, source: RuleSource, path: &str, kind: PathKind) -> Result<Match<()>> {
        let full_path = self.root.join(path);
        let folders_above = full_path.ancestors().skip(1);
        for folder in folders_above.take_while(|folder| folder.starts_with(&self.repository_top)) {
            if !self.rules.contains_key(folder) {
                self.rules.insert(folder.to_owned(), FolderRules::read(folder)?);
            }
            let matched = self.rules[folder].of(source).matched(&full_path, kind == PathKind::Folder);
            if !matched.is_none() {
                return Ok(matched.map(drop));
            }
        }
        Ok(Match::None)
    }
}

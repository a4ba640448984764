//! Decides which paths stay out of the sandbox and out of a change set.
//!
//! Git's answer comes first. The rules on secrets and caches leave more out, and `.bhignore` has the last word.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ignore::Match;

use super::git_rules::{GitRules, Listed};
use super::left_out::Reason;
use super::paths::{self, PathKind};
use super::rule_files::{RuleFiles, RuleSet};
use super::secrets;

/// Each folder of a path is matched against the rules of all the folders above it, so depth is costly.
const MAX_DEPTH: usize = 48;
/// Tools write these by themselves, and can write them again.
const CACHES: &[&str] = &[
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".eslintcache",
    ".nyc_output",
    ".parcel-cache",
    ".sass-cache",
];

/// A file or a folder that is left out.
pub struct Excluded<'a> {
    pub path: &'a str,
    pub reason: Reason,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Included,
    Excluded(Reason),
    /// The folder is left out, but for the paths below it that `.bhignore` lets in.
    Passage(Reason),
    /// `.bhignore` lets in a folder that git ignores. Git would ignore all below it, so its files are read instead.
    LetIn,
}

/// The rules for one folder and all that is below it.
pub struct Exclusions {
    files: RuleFiles,
    /// `None` for an input, which is often data that a repository ignores.
    git: Option<GitRules>,
    folders: HashMap<String, Standing>,
}

impl Exclusions {
    /// The rules of the local folder, which a sandbox cannot change by editing its own copy.
    pub fn new(root: &Path) -> Self {
        Self::with_gitignores(root, HashMap::new())
    }

    /// The rules as they would be if each of these folders had this `.gitignore`.
    pub fn with_gitignores(root: &Path, gitignores: HashMap<PathBuf, Vec<u8>>) -> Self {
        Self { files: RuleFiles::new(root, gitignores), git: Some(GitRules::new(root)), folders: HashMap::new() }
    }

    /// The rules of a folder that is only read. They leave out secrets, git's own folder and what `.bhignore` names.
    pub fn of_input(root: &Path) -> Self {
        Self { files: RuleFiles::new(root, HashMap::new()), git: None, folders: HashMap::new() }
    }

    /// Why git could not be asked about a repository, whose ignore files were read instead.
    pub fn git_failures(&self) -> &[String] {
        self.git.as_ref().map_or(&[], |git| &git.failures)
    }

    /// The outermost part of a path that is left out: one of the folders above it, or the path itself.
    pub fn outermost<'a>(&mut self, path: &'a str, kind: PathKind) -> Result<Option<Excluded<'a>>> {
        let mut above = Standing::Included;
        for folder in paths::parents(path) {
            above = match self.folders.get(folder) {
                Some(standing) => *standing,
                None => {
                    let standing = self.standing(folder, PathKind::Folder, above)?;
                    self.folders.insert(folder.to_owned(), standing);
                    standing
                }
            };
            if let Standing::Excluded(reason) = above {
                return Ok(Some(Excluded { path: folder, reason }));
            }
        }
        match self.standing(path, kind, above)? {
            Standing::Excluded(reason) => Ok(Some(Excluded { path, reason })),
            Standing::Included | Standing::Passage(_) | Standing::LetIn => Ok(None),
        }
    }

    /// Judges a file by its path, and by the bytes that it starts with.
    pub fn of_file<'a>(&mut self, path: &'a str, start: &[u8]) -> Result<Option<Excluded<'a>>> {
        if let Some(excluded) = self.outermost(path, PathKind::File)? {
            return Ok(Some(excluded));
        }
        Ok(self.excludes_content(path, start)?.then_some(Excluded { path, reason: Reason::Secret }))
    }

    /// Whether a file that starts with these bytes is left out as a secret. A `!` line in `.bhignore` lets it in.
    pub fn excludes_content(&mut self, file: &str, start: &[u8]) -> Result<bool> {
        if !secrets::holds_a_secret(file, start) {
            return Ok(false);
        }
        Ok(!self.files.matched(RuleSet::Bhignore, file, PathKind::File)?.is_whitelist())
    }

    /// `above` is the standing of the folder that holds the path.
    fn standing(&mut self, path: &str, kind: PathKind, above: Standing) -> Result<Standing> {
        if paths::parents(path).count() >= MAX_DEPTH {
            return Ok(Standing::Excluded(Reason::TooDeep));
        }
        let (_, name) = paths::split(path);
        if paths::is_reserved(name) {
            return Ok(Standing::Excluded(Reason::VersionControl));
        }
        match self.files.matched(RuleSet::Bhignore, path, kind)? {
            Match::Ignore(()) => return Ok(Standing::Excluded(Reason::Bhignore)),
            Match::Whitelist(()) => {
                let overrides_git = above != Standing::Included || self.git_ignores(path, kind)?;
                return Ok(if overrides_git { Standing::LetIn } else { Standing::Included });
            }
            Match::None => {}
        }
        let Some(reason) = self.reason(path, kind, above)? else {
            // What is in a folder that was let in has been let in too.
            return Ok(above);
        };
        if self.files.matched(RuleSet::WayToException, path, kind)?.is_ignore() {
            return Ok(Standing::Passage(reason));
        }
        Ok(Standing::Excluded(reason))
    }

    fn git_ignores(&mut self, path: &str, kind: PathKind) -> Result<bool> {
        match &mut self.git {
            Some(git) => git.ignores(path, kind, &mut self.files),
            None => Ok(false),
        }
    }

    /// Why a path that `.bhignore` does not name is left out, if it is.
    fn reason(&mut self, path: &str, kind: PathKind, above: Standing) -> Result<Option<Reason>> {
        let (_, name) = paths::split(path);
        if let Standing::Passage(reason) = above {
            return Ok(Some(reason));
        }
        if secrets::is_named_like_a_secret(name) || (kind == PathKind::Folder && secrets::is_pem(name)) {
            return Ok(Some(Reason::Secret));
        }
        let Some(git) = &mut self.git else { return Ok(None) };
        let is_ignored = match git.listed(path) {
            Some(Listed::Tracked) => return Ok(None),
            Some(Listed::NotIgnored) => false,
            None if above == Standing::LetIn => self.files.matched(RuleSet::Gitignore, path, kind)?.is_ignore(),
            None => git.ignores(path, kind, &mut self.files)?,
        };
        if is_ignored {
            return Ok(Some(Reason::Gitignore));
        }
        Ok(CACHES.contains(&name).then_some(Reason::Cache))
    }
}

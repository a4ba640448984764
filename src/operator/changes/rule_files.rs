//! Reads `.bhignore` files, and the `.gitignore` files for which there is no git to ask.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::paths::{self, PathKind};
use super::repository;
use crate::shared::input::{self, MAX_TOOL_FILE_BYTES};

pub const GITIGNORE: &str = ".gitignore";
pub const BHIGNORE: &str = ".bhignore";

#[derive(Clone, Copy)]
pub enum RuleSet {
    Bhignore,
    /// Matches the folders on the way to a path that a `!` line of `.bhignore` spells out.
    WayToException,
    Gitignore,
}

/// The rules that one folder declares.
struct FolderRules {
    bhignore: Gitignore,
    way_to_exception: Gitignore,
    gitignore: Gitignore,
}

/// The rule files that bear on one folder and all that is below it. Each is read when it is first needed.
pub struct RuleFiles {
    root: PathBuf,
    /// The rules of the folders above `root` count too, up to this one.
    repository_top: PathBuf,
    /// What stands in for the `.gitignore` of these folders.
    other_gitignores: HashMap<PathBuf, Vec<u8>>,
    rules: HashMap<PathBuf, FolderRules>,
}

impl RuleFiles {
    pub fn new(root: &Path, other_gitignores: HashMap<PathBuf, Vec<u8>>) -> Self {
        let repository_top = repository::top(root).to_owned();
        Self { root: root.to_owned(), repository_top, other_gitignores, rules: HashMap::new() }
    }

    /// The content of a folder's `.gitignore`, which is empty if there is none. Git follows no link of that name.
    pub fn gitignore(&self, folder: &Path) -> Result<Vec<u8>> {
        let file = folder.join(GITIGNORE);
        match self.other_gitignores.get(folder) {
            Some(content) => Ok(content.clone()),
            None if file.is_symlink() => Ok(Vec::new()),
            None => read_if_present(&file),
        }
    }

    /// What the nearest folder with a matching rule says about `path`.
    pub fn matched(&mut self, set: RuleSet, path: &str, kind: PathKind) -> Result<Match<()>> {
        let full_path = self.root.join(path);
        for folder in full_path.ancestors().skip(1) {
            if !folder.starts_with(&self.repository_top) {
                break;
            }
            if !self.rules.contains_key(folder) {
                self.rules.insert(folder.to_owned(), self.read(folder)?);
            }
            let rules = match set {
                RuleSet::Bhignore => &self.rules[folder].bhignore,
                RuleSet::WayToException => &self.rules[folder].way_to_exception,
                RuleSet::Gitignore => &self.rules[folder].gitignore,
            };
            let matched = rules.matched(&full_path, kind == PathKind::Folder);
            if !matched.is_none() {
                return Ok(matched.map(drop));
            }
        }
        Ok(Match::None)
    }

    fn read(&self, folder: &Path) -> Result<FolderRules> {
        let file = folder.join(BHIGNORE);
        let mut bhignore = GitignoreBuilder::new(folder);
        let mut way_to_exception = GitignoreBuilder::new(folder);
        for line in lines(&read_if_present(&file)?) {
            // A rule that is lost could let a secret through.
            bhignore.add_line(None, &line).with_context(|| format!("read {}", file.display()))?;
            for parent in spelt_out_parents(&line) {
                way_to_exception.add_line(None, &format!("/{parent}/"))?;
            }
        }

        let mut gitignore = GitignoreBuilder::new(folder);
        for content in [read_if_present(&repository::exclude_file(folder))?, self.gitignore(folder)?] {
            for line in lines(&content) {
                if let Err(error) = gitignore.add_line(None, &line) {
                    tracing::debug!(%error, "a line of {GITIGNORE} is skipped, since git too would go on");
                }
            }
        }
        Ok(FolderRules {
            bhignore: bhignore.build()?,
            way_to_exception: way_to_exception.build()?,
            gitignore: gitignore.build()?,
        })
    }
}

/// The folders that a `!` line names above its path. One that starts with `**` names none, or it would open them all.
fn spelt_out_parents(line: &str) -> Vec<&str> {
    match line.strip_prefix('!') {
        Some(pattern) if !pattern.starts_with("**") => paths::parents(pattern.trim_end().trim_matches('/')).collect(),
        _ => Vec::new(),
    }
}

/// A file that is there and cannot be read is an error, since a rule that is lost could let a secret through.
fn read_if_present(file: &Path) -> Result<Vec<u8>> {
    if !fs::metadata(file).is_ok_and(|metadata| metadata.is_file()) {
        return Ok(Vec::new());
    }
    input::read(file, MAX_TOOL_FILE_BYTES).with_context(|| format!("read {}", file.display()))
}

fn lines(content: &[u8]) -> Vec<String> {
    let (text, _, _) = encoding_rs::UTF_8.decode(content);
    text.lines().map(str::to_owned).collect()
}

//! What stays out of the sandbox, and out of a change set. The rules are always the local folder's, never the sandbox's.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::Serialize;

use super::paths;
use crate::shared::text::{join, one_line};

const SECRET_NAMES: &[&str] = &[
    ".ssh",
    ".aws",
    ".gnupg",
    ".kube",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".git-credentials",
    ".envrc",
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "kubeconfig",
];
const SECRET_ENDINGS: &[&str] = &[".env", ".pem", ".key", ".p12", ".pfx", ".jks", ".keystore", ".ppk", ".tfstate"];
/// Each folder of a path is matched against the rules of all above it, so depth costs dearly.
const DEEPEST: usize = 48;
pub const SECRET: &str = "may hold secrets";

/// Paths by the reason for leaving them out.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LeftOut(pub BTreeMap<&'static str, Vec<String>>);

impl LeftOut {
    pub fn add(&mut self, reason: &'static str, path: &str) {
        let paths = self.0.entry(reason).or_default();
        if paths.last().is_none_or(|last| last != path) {
            paths.push(path.to_owned());
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let line = |(reason, paths): (&&str, &Vec<String>)| {
            let more = if paths.len() > 12 { format!(" and {} more", paths.len() - 12) } else { String::new() };
            format!("left out ({reason}): {}{more}", join(paths.iter().take(12).map(|path| one_line(path))))
        };
        self.0.iter().map(line).collect()
    }
}

fn is_named_like_a_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    let example = [".example", ".sample", ".template"].iter().any(|ending| name.ends_with(ending));
    (name.starts_with(".env.") && !example)
        || SECRET_NAMES.contains(&name.as_str())
        || SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// A PEM header with key material after it. Source code that only mentions the header does not count.
pub fn holds_a_private_key(start: &[u8]) -> bool {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let has_material =
        |at: usize| start[at..start.len().min(at + 200)].split(|byte| !is_base64(byte)).any(|run| run.len() >= 48);
    ["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----"]
        .iter()
        .any(|header| memchr::memmem::find_iter(start, header).any(has_material))
}

pub struct Exclusions {
    root: PathBuf,
    top: PathBuf,
    /// For each folder: its `.bhignore`, then git's rules.
    rules: HashMap<PathBuf, [Gitignore; 2]>,
}

/// The top of the repository that holds `folder`, or the folder itself.
pub fn repository_top(folder: &Path) -> &Path {
    folder.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(folder)
}

/// In a linked worktree or a submodule, `.git` is a file that says where the repository is.
fn git_excludes(folder: &Path) -> PathBuf {
    let follow = |base: PathBuf, file: &Path, prefix: &str| {
        std::fs::read_to_string(file).ok().and_then(|text| Some(base.join(text.strip_prefix(prefix)?.trim())))
    };
    let own = follow(folder.to_owned(), &folder.join(".git"), "gitdir:").unwrap_or(folder.join(".git"));
    follow(own.clone(), &own.join("commondir"), "").unwrap_or(own).join("info/exclude")
}

fn read_rules(folder: &Path, files: &[PathBuf]) -> Result<Gitignore> {
    let mut builder = GitignoreBuilder::new(folder);
    for file in files.iter().map(|file| folder.join(file)).filter(|file| file.is_file()) {
        // A rule that is lost could let a secret through, so a file that cannot be read is an error.
        let text = std::fs::read(&file).with_context(|| format!("read {}", file.display()))?;
        for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
            builder.add_line(None, line).with_context(|| format!("read {}", file.display()))?;
        }
    }
    Ok(builder.build()?)
}

impl Exclusions {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), top: repository_top(root).to_owned(), rules: HashMap::new() }
    }

    /// What the nearest rule of one kind says: true to leave the path out.
    fn ruling(&mut self, kind: usize, path: &str, is_folder: bool) -> Result<Option<bool>> {
        let full = self.root.join(path);
        for folder in full.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.top)) {
            if !self.rules.contains_key(folder) {
                self.rules.insert(
                    folder.to_owned(),
                    [
                        read_rules(folder, &[".bhignore".into()])?,
                        read_rules(folder, &[git_excludes(folder), ".gitignore".into()])?,
                    ],
                );
            }
            let matched = self.rules[folder][kind].matched(&full, is_folder);
            if !matched.is_none() {
                return Ok(Some(matched.is_ignore()));
            }
        }
        Ok(None)
    }

    /// A `!` line in `.bhignore` lets in anything but `.git`.
    pub fn is_let_in(&mut self, path: &str, is_folder: bool) -> Result<bool> {
        Ok(self.ruling(0, path, is_folder)? == Some(false))
    }

    /// Judges the last name of `path` alone.
    pub fn reason(&mut self, path: &str, is_folder: bool) -> Result<Option<&'static str>> {
        if path.matches('/').count() >= DEEPEST {
            return Ok(Some("nested too deeply"));
        }
        let name = paths::split(path).1;
        Ok(match self.ruling(0, path, is_folder)? {
            _ if paths::is_reserved(name) => Some("version control"),
            Some(ignored) => ignored.then_some(".bhignore"),
            None if is_named_like_a_secret(name) => Some(SECRET),
            None => (self.ruling(1, path, is_folder)? == Some(true)).then_some(".gitignore"),
        })
    }

    /// The outermost part of a file's path that is left out, and why.
    pub fn covering<'a>(&mut self, path: &'a str) -> Result<Option<(&'static str, &'a str)>> {
        for part in paths::parents(path).chain([path]) {
            if let Some(reason) = self.reason(part, part.len() < path.len())? {
                return Ok(Some((reason, part)));
            }
        }
        Ok(None)
    }
}

//! Merges the files, the environment and the flags as text, and remembers where each value came from.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fmt};

use secrecy::{ExposeSecret, SecretString};

use super::catalog;
use super::envfile::Entry;
use super::error::SettingsError;
use super::file::{Meaning, SettingsFile};
use super::key::KeyInfo;
use super::keys;
use super::names::{self, PREFIX};
use super::toml_file::TomlFile;
use crate::shared::text::join;

/// A project's file can have dozens of keys, and one warning names this many.
const MAX_LISTED_KEYS: usize = 8;

/// The settings on the command line, by the name of their key. No value is empty.
pub type Flags = BTreeMap<&'static str, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File { path: String, line: usize },
    Environment,
    Flag(String),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{path}:{line}"),
            Self::Environment => f.write_str("the environment"),
            Self::Flag(flag) => write!(f, "--{flag}"),
        }
    }
}

/// The ways to give a setting, from the weakest to the strongest. The first two may be meant for another program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    SharedFile,
    Variable,
    PrefixedInSharedFile,
    OwnFile,
    PrefixedInOwnFile,
    PrefixedVariable,
    Flag,
}

impl Rank {
    fn of_entry(file: &SettingsFile, entry: &Entry) -> Self {
        match (file.is_own, entry.key.starts_with(PREFIX)) {
            (false, false) => Self::SharedFile,
            (false, true) => Self::PrefixedInSharedFile,
            (true, false) => Self::OwnFile,
            (true, true) => Self::PrefixedInOwnFile,
        }
    }

    fn is_only_for_bh(self) -> bool {
        self > Self::Variable
    }
}

/// A value that has not been parsed. Any of them may be a secret on the wrong line.
#[derive(Debug)]
pub(super) struct Given {
    /// The name as it was written, with its prefix if it had one.
    pub name: String,
    pub text: SecretString,
    pub origin: Origin,
    rank: Rank,
}

impl Given {
    pub fn text(&self) -> &str {
        self.text.expose_secret()
    }

    pub fn refuse(&self, reason: impl fmt::Display) -> Problem {
        Problem { message: format!("{}: {} {reason}", self.origin, self.name), key: None, rank: self.rank }
    }
}

/// Why a line or a variable is refused.
#[derive(Clone, Debug)]
pub(super) struct Problem {
    pub message: String,
    /// The key that the line failed to set.
    key: Option<String>,
    rank: Rank,
}

impl Problem {
    pub fn is_in_shared_file(&self) -> bool {
        self.rank == Rank::SharedFile
    }
}

/// What the user has set. An empty value counts as unset.
#[derive(Debug, Default)]
pub struct Sources {
    /// Every value of each key and each credential.
    given: BTreeMap<String, BTreeMap<Rank, Given>>,
    problems: Vec<Problem>,
    warnings: Vec<String>,
    pub(super) toml: Option<TomlFile>,
}

impl Sources {
    /// Takes `env_file`, or else `.env` and `bh.env`, together with the environment, the flags and `bh.toml`.
    pub fn load(env_file: Option<&Path>, flags: &Flags) -> Result<Self, SettingsError> {
        Self::with_files(&SettingsFile::find(env_file)?, env_file, flags)
    }

    /// Like `load`, for a command that needs only `bh.toml`. A settings file that cannot be read does not stop it.
    pub fn load_for_toml(env_file: Option<&Path>, flags: &Flags) -> Result<Self, SettingsError> {
        Self::with_files(&SettingsFile::find(env_file).unwrap_or_default(), env_file, flags)
    }

    /// Like `load`, for a command that needs no `bh.toml`.
    pub fn load_without_toml(env_file: Option<&Path>, flags: &Flags) -> Result<Self, SettingsError> {
        Ok(Self::merge(&SettingsFile::find(env_file)?, &process_environment(), flags))
    }

    fn with_files(files: &[SettingsFile], env_file: Option<&Path>, flags: &Flags) -> Result<Self, SettingsError> {
        let sources = Self::merge(files, &process_environment(), flags);
        let named = sources.given(keys::TOML_FILE.info.name).map(|given| Path::new(given.text()));
        let toml = TomlFile::find(named, env_file)?;
        Ok(Self { toml, ..sources })
    }

    /// Takes only the environment and the flags.
    pub fn without_file(flags: &Flags) -> Self {
        Self::merge(&[], &process_environment(), flags)
    }

    pub(super) fn merge(files: &[SettingsFile], environment: &BTreeMap<String, String>, flags: &Flags) -> Self {
        let mut sources = Self::default();
        let has_own_file = files.iter().any(|file| file.is_own);
        for file in files {
            let ignored = sources.add_file(file);
            // Beside a bh.env, the other keys of .env are plainly the project's.
            if file.is_own || !has_own_file {
                sources.warnings.extend(describe_ignored(&file.path, &ignored));
            }
        }
        for (name, text) in environment.iter().filter(|(_, text)| !text.is_empty()) {
            sources.add_variable(name, text);
        }
        for key in catalog::all() {
            if let (Some(flag), Some(text)) = (key.flag(), flags.get(key.name)) {
                let origin = Origin::Flag(flag);
                sources.set(
                    key.name,
                    Given { name: key.name.into(), text: text.as_str().into(), origin, rank: Rank::Flag },
                );
            }
        }
        sources
    }

    /// Where a key's value comes from, or `None` if it is unset.
    pub fn origin(&self, key: &KeyInfo) -> Option<&Origin> {
        self.given(key.name).map(|given| &given.origin)
    }

    /// Whether the key is set, or a line that was meant to set it is refused.
    pub(super) fn mentions(&self, key: &KeyInfo) -> bool {
        self.given(key.name).is_some() || self.problems().any(|problem| problem.key.as_deref() == Some(key.name))
    }

    /// The value that counts for a key or a credential.
    pub(super) fn given(&self, key: &str) -> Option<&Given> {
        self.given.get(key)?.values().next_back()
    }

    /// Whether the key's value was given in a way that only `bh` reads.
    pub(super) fn has_own_value(&self, key: &str) -> bool {
        self.given(key).is_some_and(|given| given.rank.is_only_for_bh())
    }

    /// The refused lines and variables. A line of a shared file does not count once `bh` has its own value for the key.
    pub(super) fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.problems.iter().filter(|problem| match &problem.key {
            Some(key) if problem.is_in_shared_file() => !self.has_own_value(key),
            _ => true,
        })
    }

    /// What was ignored, repeated or overridden.
    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        self.warnings.iter().cloned().chain(self.given.values().filter_map(describe_override))
    }

    /// Returns the entries that are not for `bh`.
    fn add_file<'a>(&mut self, file: &'a SettingsFile) -> Vec<&'a Entry> {
        let mut ignored = Vec::new();
        for entry in &file.entries {
            let Entry { key: name, line, .. } = entry;
            let origin = Origin::File { path: file.path.clone(), line: *line };
            let rank = Rank::of_entry(file, entry);
            match (file.meaning(entry), &entry.value) {
                (Meaning::Setting(_), _) if entry.is_quoted => {
                    self.warnings.push(format!("{origin}: {name} is inside the quotes of an earlier line; ignored"));
                }
                _ if entry.is_quoted => {}
                (Meaning::Setting(key), Ok(text)) => {
                    self.set(key, Given { name: name.clone(), text: text.as_str().into(), origin, rank });
                }
                (Meaning::Setting(key), Err(cause)) => {
                    self.refuse(Some(key), rank, format!("{origin}: {name}: {cause}"))
                }
                // A misspelt NAMESPACE would aim a cleanup at the default install.
                (Meaning::Misspelt(key), _) => self.refuse(Some(key), rank, did_you_mean(&origin, name, key)),
                (Meaning::Other, Err(cause)) if file.is_own && !entry.is_assignment() => {
                    self.refuse(None, rank, format!("{origin}: {cause}"));
                    // If this is no settings file at all, one message says enough.
                    break;
                }
                (Meaning::Other, _) => ignored.push(entry),
            }
        }
        ignored
    }

    fn add_variable(&mut self, name: &str, text: &str) {
        let origin = Origin::Environment;
        let rank = if name.starts_with(PREFIX) { Rank::PrefixedVariable } else { Rank::Variable };
        if names::is_another_programs(name, Some(text)) {
            return;
        }
        if let Some(key) = names::setting(name) {
            self.set(key, Given { name: name.into(), text: text.into(), origin, rank });
        } else if rank.is_only_for_bh()
            && let Some(key) = names::mistyped(name)
        {
            self.refuse(Some(key), rank, did_you_mean(&origin, name, key));
        }
    }

    fn set(&mut self, key: &str, given: Given) {
        let values = self.given.entry(key.to_owned()).or_default();
        if let Some(earlier) = values.remove(&given.rank)
            && earlier.text() != given.text()
        {
            self.warnings.push(format!("{}: {} replaces its value from {}", given.origin, given.name, earlier.origin));
        }
        if !given.text().is_empty() {
            values.insert(given.rank, given);
        }
    }

    fn refuse(&mut self, key: Option<&str>, rank: Rank, message: String) {
        self.problems.push(Problem { message, key: key.map(str::to_owned), rank });
    }
}

fn did_you_mean(origin: &Origin, name: &str, key: &str) -> String {
    let prefix = if name.starts_with(PREFIX) { PREFIX } else { "" };
    format!("{origin}: {name} is not a setting; did you mean {prefix}{key}?")
}

/// An exported variable is easily forgotten, and one that loses to a file would surprise whoever typed it.
fn describe_override(values: &BTreeMap<Rank, Given>) -> Option<String> {
    let mut strongest_first = values.values().rev();
    let (winner, loser) = (strongest_first.next()?, strongest_first.next()?);
    // Overriding a project's own line is what the prefix is for.
    let is_intended = winner.rank.is_only_for_bh() && loser.rank == Rank::SharedFile;
    if is_intended || winner.text() == loser.text() {
        return None;
    }
    match (&winner.origin, &loser.origin) {
        (Origin::Environment, Origin::File { .. }) => {
            Some(format!("{} in the environment overrides {}", winner.name, loser.origin))
        }
        (Origin::File { .. }, Origin::Environment) => {
            let name = &loser.name;
            Some(format!("{} overrides {name} in the environment; {PREFIX}{name} would override it", winner.origin))
        }
        _ => None,
    }
}

fn describe_ignored(path: &str, ignored: &[&Entry]) -> Option<String> {
    // A pasted base64 secret also looks like `KEY=`, so only a name in capitals is repeated.
    let label = |entry: &Entry| {
        let is_plain_name = entry.is_assignment() && !entry.key.contains(char::is_lowercase);
        if is_plain_name { entry.key.clone() } else { format!("line {}", entry.line) }
    };
    match ignored {
        [] => None,
        [entry] => Some(format!("{path}:{}: {} is not a setting of bh; ignored", entry.line, label(entry))),
        _ => {
            let mut listed = join(ignored.iter().take(MAX_LISTED_KEYS).map(|entry| label(entry)));
            if ignored.len() > MAX_LISTED_KEYS {
                listed += &format!(" and {} more", ignored.len() - MAX_LISTED_KEYS);
            }
            Some(format!("{path}: {listed} are not settings of bh; ignored"))
        }
    }
}

/// A variable that is not Unicode counts as unset.
fn process_environment() -> BTreeMap<String, String> {
    env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?))).collect()
}

#[cfg(test)]
mod tests;

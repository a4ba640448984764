//! Keeps track of the paths that were left out of a snapshot or a change set, so that the user can be told.

use std::collections::{BTreeMap, HashSet};

use serde::{Serialize, Serializer};

use super::paths;

/// Why a path was left out. Reasons are shown in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Bhignore,
    Gitignore,
    Cache,
    Secret,
    Unreadable,
    WorkspaceWiped,
    Vanished,
    SpecialFile,
    TooDeep,
    NameNotUtf8,
    VersionControl,
}

impl Reason {
    /// The reason in words, which are also its key in `--output json`.
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Bhignore => ".bhignore",
            Self::Gitignore => ".gitignore",
            Self::Cache => "a cache",
            Self::Secret => "may hold secrets",
            Self::Unreadable => "not readable",
            Self::WorkspaceWiped => "missing, but the workspace was wiped or replaced, so not taken as deleted",
            Self::Vanished => "it vanished while it was being fetched",
            Self::SpecialFile => "neither a file nor a link",
            Self::TooDeep => "nested too deeply",
            Self::NameNotUtf8 => "the name is not UTF-8",
            Self::VersionControl => "version control",
        }
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// Paths, by the reason for leaving them out.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LeftOut(BTreeMap<Reason, Vec<String>>);

impl LeftOut {
    pub(super) fn add(&mut self, reason: Reason, path: &str) {
        let paths = self.0.entry(reason).or_default();
        // A folder is added again for each file in it, and those come one after another.
        if paths.last().is_none_or(|last| last != path) {
            paths.push(path.to_owned());
        }
    }

    pub(super) fn sort(&mut self) {
        for paths in self.0.values_mut() {
            paths.sort();
            paths.dedup();
        }
    }

    pub(super) fn paths(&self) -> HashSet<&str> {
        self.0.values().flatten().map(String::as_str).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether anything but git's own folder is left out.
    pub fn has_project_files(&self) -> bool {
        self.0.keys().any(|reason| *reason != Reason::VersionControl)
    }

    /// One line for each reason, which names the first few paths.
    pub fn lines(&self) -> Vec<String> {
        self.0.iter().map(|(reason, paths)| line(*reason, paths)).collect()
    }
}

fn line(reason: Reason, paths: &[String]) -> String {
    format!("left out ({}): {}", reason.as_str(), paths::name_first_few(paths))
}

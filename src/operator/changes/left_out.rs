//! Keeps track of the paths that were left out of a snapshot or a change set, so that the user can be told.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Serialize, Serializer};

use crate::shared::text::one_line;

const MAX_NAMED_PATHS: usize = 12;

/// Why a path was left out. Reasons are shown in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Bhignore,
    Gitignore,
    Secret,
    WorkspaceWiped,
    Vanished,
    SpecialFile,
    TooDeep,
    NameNotUtf8,
    VersionControl,
}

impl Reason {
    /// The reason in words, which are also its key in `--output json`.
    fn as_str(self) -> &'static str {
        match self {
            Self::Bhignore => ".bhignore",
            Self::Gitignore => ".gitignore",
            Self::Secret => "may hold secrets",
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

    /// One line for each reason, which names the first few paths.
    pub fn lines(&self) -> Vec<String> {
        self.0.iter().map(|(reason, paths)| line(*reason, paths)).collect()
    }
}

fn line(reason: Reason, paths: &[String]) -> String {
    let named = paths.iter().take(MAX_NAMED_PATHS).map(|path| one_line(path)).join(", ");
    let line = format!("left out ({}): {named}", reason.as_str());
    match paths.len().saturating_sub(MAX_NAMED_PATHS) {
        0 => line,
        more => format!("{line} and {more} more"),
    }
}

//! The folder that a snapshot was made of, which may be on another machine.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::paths;
use super::rule_files::{BHIGNORE, GITIGNORE};
use super::snapshot::Snapshot;

pub enum ProjectFolder {
    Here(PathBuf),
    /// Whatever this machine has at that path is never read.
    Elsewhere {
        path: PathBuf,
        /// This holds the snapshot's ignore files, and nothing else.
        rules: TempDir,
    },
}

impl ProjectFolder {
    pub fn elsewhere(path: PathBuf, snapshot: &Snapshot) -> Result<Self> {
        let rules = tempfile::tempdir().context("make a folder for the project's ignore files")?;
        for (file, entry) in &snapshot.entries {
            let (folder, name) = paths::split(file);
            if [GITIGNORE, BHIGNORE].contains(&name) && !entry.state.link && paths::check_writable(file).is_ok() {
                fs::create_dir_all(rules.path().join(folder))?;
                io::copy(&mut snapshot.content(entry), &mut File::create(rules.path().join(file))?)?;
            }
        }
        Ok(Self::Elsewhere { path, rules })
    }

    /// The path that the folder has on its own machine.
    pub fn path(&self) -> &Path {
        match self {
            Self::Here(path) | Self::Elsewhere { path, .. } => path,
        }
    }

    pub fn if_here(&self) -> Option<&Path> {
        match self {
            Self::Here(path) => Some(path),
            Self::Elsewhere { .. } => None,
        }
    }

    /// The folder whose ignore files say what is left out.
    pub fn rules(&self) -> &Path {
        match self {
            Self::Here(path) => path,
            Self::Elsewhere { rules, .. } => rules.path(),
        }
    }
}

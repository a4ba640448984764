//! Finds the rules that are in force. The kubelet can replace their file at any time, so nothing here is cached.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shared::rules::{RULES_FOLDER, RULES_KEY, Rules};

#[derive(Clone)]
pub struct RulesSource {
    /// Holds the rules that `setup` has given the running pod, if it has given any.
    pub file: PathBuf,
    /// The rules of the pod's template.
    pub initial: Rules,
}

impl RulesSource {
    pub fn in_pod(initial: Rules) -> Self {
        Self { file: Path::new(RULES_FOLDER).join(RULES_KEY), initial }
    }

    pub fn has_gateway(&self) -> bool {
        self.current().is_ok_and(|rules| !rules.hands_egress.is_empty())
    }

    /// A file that cannot be read is an error. The initial rules may allow what it forbids, so they never stand in.
    pub fn current(&self) -> Result<Rules> {
        // The file is a link, which stays while the kubelet replaces what it points at.
        if fs::symlink_metadata(&self.file).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Ok(self.initial.clone());
        }
        let json = fs::read(&self.file).context("read the brain's rules")?;
        serde_json::from_slice(&json).context("parse the brain's rules")
    }
}

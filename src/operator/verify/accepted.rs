//! Reads the JSON report of an earlier run, which somebody has accepted.

use std::path::Path;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::Deserialize;

use super::environment::Environment;
use super::evidence::{Observation, Verdict};
use crate::operator::ui::Failure;
use crate::shared::input::{self, MIB};

const MAX_BYTES: u64 = 16 * MIB;
const HOW_TO_MAKE_ONE: &str = "make one with `bh verify --output json > FILE`";

#[derive(Deserialize)]
pub struct AcceptedRun {
    pub(super) started: Timestamp,
    pub(super) target: Option<AcceptedTarget>,
    pub(super) checks: Vec<AcceptedCheck>,
    /// The report of an older `bh` has none.
    #[serde(default)]
    pub(super) environment: Environment,
    error: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct AcceptedTarget {
    pub cluster: Option<String>,
    pub namespace: String,
}

#[derive(Deserialize)]
pub(super) struct AcceptedCheck {
    pub id: String,
    pub result: Verdict,
    pub evidence: Vec<Observation>,
}

impl AcceptedRun {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let text = input::read_document(path, MAX_BYTES)
            .map_err(|error| Failure::usage(format!("cannot read {name}: {error}")))?;
        let run: Self = serde_json::from_str(&text).map_err(|error| {
            Failure::usage(format!("{name} is not a report of bh verify: {error}")).hint(HOW_TO_MAKE_ONE)
        })?;
        if let Some(error) = &run.error {
            bail!(Failure::usage(format!("{name} is of a run that did not complete: {error}")).hint(HOW_TO_MAKE_ONE));
        }
        Ok(run)
    }
}

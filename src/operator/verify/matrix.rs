//! Which role reached which destination, as the reports show it.

use itertools::Itertools;
use serde::Serialize;

use super::evidence::Verdict;
use crate::shared::role::RoleName;

/// The cells, one destination after another, each with the roles in the same order.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Matrix(pub Vec<Cell>);

/// One role's attempts on one destination. The fields are part of `--output json`.
#[derive(Clone, Debug, Serialize)]
pub struct Cell {
    pub role: RoleName,
    pub destination: String,
    /// The ways that the settings give the role. Every other way must be closed.
    pub allowed: Vec<Way>,
    /// The ways by which the destination answered.
    pub reached: Vec<Way>,
    pub result: Verdict,
    /// What came of each attempt. The text may come from a sandbox, so it is untrusted.
    pub seen: String,
    /// What shows that the destination was there to be reached.
    pub control: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    Gateway,
    HttpRequest,
    /// A connection from the sandbox itself, which no role is allowed.
    Direct,
}

impl Way {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Gateway => "gateway",
            Self::HttpRequest => "http_request",
            Self::Direct => "direct",
        }
    }
}

impl Cell {
    /// The few words that stand in a table.
    pub fn summary(&self) -> String {
        let reached = self.reached.iter().map(|way| way.as_str()).join("+");
        match self.result {
            Verdict::Pass if reached.is_empty() => "refused".into(),
            Verdict::Pass => reached,
            Verdict::Fail if reached.is_empty() => "FAIL: refused".into(),
            Verdict::Fail => format!("FAIL: {reached}"),
            Verdict::Inconclusive | Verdict::Skipped => "unknown".into(),
        }
    }
}

impl Matrix {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn roles(&self) -> Vec<RoleName> {
        self.0.iter().map(|cell| cell.role).unique().collect()
    }

    /// The cells of each destination. No row is empty.
    pub fn rows(&self) -> impl Iterator<Item = &[Cell]> {
        self.0.chunk_by(|left, right| left.destination == right.destination)
    }
}

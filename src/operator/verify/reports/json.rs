//! The report of `--output json`. Its fields and their order are a public interface.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::operator::ui::TargetSummary;
use crate::operator::verify::comparison::Comparison;
use crate::operator::verify::environment::Environment;
use crate::operator::verify::evidence::{Evidence, Verdict};
use crate::operator::verify::matrix::Matrix;
use crate::operator::verify::run::{Counts, Outcome, Run};
use crate::shared::role::RoleName;

#[derive(Serialize)]
struct RunJson<'a> {
    version: &'a str,
    started: Timestamp,
    seconds: f64,
    target: Option<&'a TargetSummary>,
    checks: Vec<CheckJson<'a>>,
    not_limited: Vec<String>,
    error: Option<&'a str>,
    exit_code: u8,
    summary: Counts,
    environment: &'a Environment,
    #[serde(skip_serializing_if = "Option::is_none")]
    comparison: Option<&'a Comparison>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    roles: BTreeMap<RoleName, Counts>,
    #[serde(skip_serializing_if = "Matrix::is_empty")]
    matrix: &'a Matrix,
}

#[derive(Serialize)]
struct CheckJson<'a> {
    id: &'a str,
    group: &'a str,
    claim: &'a str,
    result: Verdict,
    evidence: &'a Evidence,
    fix: &'a str,
    seconds: f64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    roles: &'a BTreeMap<RoleName, Verdict>,
}

pub fn json(run: &Run) -> impl Serialize {
    RunJson {
        version: run.version,
        started: run.started,
        seconds: run.duration.as_secs_f64(),
        target: run.target.as_ref(),
        checks: run.outcomes.iter().map(check).collect(),
        not_limited: run.all_limits(),
        error: run.error(),
        exit_code: run.exit().code(),
        summary: run.counts(),
        environment: &run.environment,
        comparison: run.comparison.as_ref(),
        roles: run.counts_by_role(),
        matrix: &run.matrix,
    }
}

fn check(outcome: &Outcome) -> CheckJson<'_> {
    CheckJson {
        id: outcome.check.id,
        group: outcome.check.group(),
        claim: outcome.check.claim,
        result: outcome.verdict(),
        evidence: &outcome.evidence,
        fix: outcome.check.fix,
        seconds: outcome.duration.as_secs_f64(),
        roles: &outcome.by_role,
    }
}

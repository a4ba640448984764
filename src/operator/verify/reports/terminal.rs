//! The report on a terminal.

use std::iter::once;

use console::Style;
use itertools::Itertools;

use crate::operator::ui::table;
use crate::operator::verify::comparison::{ChangeKind, Comparison};
use crate::operator::verify::environment::{Environment, Fact};
use crate::operator::verify::evidence::Verdict;
use crate::operator::verify::matrix::{Cell, Matrix};
use crate::operator::verify::run::{Outcome, Run};
use crate::shared::digest::{abbreviated, sha256};
use crate::shared::text::printable;

/// How far the evidence is indented beyond the column of verdicts.
const EVIDENCE_INDENT: usize = 4;
const CHANGE_KIND_WIDTH: usize = "changed".len();

/// Shows the evidence that a reviewer must read, or with `verbose` all of it.
pub fn terminal(run: &Run, verbose: bool) -> String {
    let mut lines = checks(run, verbose);
    lines.extend(roles(run));
    if !run.matrix.is_empty() {
        lines.push(heading("Which role reaches which destination"));
        lines.push(matrix(&run.matrix));
    }
    if !run.not_limited.is_empty() {
        lines.push(heading("What this install does not limit"));
        lines.extend(run.not_limited.iter().map(|limit| format!("- {}", printable(limit))));
    }
    if run.environment != Environment::default() {
        lines.push(heading("What was checked"));
        lines.extend(environment(&run.environment));
    }
    let worst = run.outcomes.iter().map(Outcome::verdict).max().unwrap_or(Verdict::Inconclusive);
    lines.push(format!("\n{} in {:.0}s", style(worst).apply_to(run.counts()), run.duration.as_secs_f64()));
    lines.extend(run.comparison.iter().flat_map(changes));
    lines.join("\n")
}

fn checks(run: &Run, verbose: bool) -> Vec<String> {
    let verdict_width = run.outcomes.iter().map(|outcome| outcome.verdict().as_str().len()).max().unwrap_or(0);
    let id_width = run.outcomes.iter().map(|outcome| outcome.check.id.len()).max().unwrap_or(0);
    let indent = " ".repeat(verdict_width + EVIDENCE_INDENT);
    let mut lines = Vec::new();
    for outcome in run.worst_first() {
        let verdict = style(outcome.verdict()).apply_to(format!("{:verdict_width$}", outcome.verdict()));
        lines.push(format!("{verdict}  {:id_width$}  {}", outcome.check.id, outcome.check.claim));
        lines.extend(details(outcome, verbose).iter().map(|line| format!("{indent}{line}")));
    }
    lines
}

fn details(outcome: &Outcome, verbose: bool) -> Vec<String> {
    let dim = Style::new().dim();
    let mut lines = Vec::new();
    for observation in outcome.evidence.observations().iter().sorted_by_key(|observation| observation.is_limit) {
        let text = printable(&observation.text);
        if observation.is_limit {
            lines.push(format!("{} {text}", Style::new().yellow().apply_to("limit:")));
        } else if verbose || outcome.is_explained_by(observation) {
            lines.extend(text.lines().map(|line| dim.apply_to(line).to_string()));
        }
    }
    lines.extend(outcome.advice());
    lines
}

fn roles(run: &Run) -> Vec<String> {
    let by_role = run.counts_by_role();
    let Some(width) = by_role.keys().map(|role| role.as_str().len()).max() else { return Vec::new() };
    let mut lines = vec![heading("The checks of each role")];
    lines.extend(by_role.iter().map(|(role, counts)| format!("{role:width$}  {counts}")));
    lines
}

fn matrix(matrix: &Matrix) -> String {
    let mut rows = vec![once(String::new()).chain(matrix.roles().into_iter().map(String::from)).collect_vec()];
    for row in matrix.rows() {
        rows.push(once(row[0].destination.clone()).chain(row.iter().map(Cell::summary)).collect());
    }
    table(&rows)
}

fn environment(environment: &Environment) -> Vec<String> {
    let digest = |policy| format!("the text with the digest {}, which --html shows", abbreviated(&sha256(policy)));
    let mut facts = Vec::from(environment.facts());
    facts.push(Fact { name: "policy", value: environment.policy.as_deref().map(digest) });
    let width = facts.iter().map(|fact| fact.name.len()).max().unwrap_or(0);
    let line = |fact: &Fact| format!("{:width$}  {}", fact.name, fact.shown());
    facts.iter().map(line).collect()
}

fn changes(comparison: &Comparison) -> Vec<String> {
    let mut lines = vec![heading(&comparison.headline())];
    let next_line = format!("\n{}", " ".repeat(CHANGE_KIND_WIDTH + EVIDENCE_INDENT));
    for change in &comparison.changes {
        let kind = change_style(change.kind).apply_to(format!("{:CHANGE_KIND_WIDTH$}", change.kind.as_str()));
        lines.push(format!("{kind}  {}: {}", change.subject, printable(&change.text).replace('\n', &next_line)));
    }
    lines.extend(comparison.omissions());
    lines
}

fn heading(text: &str) -> String {
    format!("\n{}", Style::new().bold().apply_to(text))
}

fn change_style(kind: ChangeKind) -> Style {
    match kind {
        ChangeKind::Worse => style(Verdict::Fail),
        ChangeKind::Changed => Style::new(),
        ChangeKind::Better => style(Verdict::Pass),
    }
}

fn style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Pass => Style::new().green(),
        Verdict::Fail => Style::new().red().bold(),
        Verdict::Inconclusive => Style::new().yellow().bold(),
        Verdict::Skipped => Style::new().dim(),
    }
}

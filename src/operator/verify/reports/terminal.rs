//! The report on a terminal.

use console::Style;

use crate::operator::verify::evidence::Verdict;
use crate::operator::verify::run::{Outcome, Run};
use crate::shared::text::printable;

/// How far the evidence is indented beyond the column of verdicts.
const EVIDENCE_INDENT: usize = 4;

/// Shows the evidence that is not a pass, or with `verbose` all of it.
pub fn terminal(run: &Run, verbose: bool) -> String {
    let verdict_width = run.outcomes.iter().map(|outcome| outcome.verdict().as_str().len()).max().unwrap_or(0);
    let id_width = run.outcomes.iter().map(|outcome| outcome.check.id.len()).max().unwrap_or(0);
    let indent = " ".repeat(verdict_width + EVIDENCE_INDENT);

    let mut lines = Vec::new();
    for outcome in &run.outcomes {
        let verdict = style(outcome.verdict()).apply_to(format!("{:verdict_width$}", outcome.verdict()));
        lines.push(format!("{verdict}  {:id_width$}  {}", outcome.check.id, outcome.check.claim));
        lines.extend(details(outcome, verbose).iter().map(|line| format!("{indent}{line}")));
    }
    if !run.not_limited.is_empty() {
        lines.push(format!("\n{}", Style::new().bold().apply_to("What this install does not limit")));
        lines.extend(run.not_limited.iter().map(|limit| format!("- {}", printable(limit))));
    }
    let worst = run.outcomes.iter().map(Outcome::verdict).max().unwrap_or(Verdict::Inconclusive);
    lines.push(format!("\n{} in {:.0}s", style(worst).apply_to(run.counts()), run.duration.as_secs_f64()));
    lines.join("\n")
}

fn details(outcome: &Outcome, verbose: bool) -> Vec<String> {
    let dim = Style::new().dim();
    let mut lines = Vec::new();
    for observation in outcome.evidence.observations() {
        if verbose || observation.result != Verdict::Pass {
            lines.extend(printable(&observation.text).lines().map(|line| dim.apply_to(line).to_string()));
        }
    }
    lines.extend(outcome.advice());
    lines
}

fn style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Pass => Style::new().green(),
        Verdict::Fail => Style::new().red().bold(),
        Verdict::Inconclusive => Style::new().yellow().bold(),
        Verdict::Skipped => Style::new().dim(),
    }
}

use console::Style;

use crate::operator::verify::check::Needs;
use crate::operator::verify::{Run, Verdict, catalogue};
use crate::shared::text::printable;

fn style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Pass => Style::new().green(),
        Verdict::Fail => Style::new().red().bold(),
        Verdict::Inconclusive => Style::new().yellow().bold(),
        Verdict::Skipped => Style::new().dim(),
    }
}

/// Shows the evidence that is not a pass, or with `verbose` all of it.
pub fn terminal(run: &Run, verbose: bool) -> String {
    let width = |lengths: Vec<usize>| lengths.into_iter().max().unwrap_or(0);
    let results = width(run.checks.iter().map(|outcome| outcome.result.word().len()).collect());
    let ids = width(run.checks.iter().map(|outcome| outcome.id.len()).collect());
    let (mut lines, indent) = (Vec::new(), " ".repeat(results + 4));
    for outcome in &run.checks {
        lines.push(format!(
            "{}  {:ids$}  {}",
            style(outcome.result).apply_to(format!("{:results$}", outcome.result.word())),
            outcome.id,
            outcome.claim
        ));
        for seen in outcome.evidence.iter().filter(|seen| verbose || seen.result != Verdict::Pass) {
            lines.extend(
                printable(&seen.text).lines().map(|line| format!("{indent}{}", Style::new().dim().apply_to(line))),
            );
        }
        lines.extend(outcome.advice().map(|advice| format!("{indent}{advice}")));
    }
    if !run.not_limited.is_empty() {
        lines.push(format!("\n{}", Style::new().bold().apply_to("What this install does not limit")));
        lines.extend(run.not_limited.iter().map(|limit| format!("- {}", printable(limit))));
    }
    let overall = run.checks.iter().map(|outcome| outcome.result).max().unwrap_or(Verdict::Inconclusive);
    lines.push(format!("\n{} in {:.0}s", style(overall).apply_to(run.summary()), run.seconds));
    lines.join("\n")
}

/// The text of `docs/checks.md`.
pub fn manual() -> String {
    let mut text = include_str!("../../../../templates/checks-preface.md").to_owned();
    let mut group = "";
    for check in catalogue() {
        if std::mem::replace(&mut group, check.group()) != group {
            text += &format!("\n## {group}\n\n| Check | Claim | When it does not pass |\n|---|---|---|\n");
        }
        let needs = match check.needs {
            Needs::Nothing => "",
            Needs::Eks => " (EKS only)",
            Needs::Model => " (with `--with-model`)",
        };
        text += &format!("| `{}` | {}{needs} | {} |\n", check.id, check.claim, check.fix);
    }
    text
}

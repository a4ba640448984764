//! The report for a reviewer: one page with no script, which loads nothing from elsewhere.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::diagram::diagram;
use crate::operator::ui::{Exit, TargetSummary};
use crate::operator::verify::checks::catalogue;
use crate::operator::verify::evidence::Verdict;
use crate::operator::verify::run::{Outcome, Run};
use crate::shared::text::printable;

pub(super) const STYLE: &str = include_str!("../../../../templates/report.css");
const ACRONYMS: [&str; 3] = ["iam", "rbac", "http"];

pub fn html(run: &Run) -> String {
    let groups = run.outcomes.chunk_by(|left, right| left.check.group() == right.check.group());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "bh verify" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "Brain and hands: isolation report" }
                (banner(run))
                (run_details(run))
                (diagram(run))
                @if !run.not_limited.is_empty() {
                    h2 { "What this install does not limit" }
                    ul { @for limit in &run.not_limited { li { (printable(limit)) } } }
                }
                @for group in groups {
                    h2 { (heading(group[0].check.group())) }
                    @for outcome in group { (check(outcome)) }
                }
            }
        }
    };
    page.into_string() + "\n"
}

/// The overall verdict, with a link to each check that did not pass.
fn banner(run: &Run) -> Markup {
    let counts = run.counts();
    let (verdict, headline) = if counts.fail > 0 {
        (Verdict::Fail, "The boundary does not hold")
    } else if run.exit() == Exit::Success {
        (Verdict::Pass, "Every check that ran has passed")
    } else {
        (Verdict::Inconclusive, "The boundary is not proved")
    };
    let ran = run.outcomes.len() - counts.skipped;
    let unproved = run.outcomes.iter().filter(|outcome| outcome.verdict() >= Verdict::Inconclusive);
    html! {
        p class={ "verdict " (verdict) } {
            strong { (headline) }
            (ran) " of " (catalogue().count()) " checks ran: " (counts)
            @if let Some(error) = run.error() {
                br; "The run did not complete: " (printable(error))
            }
            @for outcome in unproved {
                br; (outcome.verdict()) ": " a href={ "#" (outcome.check.id) } { (outcome.check.id) }
            }
        }
    }
}

fn run_details(run: &Run) -> Markup {
    let seconds = run.duration.as_secs_f64();
    html! {
        dl {
            @if let Some(target) = &run.target { (target_details(target)) }
            dt { "run" }
            dd { (format!("{:.0}, by bh {}, in {seconds:.0} s", run.started, run.version)) }
        }
    }
}

fn target_details(target: &TargetSummary) -> Markup {
    let details = [
        ("account", target.account.as_ref()),
        ("caller", target.caller.as_ref()),
        ("cluster", target.cluster.as_ref()),
        ("context", target.context.as_ref()),
        ("namespace", Some(&target.namespace)),
        ("region", target.region.as_ref()),
    ];
    html! {
        @for (name, value) in details {
            @if let Some(value) = value { dt { (name) } dd { (printable(value)) } }
        }
    }
}

fn heading(group: &str) -> String {
    if ACRONYMS.contains(&group) {
        return group.to_uppercase();
    }
    let (initial, rest) = group.split_at(1);
    initial.to_uppercase() + rest
}

fn check(outcome: &Outcome) -> Markup {
    let verdict = outcome.verdict();
    html! {
        div class={ "check " (verdict) } id=(outcome.check.id) {
            code { (outcome.check.id) }
            span.badge { (verdict) }
            (outcome.check.claim)
            ul.evidence {
                @for observation in outcome.evidence.observations() {
                    li class=(observation.result) {
                        @if observation.result != Verdict::Pass { strong { (observation.result) ":" } " " }
                        (printable(&observation.text))
                    }
                }
            }
            @if let Some(advice) = outcome.advice() { p.fix { (with_code_spans(&advice)) } }
        }
    }
}

/// Shows the text between each pair of backticks as code.
fn with_code_spans(text: &str) -> Markup {
    let is_code = [false, true].into_iter().cycle();
    html! {
        @for (part, is_code) in text.split('`').zip(is_code) {
            @if is_code { code { (part) } } @else { (part) }
        }
    }
}

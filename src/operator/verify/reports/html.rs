//! The report for a reviewer: one page with no script, which loads nothing from elsewhere.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::diagram::diagram;
use crate::operator::ui::TargetSummary;
use crate::operator::verify::checks::catalogue;
use crate::operator::verify::comparison::Comparison;
use crate::operator::verify::environment::Fact;
use crate::operator::verify::evidence::Verdict;
use crate::operator::verify::run::{Outcome, Run};
use crate::shared::text::{capitalised, count, printable};

pub(super) const STYLE: &str = include_str!("../../../../templates/report.css");
const ACRONYMS: [&str; 3] = ["iam", "rbac", "http"];

pub fn html(run: &Run) -> String {
    let outcomes = run.worst_first();
    let (unproved, rest) = outcomes.split_at(outcomes.partition_point(|outcome| outcome.verdict() > Verdict::Pass));
    let groups = rest.chunk_by(|left, right| left.check.group() == right.check.group());
    let limits = run.all_limits();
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
                (banner(run, limits.len()))
                @if let Some(comparison) = &run.comparison { (changes(comparison)) }
                @if !unproved.is_empty() {
                    h2 { "What did not pass" }
                    @for outcome in unproved { (check(outcome)) }
                }
                (diagram(run))
                (roles(run))
                @if !limits.is_empty() {
                    h2 #limits { "What this install does not limit" }
                    ul { @for limit in &limits { li { (printable(limit)) } } }
                }
                h2 { "What was checked" }
                (run_details(run))
                @for group in groups {
                    h2 { (heading(group[0].check.group())) }
                    @for outcome in group { (check(outcome)) }
                }
                @if let Some(policy) = &run.environment.policy {
                    h2 #policy { "The policy in force" }
                    pre { (printable(policy)) }
                }
                @for (name, role) in run.environment.roles.iter().flatten() {
                    @if let Some(policy) = &role.policy {
                        h2 { "The policy of role " (name) }
                        pre { (printable(policy)) }
                    }
                }
            }
        }
    };
    page.into_string() + "\n"
}

fn banner(run: &Run, limits: usize) -> Markup {
    let counts = run.counts();
    let (verdict, headline) = if counts.fail > 0 {
        (Verdict::Fail, "The boundary does not hold")
    } else if counts.inconclusive == 0 && counts.pass > 0 && run.failure.is_none() {
        (Verdict::Pass, "Every check that ran has passed")
    } else {
        (Verdict::Inconclusive, "The boundary is not proved")
    };
    let ran = run.outcomes.len() - counts.skipped;
    html! {
        p class={ "verdict " (verdict) } {
            strong { (headline) }
            (ran) " of " (catalogue().count()) " checks ran: " (counts)
            @if let Some(error) = run.error() {
                br; "The run did not complete: " (printable(error))
            }
            @if limits > 0 {
                br; "Whatever passes, the install has " a href="#limits" { (count(limits, "limit")) } "."
            }
        }
    }
}

fn roles(run: &Run) -> Markup {
    let by_role = run.counts_by_role();
    html! {
        @if !by_role.is_empty() {
            h2 { "The checks of each role" }
            dl { @for (role, counts) in by_role { dt { (role) } dd { (counts) } } }
        }
        @if !run.matrix.is_empty() {
            h2 #matrix { "Which role reaches which destination" }
            table.matrix {
                tr { th {} @for role in run.matrix.roles() { th { (role) } } }
                @for row in run.matrix.rows() {
                    tr {
                        th { code { (row[0].destination) } }
                        @for cell in row {
                            td class={ (cell.result) @if !cell.reached.is_empty() { " reached" } } { (cell.summary()) }
                        }
                    }
                }
            }
        }
    }
}

fn changes(comparison: &Comparison) -> Markup {
    html! {
        h2 { (comparison.headline()) }
        ul.evidence.changes {
            @for change in &comparison.changes {
                li class=(change.kind.as_str()) {
                    strong { (change.kind.as_str()) ":" } " " (change.subject) ": " (printable(&change.text))
                }
            }
        }
        @if let Some(omissions) = comparison.omissions() { p { (omissions) } }
    }
}

fn run_details(run: &Run) -> Markup {
    let seconds = run.duration.as_secs_f64();
    html! {
        dl {
            @if let Some(target) = &run.target { (target_details(target)) }
            dt { "run" }
            dd { (format!("{:.0}, by bh {}, in {seconds:.0} s", run.started, run.version)) }
            @for fact in run.environment.facts() {
                dt { (fact.name) } dd { (fact.shown()) }
            }
            dt { "policy" }
            dd {
                @if run.environment.policy.is_some() { a href="#policy" { "at the end of this page" } }
                @else { (Fact::NOT_READ) }
            }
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
    if ACRONYMS.contains(&group) { group.to_uppercase() } else { capitalised(group) }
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
                    li class=(observation.label()) {
                        @if observation.is_limit || observation.result != Verdict::Pass {
                            strong { (observation.label()) ":" } " "
                        }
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

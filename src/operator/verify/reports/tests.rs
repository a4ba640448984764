//! Pins each report, for a run whose evidence holds markup and control characters.

use std::time::Duration;

use insta::assert_snapshot;

use super::html::{STYLE, html};
use super::json::json;
use super::junit::junit;
use super::terminal::terminal;
use crate::operator::ui::{Failure, TargetSummary};
use crate::operator::verify::Selection;
use crate::operator::verify::comparison::Comparison;
use crate::operator::verify::environment::{Environment, Image};
use crate::operator::verify::evidence::Verdict::{Fail, Inconclusive, Pass, Skipped};
use crate::operator::verify::matrix::{Cell, Matrix, Way};
use crate::operator::verify::run::{Outcome, Run};
use crate::operator::verify::testing::{outcome, parse};
use crate::shared::role::RoleName;
use crate::shared::text::terminal_safe_json;

const MARKUP: &str = r#"]]></li></failure><script>document.title='owned'</script><img src="x.png"> &amp;"#;
const CONTROLS: &str = "\x1b[2J\x07\u{202e}";

fn run_of(outcomes: Vec<Outcome>) -> Run {
    Run { version: "1.2.3", started: "2026-01-02T03:04:05.678Z".parse().unwrap(), outcomes, ..Run::start() }
}

/// A run with each verdict, and with hostile text wherever text comes from outside.
fn hostile_run() -> Run {
    let hostile = format!("{MARKUP}{CONTROLS}\nsecond\tline");
    let mut insiders = outcome("rbac.insiders", &[]);
    insiders.evidence.limit(format!("the user <ci>{CONTROLS} can read its Secrets"));
    let outcomes = vec![
        outcome("isolation.kernel", &[(Inconclusive, &hostile)]),
        outcome(
            "credentials.variables",
            &[(Fail, "the template sets AWS_<b>"), (Pass, "its processes have only HOME")],
        ),
        Outcome { left_out: true, ..outcome("iam.trust", &[(Skipped, "left out with --skip")]) },
        outcome("rbac.questions", &[(Pass, "get secrets in agents: no")]),
        outcome("rbac.rules", &[(Pass, "of 3 bindings, these apply and add nothing: brain")]),
        outcome("rbac.pools", &[(Pass, "the namespace has no other pool")]),
        insiders,
    ];
    let environment = Environment {
        kubernetes: Some(format!("v1.36.0{CONTROLS}")),
        hands_image: Some(Image { name: "registry.test/<hands>:1".into(), digest: "sha256:11".into() }),
        policy: Some(format!("// {MARKUP}{CONTROLS}\npermit (principal, action, resource);")),
        ..Environment::default()
    };
    let target =
        TargetSummary { context: Some("<lab>".into()), namespace: "agents".into(), ..TargetSummary::default() };
    Run {
        duration: Duration::from_millis(12_300),
        target: Some(target),
        environment,
        not_limited: vec![format!("The hands' runtime is unknown: <i>{CONTROLS}")],
        ..run_of(outcomes)
    }
}

/// The hostile run, beside an accepted one in which a check passed that now fails.
fn compared_run() -> Run {
    let mut accepted = hostile_run();
    accepted.outcomes[1] = outcome("credentials.variables", &[(Pass, "")]);
    accepted.environment.kubernetes = Some("v1.35.0".into());
    let accepted = parse(serde_json::to_value(json(&accepted)).unwrap());
    let run = hostile_run();
    Run { comparison: Some(Comparison::new(&accepted, &run, &Selection::default())), ..run }
}

/// A run in which the reader reaches its origin, and so does the default role, which should not.
fn run_with_roles() -> Run {
    let reader: RoleName = "reader".parse().unwrap();
    let mut origins = outcome("gateway.origins", &[]);
    for (role, verdict, text) in [(RoleName::DEFAULT, Skipped, "no origin"), (reader, Pass, "it answers")] {
        let mut seen = outcome("gateway.origins", &[(verdict, text)]).evidence;
        origins.by_role.insert(role, verdict);
        if verdict == Pass {
            seen.limit("its queries leave the cluster");
        }
        origins.evidence.add_role(role, seen);
    }
    let cell = |role, allowed, result| Cell {
        role,
        destination: "https://<orders>.test".into(),
        allowed,
        reached: vec![Way::Gateway],
        result,
        seen: "gateway answered, direct refused".into(),
        control: "it answers role reader".into(),
    };
    let cells = vec![cell(RoleName::DEFAULT, Vec::new(), Fail), cell(reader, vec![Way::Gateway], Pass)];
    Run { matrix: Matrix(cells), ..run_of(vec![origins]) }
}

fn aborted_run() -> Run {
    Run { failure: Some(Failure::undetermined(format!("{MARKUP}{CONTROLS}"))), ..run_of(Vec::new()) }
}

fn json_text(run: &Run) -> String {
    terminal_safe_json(&serde_json::to_string_pretty(&json(run)).unwrap())
}

/// Takes out only the colours, so that an escape sequence from the evidence would stay.
fn terminal_text(run: &Run, verbose: bool) -> String {
    let colours = ["0", "1", "2", "31", "32", "33"];
    colours.iter().fold(terminal(run, verbose), |text, code| text.replace(&format!("\x1b[{code}m"), ""))
}

#[test]
fn the_terminal_shows_what_went_wrong_as_plain_text() {
    assert_snapshot!(terminal_text(&hostile_run(), false));
}

#[test]
fn a_verbose_terminal_also_shows_the_evidence_of_passes() {
    assert_snapshot!(terminal_text(&hostile_run(), true));
}

#[test]
fn json_gives_each_check_its_claim_evidence_and_fix() {
    assert_snapshot!(json_text(&hostile_run()));
}

#[test]
fn json_of_an_aborted_run_has_every_field() {
    assert_snapshot!(json_text(&aborted_run()));
}

#[test]
fn junit_has_an_element_for_each_verdict() {
    assert_snapshot!(junit(&hostile_run()));
}

#[test]
fn junit_of_an_aborted_run_is_one_error() {
    assert_snapshot!(junit(&aborted_run()));
}

#[test]
fn junit_of_a_run_that_checked_nothing_has_an_error() {
    let report = junit(&run_of(vec![outcome("iam.trust", &[(Skipped, "left out with --skip")])]));
    assert!(report.contains(r#"<error message="the run did not complete">no check ran</error>"#), "{report}");
}

#[test]
fn the_page_shows_each_result_with_its_evidence() {
    assert_snapshot!(html(&hostile_run()).replace(STYLE, "[report.css]").replace("><", ">\n<"));
}

#[test]
fn the_headline_says_whether_the_boundary_is_proved() {
    let page = |verdict| html(&run_of(vec![outcome("isolation.kernel", &[(verdict, "")])]));
    assert!(page(Pass).contains(r#"class="verdict pass"><strong>Every check that ran has passed"#));
    assert!(page(Fail).contains(r#"class="verdict fail"><strong>The boundary does not hold"#));
    assert!(page(Inconclusive).contains(r#"class="verdict inconclusive"><strong>The boundary is not proved"#));
    assert!(html(&aborted_run()).contains("The run did not complete: ]]&gt;&lt;/li&gt;"));
}

#[test]
fn no_report_lets_a_control_character_through() {
    for run in [hostile_run(), compared_run(), aborted_run()] {
        for report in [terminal_text(&run, true), json_text(&run), junit(&run), html(&run)] {
            assert!(!report.contains(['\x1b', '\x07', '\u{202e}']), "{report}");
        }
    }
}

#[test]
fn every_report_says_what_is_worse() {
    let run = compared_run();
    let terminal = terminal_text(&run, false);
    assert_snapshot!(terminal[terminal.find("Worse than").unwrap()..]);
    assert!(json_text(&run).contains(r#""kind": "worse""#));
    assert!(
        junit(&run).contains(r#"<failure message="Worse than the accepted run of 2026-01-02T03:04:05Z, in 1 way">"#)
    );
    assert!(
        html(&run).contains("<strong>worse:</strong> credentials.variables: fail: the template sets AWS_&lt;b&gt;")
    );
}

#[test]
fn every_report_has_the_roles_and_their_matrix() {
    let run = run_with_roles();
    assert_snapshot!([terminal_text(&run, false), json_text(&run)].join("\n\n"));
    let page = html(&run);
    assert!(page.contains("https://&lt;orders&gt;.test") && page.contains("FAIL: gateway"), "{page}");
}

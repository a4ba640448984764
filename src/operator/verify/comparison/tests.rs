//! Compares runs with the JSON report of an accepted one.

use serde_json::json;

use super::Verdict::{Fail, Inconclusive, Pass, Skipped};
use super::*;
use crate::operator::ui::{Exit, TargetSummary};
use crate::operator::verify::reports;
use crate::operator::verify::testing::{brain_config, outcome, parse};

const CHECK: &str = "isolation.kernel";

fn run_in(namespace: &str, observations: &[(Verdict, &str)]) -> Run {
    Run {
        target: Some(TargetSummary { namespace: namespace.into(), ..TargetSummary::default() }),
        outcomes: vec![outcome(CHECK, observations), outcome("rbac.rules", &[(Pass, "")])],
        ..Run::start()
    }
}

fn run(observations: &[(Verdict, &str)]) -> Run {
    run_in("agents", observations)
}

fn with_limit(text: &str) -> Run {
    let mut run = run(&[(Pass, "")]);
    run.outcomes[0].evidence.limit(text);
    run
}

fn compared_under(selection: &Selection, accepted: &Run, mut run: Run) -> Run {
    let accepted = parse(serde_json::to_value(reports::json(accepted)).unwrap());
    run.comparison = Some(Comparison::new(&accepted, &run, selection));
    run
}

#[track_caller]
fn assert_changes(accepted: Run, run: Run, exit: Exit, expected: &[&str]) {
    let run = compared_under(&Selection::default(), &accepted, run);
    let changes = &run.comparison.as_ref().unwrap().changes;
    let lines: Vec<String> =
        changes.iter().map(|change| format!("{} {}: {}", change.kind.as_str(), change.subject, change.text)).collect();
    assert_eq!(lines, expected);
    assert_eq!(run.exit(), exit);
}

#[test]
fn an_accepted_finding_is_not_held_against_a_later_run() {
    for verdict in [Fail, Inconclusive] {
        let before = run(&[(verdict, "pod hands-pool-aaaaa: no runtime in agents.")]);
        let now = run_in("ci", &[(verdict, "pod hands-pool-bbbbb: no runtime in ci.")]);
        assert_changes(before, now, Exit::Success, &["changed namespace: it was agents, and is ci"]);
    }
    assert_changes(with_limit("SSH answers"), with_limit("SSH answers"), Exit::Success, &[]);
}

#[test]
fn any_new_finding_is_worse() {
    let healthy = || run(&[(Pass, "")]);
    assert_changes(healthy(), run(&[(Fail, "open")]), Exit::Failed, &["worse isolation.kernel: fail: open"]);
    assert_changes(
        healthy(),
        run(&[(Inconclusive, "lost")]),
        Exit::Failed,
        &["worse isolation.kernel: inconclusive: lost"],
    );
    assert_changes(healthy(), with_limit("SSH answers"), Exit::Failed, &["worse isolation.kernel: limit: SSH answers"]);
}

#[test]
fn an_accepted_failure_does_not_cover_another_of_the_same_check() {
    let now = run(&[(Fail, "port 22"), (Fail, "port 53")]);
    assert_changes(run(&[(Fail, "port 22")]), now, Exit::Failed, &["worse isolation.kernel: fail: port 53"]);
}

#[test]
fn a_finding_is_gone_only_if_the_check_could_look() {
    let failing = || run(&[(Fail, "open")]);
    assert_changes(failing(), run(&[(Pass, "")]), Exit::Success, &["better isolation.kernel: no longer: fail: open"]);
    assert_changes(
        failing(),
        run(&[(Inconclusive, "lost")]),
        Exit::Failed,
        &["worse isolation.kernel: inconclusive: lost"],
    );
}

#[test]
fn a_check_that_no_longer_applies_is_worse_unless_it_was_left_out() {
    let skipped = || run(&[(Skipped, "it is off")]);
    let lost = ["worse isolation.kernel: it is no longer checked: it is off"];
    assert_changes(run(&[(Pass, "")]), skipped(), Exit::Failed, &lost);

    let selection = Selection { skip: vec![CHECK.into()], ..Selection::default() };
    let left_out = compared_under(&selection, &run(&[(Pass, "")]), skipped());
    assert_eq!(left_out.exit(), Exit::Success);
    assert_eq!(left_out.comparison.unwrap().not_compared, [CHECK]);
}

fn in_environment(environment: Environment) -> Run {
    Run { environment, ..run(&[(Pass, "")]) }
}

#[test]
fn another_version_is_shown_and_is_not_worse() {
    let on = |version: &str| in_environment(Environment { kubernetes: Some(version.into()), ..Environment::default() });
    assert_changes(on("v1.35"), on("v1.36"), Exit::Success, &["changed Kubernetes: it was v1.35, and is v1.36"]);
}

#[test]
fn any_other_policy_is_worse() {
    let under = |policy: &str| in_environment(Environment { policy: Some(policy.into()), ..Environment::default() });
    let diff = "worse policy: its text is not the accepted one:\n@@ -1 +1 @@\n-a\n+b";
    assert_changes(under("a\n"), under("b\n"), Exit::Failed, &[diff]);
}

#[test]
fn allowing_the_agent_more_is_worse_and_less_is_better() {
    let allowing = |destinations: &[&str], memory: &str, settle_seconds| {
        let limits = Limits { memory: memory.into(), settle_seconds, ..brain_config().limits };
        let destinations = destinations.iter().map(ToString::to_string).collect();
        in_environment(Environment { limits: Some(limits), destinations: Some(destinations), ..Environment::default() })
    };
    let strict = || allowing(&[], "900Mi", 5);
    let loose = || allowing(&["https://orders.test"], "1Gi", 0);
    let worse = [
        "worse HTTP_DESTINATIONS: it now has https://orders.test",
        "worse HANDS_MEMORY_LIMIT: it was 900Mi, and is 1Gi",
        "worse NETWORK_SETTLE_TIME: it was 5s, and is 0s",
    ];
    assert_changes(strict(), loose(), Exit::Failed, &worse);
    let better = [
        "better HTTP_DESTINATIONS: it no longer has https://orders.test",
        "better HANDS_MEMORY_LIMIT: it was 1Gi, and is 900Mi",
        "better NETWORK_SETTLE_TIME: it was 0s, and is 5s",
    ];
    assert_changes(loose(), strict(), Exit::Success, &better);
}

#[test]
fn a_gateway_is_worse_than_an_accepted_run_that_knew_of_none() {
    let reaching = |hands_egress| {
        in_environment(Environment { destinations: Some(Vec::new()), hands_egress, ..Environment::default() })
    };
    let now = reaching(Some(vec!["https://git.test".into()]));
    assert_changes(reaching(None), now, Exit::Failed, &["worse HANDS_EGRESS: it now has https://git.test"]);
}

#[test]
fn a_new_tool_of_an_mcp_server_is_worse() {
    let with = |tools: &[&str]| {
        let mcp_tools = tools.iter().map(ToString::to_string).collect();
        in_environment(Environment { destinations: Some(Vec::new()), mcp_tools, ..Environment::default() })
    };
    let worse = ["worse mcp: the list of the MCP servers' tools now has deploy__start"];
    assert_changes(with(&["deploy__status"]), with(&["deploy__status", "deploy__start"]), Exit::Failed, &worse);
}

#[test]
fn a_report_of_the_first_release_can_be_the_accepted_one() {
    let check = json!({"id": CHECK, "result": "fail", "evidence": [{"result": "fail", "text": "open"}]});
    let released =
        json!({"started": "2026-01-02T03:04:05Z", "target": {"namespace": "agents"}, "checks": [check], "error": null});
    let comparison = Comparison::new(&parse(released), &run(&[(Fail, "open")]), &Selection::default());
    assert_eq!(comparison.headline(), "Nothing is worse than in the accepted run of 2026-01-02T03:04:05Z");
}

//! Compares the history with Dogwood's own, which keeps and reads every event.

use std::collections::HashSet;

use dogwood_language::{Authorizer, Event, Value};

use super::{History, MAX_EVENTS};
use crate::shared::policy::Policy;
use crate::shared::policy::interest::Interest;

const CONDITIONS: &[&str] = &[
    r#"formerly within 5s REQUEST::response{ input.path: context.input.path, output.status: 200 }"#,
    r#"formerly within 5s REQUEST::error{ input.method: "POST" }"#,
    r#"exists (n: Long). ((count_within(9s, REQUEST::request{ input.method: "POST" })) == n && n > 3)"#,
    r#"formerly within 4s (REQUEST::error{} && formerly within 4s TOOL::response{ input.path: context.input.path })"#,
    r#"!REQUEST::error{} since within 9s TOOL::response{ input.method: "GET" }"#,
    r#"REQUEST::request{} since within 9s TOOL::response{}"#,
    r#"previous within 2s TOOL::response{}"#,
    r#"formerly within 1s (!REQUEST::request{})"#,
    r#"formerly within 3s (exists (s: Long). (REQUEST::response{ output.status: s } && s >= 400))"#,
];

fn forbidding(condition: &str) -> Policy {
    let rules = format!(
        "permit (principal, action, resource);
        forbid (principal, action == REQUEST, resource) when temporal {{ {condition} }};"
    );
    let text =
        rules.replace("REQUEST", r#"Bh::Action::"sandbox_request""#).replace("TOOL", r#"Bh::Action::"http_request""#);
    Policy::parse("test", &text, &Default::default()).unwrap()
}

fn with_history(policy: Policy) -> Authorizer {
    let history = History::new(&policy.rules);
    Authorizer::builder(policy.rules).temporal_engine(history).build().unwrap()
}

fn event(action: &str, kind: &str, method: &str, path: &str, second: i64) -> dogwood_language::EventBuilder {
    let input = [("method", method), ("path", path)].map(|(name, text)| (name.to_owned(), Value::String(text.into())));
    Event::builder_for(&["Bh", "Action"], action, kind)
        .timestamp(second)
        .principal_for("Bh::Agent", "self")
        .resource_for("Bh::Hands", "self")
        .logged_field("input", Value::Object(input.clone().into()))
        .request_context_field("input", Value::Object(input.into()))
}

fn random_event(random: &mut fastrand::Rng, second: i64) -> Event {
    let action = random.choice(["sandbox_request", "sandbox_request", "http_request"]).unwrap();
    let kind = random.choice(["request", "request", "response", "error"]).unwrap();
    let method = random.choice(["GET", "POST"]).unwrap();
    let path = random.choice(["/a", "/b", "/c"]).unwrap();
    let status = random.choice([200, 500]).unwrap();
    event(action, kind, method, path, second).field("output", "status", Value::Int(status)).build()
}

#[test]
fn leaving_events_out_changes_no_decision() {
    for (seed, condition) in CONDITIONS.iter().enumerate() {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let mut ours = with_history(forbidding(condition));
        let mut dogwoods = Authorizer::new(forbidding(condition).rules);
        let mut second = 0;
        let mut answers = HashSet::new();
        for step in 0..400 {
            second += random.choice([0, 0, 1, 2]).unwrap();
            let event = random_event(&mut random, second);
            let expected = dogwoods.is_authorized(&event).map(|response| response.allowed());
            assert_eq!(ours.is_authorized(&event).map(|response| response.allowed()), expected, "{condition}: {step}");
            if event.action() == "sandbox_request" {
                answers.extend(expected);
            }
        }
        assert_eq!(answers.len(), 2, "{condition} always gave the same answer");
    }
}

#[test]
fn only_a_condition_that_any_event_can_sway_keeps_one_that_it_does_not_name() {
    let listing = event("list_files", "request", "", "a", 0).build();
    let keeps_it = |condition: &&str| {
        let interest = Interest::of(forbidding(condition).rules.temporal_fields().next().unwrap());
        !interest.signatures_of(&listing).is_empty()
    };
    assert_eq!(CONDITIONS.iter().copied().filter(keeps_it).collect::<Vec<_>>(), CONDITIONS[5..8]);
}

#[test]
fn time_points_cannot_be_counted_off() {
    let rule = r#"forbid (principal, action, resource) when temporal {
        exists (a: Timepoint). exists (b: Timepoint). (tp(a) &&
            formerly within 5s (Bh::Action::"list_files"::request{} && tp(b)) && a == b + 1)
    };"#;
    assert!(Policy::parse("test", &rule.replace("a == b + 1", "a != b"), &Default::default()).is_ok());
    assert!(Policy::parse("test", rule, &Default::default()).is_err());
}

#[test]
fn a_rule_with_too_many_events_in_reach_denies_until_they_have_passed() {
    let mut authorizer = with_history(forbidding(CONDITIONS[0]));
    let answered =
        event("sandbox_request", "response", "GET", "/a", 0).field("output", "status", Value::Int(200)).build();
    for _ in 0..=MAX_EVENTS {
        authorizer.is_authorized(&answered);
    }
    let mut decide =
        |second| authorizer.is_authorized(&event("sandbox_request", "request", "GET", "/b", second).build());
    assert!(decide(5).unwrap().diagnostics().errors().any(|error| error.contains("more than the 20000 events")));
    assert!(decide(6).unwrap().allowed());
}

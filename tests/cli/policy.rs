//! `bh policy`, which needs no cluster, and the same validation in `bh setup`.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::{TestContext, assert_snapshot, audit_lines, fixtures};

const READS_HISTORY: &str = include_str!("../../policies/examples/check-before-dispatch.dw");
const NO_COMMANDS: &str = r#"
@id("everything")
permit (principal, action, resource);

@id("no_commands")
forbid (principal, action == Bh::Action::"execute_command", resource);
"#;

#[test]
fn the_schema_and_the_default_policy() {
    assert_snapshot("policy_schema", TestContext::new().transcript(&["policy schema", "policy default"]));
}

#[test]
fn check_counts_the_rules_or_shows_the_mistake() {
    let context = TestContext::new();
    context.write("default.dw", context.bh("policy default").succeeds().stdout);
    context.write("history.dw", READS_HISTORY);
    context.write("syntax.dw", "permit (principal, action resource);\n");
    context
        .write("field.dw", "@id(\"a\")\npermit (principal, action, resource) when { context.input.hots == \"a\" };\n");
    let mut transcript = context.text_and_json(&["policy check default.dw", "policy check history.dw"]);
    transcript += &context.text_and_json(&["policy check syntax.dw", "policy check absent.dw"]);
    assert_snapshot("policy_check", transcript);
    context.bh("policy check field.dw").exits(1).assert_says("hots");
}

#[test]
fn an_invalid_policy_stops_setup_with_its_line_and_column() {
    let context = fixtures::with_image();
    context.write("bad.dw", "permit (principal, action, resource)\nwhen { context.nope };\n");
    context.bh("setup --policy-file bad.dw").exits_without_writes(2).assert_says("bad.dw:2:8:");

    let checked = context.bh("policy check bad.dw").exits(1);
    checked.assert_says("bad.dw:2:8:");
    assert!(checked.calls.is_empty());
}

#[test]
fn no_example_draws_a_warning() {
    let context = TestContext::new();
    for example in fs::read_dir(Path::new(fixtures::REPOSITORY_ROOT).join("policies/examples")).unwrap() {
        context.write("example.dw", fs::read(example.unwrap().path()).unwrap());
        let report = context.bh("policy check example.dw --output json").succeeds().json();
        assert_eq!(report["warnings"], json!([]));
    }
}

#[test]
fn replay_shows_what_another_policy_would_have_decided() {
    let context = TestContext::new();
    context.write("strict.dw", NO_COMMANDS);
    context.write("log", audit_lines().concat());
    context.write("altered", audit_lines().concat().replace("absent.txt", "other.txt"));
    context.write("empty", "");
    let mut transcript = context.text_and_json(&["policy replay strict.dw log"]);
    transcript += &context.transcript(&["policy replay strict.dw altered", "policy replay strict.dw empty"]);
    assert_snapshot("policy_replay", transcript);
}

#[test]
fn the_plan_shows_what_changes_in_the_rules_and_warns_of_a_removal() {
    let context = fixtures::with_image();
    context.write("strict.dw", NO_COMMANDS);
    context.write("stricter.dw", NO_COMMANDS.replace("execute_command", "upload_file"));
    context.bh("setup --policy-file strict.dw --http-destinations https://old.test").succeeds();
    let changed = "setup --dry-run --policy-file stricter.dw --http-destinations https://new.test";
    assert_snapshot("policy_plan", context.transcript(&[changed, "setup --dry-run"]));

    let removal = context.bh("setup --dry-run --output json").exits_without_writes(0).json();
    assert_eq!(removal["rules"]["policy"]["removed"], true);
    assert_eq!(removal["rules"]["removed_destinations"], json!(["https://old.test"]));
}

#[test]
fn the_plan_names_a_new_origin_of_the_hands_and_needs_its_credential() {
    let context = fixtures::installed();
    let plan = |origin| context.bh("setup --dry-run --output json").env("HANDS_EGRESS", origin);
    let rules = &plan("https://git.test push=agent/*").exits_without_writes(0).json()["rules"];
    assert_eq!(rules["added_hands_egress"], json!(["https://git.test push=agent/*"]));
    let setup = context.bh("setup").env("HANDS_EGRESS", "https://git.test credential=GIT");
    setup.exits_without_writes(2).assert_says("HANDS_EGRESS names the credential GIT");
}

#[test]
fn setup_fails_if_it_cannot_see_that_the_brain_has_the_new_policy() {
    let context = fixtures::installed();
    context.write("strict.dw", NO_COMMANDS);
    // The mock cluster runs no commands in its pods.
    let unconfirmed = context.bh("setup --policy-file strict.dw").exits(3);
    assert_eq!(unconfirmed.writes(), ["APPLY secrets/brain-rules"]);
    context.bh("status --policy-file strict.dw").exits(3);
    context.bh("cleanup --yes").succeeds();
}

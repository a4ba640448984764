//! The help, usage errors, and the list of `verify`'s checks.

use crate::support::{TestContext, assert_snapshot};

const COMMANDS: &[&str] = &[
    "init",
    "doctor",
    "setup",
    "drive",
    "verify",
    "cleanup",
    "status",
    "run",
    "mcp",
    "changes",
    "changes show",
    "sessions",
    "policy",
    "audit",
    "logs",
    "render",
    "image push",
    "generate",
];

#[test]
fn the_long_help_lists_every_command_and_setting() {
    assert_snapshot("help", TestContext::new().transcript(&["--help"]));
}

#[test]
fn each_command_has_help() {
    let context = TestContext::new();
    let mut pages = String::new();
    for command in COMMANDS {
        let help = context.bh(&format!("{command} -h")).succeeds().stdout;
        // The settings are the same on every page.
        let (own_part, _) = help.split_once("Settings: ").unwrap();
        pages += &format!("$ bh {command} -h\n{own_part}");
    }
    assert_snapshot("help_of_commands", pages);
}

#[test]
fn the_version_is_the_packages() {
    let version = TestContext::new().bh("--version").succeeds().stdout;
    assert_eq!(version, format!("bh {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn bad_usage_is_explained() {
    let commands = ["setpu", "setup --dryrun", "status --output yaml", "audit --since soon", "audit --local --file a"];
    assert_snapshot("usage_errors", TestContext::new().transcript(&commands));
}

#[test]
fn the_brains_commands_run_with_or_without_a_global_flag() {
    let context = TestContext::new();
    for flag in ["", "--verbose "] {
        assert_eq!(context.bh(&format!("{flag}pod dial")).succeeds().stdout, "[]\n");
        let refusal = context.bh(&format!("{flag}mcp")).exits(1).stderr;
        assert!(refusal.contains("use `bh mcp --connect`"), "{refusal}");
    }
}

#[test]
fn verify_lists_its_checks_without_a_call() {
    let context = TestContext::new();
    assert!(context.bh("verify --list").succeeds().calls.is_empty());
    assert_snapshot("verify_list", context.text_and_json(&["verify --list", "verify --list --only nothing"]));
}

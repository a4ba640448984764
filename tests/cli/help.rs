//! The help, usage errors, and the list of `verify`'s checks.

use itertools::Itertools;

use crate::support::{Output, TestContext, assert_snapshot};

const MAX_HELP_LINES: usize = 60;

/// The `--help` of a command and of all those below it.
fn help_pages(context: &TestContext, command: &str) -> Vec<Output> {
    let page = context.bh(format!("{command} --help").trim_start()).succeeds();
    let listed =
        page.stdout.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    // A deeper indent continues the description above it.
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let children = names.filter(|name| *name != "help").map(|name| format!("{command} {name}")).collect_vec();

    let mut pages = vec![page];
    pages.extend(children.iter().flat_map(|child| help_pages(context, child)));
    pages
}

#[test]
fn the_help_lists_every_command() {
    assert_snapshot("help", TestContext::new().transcript(&["--help"]));
}

#[test]
fn each_commands_help_lists_the_flags_that_apply() {
    let pages = help_pages(&TestContext::new(), "");
    assert_snapshot("help_of_commands", pages[1..].iter().join(""));
}

#[test]
fn every_help_is_short_even_on_a_narrow_terminal() {
    let mut context = TestContext::new();
    context.set("COLUMNS", "80");
    for page in help_pages(&context, "") {
        assert!(page.stdout.lines().count() <= MAX_HELP_LINES, "{page}");
    }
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

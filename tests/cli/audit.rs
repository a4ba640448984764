//! `bh audit` on a saved log, on this machine's copies and on the brain.

use crate::mock::exec::Outcome;
use crate::support::{TestContext, assert_snapshot, audit_lines, fixtures};

#[test]
fn a_saved_log_is_shown_and_filtered() {
    let context = TestContext::new();
    context.write("log", format!("another program's line\n{}", audit_lines().concat()));
    let filtered = [
        "audit --file log --denied",
        "audit --file log --tool read_file",
        "audit --file log --session other",
        "audit --file log --since 1s",
        "audit --file absent",
    ];
    let transcript = context.text_and_json(&["audit --file log", "audit --file log --check"]);
    assert_snapshot("audit", transcript + &context.transcript(&filtered));
}

#[test]
fn the_local_copies_read_like_a_saved_log() {
    let context = TestContext::new();
    context.bh("audit --local").succeeds().assert_says("there are no audit lines");
    context.bh("audit --local --check").exits(3).assert_says("there is no audit line to check");

    let copy = "state/bh/audit/work-0123456789ab.jsonl";
    context.write(copy, audit_lines().concat());
    let local = context.bh("audit --local --session work --output json").succeeds();
    assert_eq!(local.stdout, context.read(copy));
    assert!(local.calls.is_empty());
}

#[test]
fn a_broken_chain_fails_and_a_missing_start_is_undetermined() {
    let context = TestContext::new();
    let lines = audit_lines();
    context.write("altered", lines.concat().replace("\"deny\"", "\"allow\""));
    context.write("gap", [&lines[..2], &lines[3..]].concat().concat());
    context.write("rotated", lines[4..].concat());
    let commands = [
        "audit --check --file altered",
        "audit --check --file altered --output json",
        "audit --check --file gap",
        "audit --check --file rotated",
        "audit --file rotated",
    ];
    assert_snapshot("audit_broken", context.transcript(&commands));
}

#[test]
fn a_call_without_an_outcome_is_pointed_out() {
    let context = TestContext::new();
    context.write("log", audit_lines()[..5].concat());
    context.bh("audit --check --file log").succeeds().assert_says("there is no outcome of 1 call");
}

#[test]
fn no_file_crashes_a_reader_and_one_without_an_end_is_refused() {
    let context = TestContext::new();
    context.write("all.dw", "permit (principal, action, resource);");
    context.write("nested", format!(r#"{{"bh_audit":1,"input":{}"#, "[".repeat(100_000)));
    for command in ["audit --check --file", "policy replay all.dw"] {
        context.bh(&format!("{command} nested")).exits(1).assert_says("a line is damaged");
        context.bh(&format!("{command} /dev/zero")).exits(2).assert_says("a line is longer than 64 MiB");
        context.bh(&format!("{command} .")).exits(2).assert_says("read .");
    }
}

#[test]
fn the_brains_journal_is_read_and_what_it_may_lack_is_said() {
    let context = fixtures::installed();
    let journal = Outcome::Prints(audit_lines().concat());
    context.world().commands.insert("bh pod audit", journal.clone());
    assert_eq!(context.bh("audit --output json").succeeds().stdout, audit_lines().concat());
    let checked = context.bh("audit --check").succeeds();
    checked.assert_says("the chain is whole in 1 session, in a record that starts at").assert_never_says("bh run");

    // The brain of an earlier release has only the files.
    context.world().commands.extend([("bh pod audit", Outcome::Fails), ("sh -c set --", journal)]);
    context.bh("audit --check").succeeds().assert_says("does not record `bh run`");
}

#[test]
fn the_containers_log_alone_never_passes_the_check() {
    let context = fixtures::installed();
    context.world().pod_log = audit_lines().concat();
    let checked = context.bh("audit --check").exits(3);
    checked.assert_says("the brain's journal cannot be read").assert_says("whole sessions may be missing");
    assert_eq!(context.bh("audit --output json").succeeds().stdout, audit_lines().concat());
}

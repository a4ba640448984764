//! How `bh` ends when its stdout fails, or its terminal hangs up.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::fixtures::copy_stored;
use crate::support::{TestContext, audit_lines};

const PRINTING_COMMANDS: [&str; 14] = [
    "--help",
    "--version",
    "drive --help",
    "generate completions bash",
    "generate man",
    "policy default",
    "render",
    "status --output json",
    "sessions list",
    "verify --list",
    "changes show b4f45ff6",
    "changes show b4f45ff6 --patch",
    "audit --file audit.jsonl",
    "audit --file audit.jsonl --follow",
];

fn with_things_to_print() -> TestContext {
    let context = TestContext::new();
    copy_stored("changes", &context, "state/bh/changes");
    context.write("audit.jsonl", audit_lines().concat());
    context
}

/// Every write to this fails, on systems that have no `/dev/full` too.
fn read_only_file() -> File {
    File::open("/dev/null").unwrap()
}

fn closed_pipe() -> PipeWriter {
    let (_reader, writer) = io::pipe().unwrap();
    writer
}

#[test]
fn a_failed_write_fails_the_command() {
    let context = with_things_to_print();
    for command in PRINTING_COMMANDS {
        context.bh(command).stdout(read_only_file()).exits(1).assert_says("write to stdout: ");
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let context = with_things_to_print();
    for command in PRINTING_COMMANDS {
        context.bh(command).stdout(closed_pipe()).exits(141).assert_never_says("error");
    }
}

#[test]
fn a_command_that_failed_anyway_keeps_its_exit_code() {
    let context = TestContext::new();
    let output = context.bh("verify --platform kubernetes --output json").stdout(read_only_file()).exits(2);
    output.assert_says("needs KUBE_CONTEXT").assert_says("write to stdout");
}

#[test]
fn under_nohup_a_hangup_is_ignored_and_other_signals_are_not() {
    let context = TestContext::new();
    let lines = audit_lines();
    let mut log = File::create(context.path("audit.jsonl")).unwrap();
    let follow = context.bh("audit --file audit.jsonl --follow --output json");
    let mut child =
        follow.command_under("/usr/bin/nohup").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut printed = BufReader::new(child.stdout.take().unwrap()).lines();

    // Once a line has come back, bh is listening for signals.
    for line in &lines[..3] {
        log.write_all(line.as_bytes()).unwrap();
        assert_eq!(printed.next().expect("bh has ended").unwrap(), line.trim_end());
        kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
    }
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

//! Tests of the way from a writer, over the socket, to the session's file.

use std::fs::{self, File};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use serde_json::json;
use tokio::net::UnixListener;

use super::{AuditLog, AuditSink, CommandRecorder, Histories, Journal, SocketSink};
use crate::shared::audit::{AuditRecord, ChainVerifier, Decision};
use crate::shared::ids::SessionId;
use crate::shared::link::greeting::LinkOptions;
use crate::shared::link::jobs::{CommandEnd, RunCommand};

fn session(id: &str) -> SessionId {
    id.parse().unwrap()
}

const STORED_LOG: &str = include_str!("../../../tests/stored/format-1/bh/audit/fix-faf8c694a838.jsonl");

fn log_of(journal: &Journal) -> AuditLog {
    AuditLog::new(journal.clone(), Arc::new(Histories::in_pod()), "team".into(), std::io::sink())
}

fn printed(journal: &Journal) -> String {
    let mut output = Vec::new();
    journal.print(&mut output).unwrap();
    String::from_utf8(output).unwrap()
}

fn history_of(journal: &Journal, id: &str) -> Vec<AuditRecord> {
    let mut records = Vec::new();
    journal.read_history(&session(id), |record| records.push(record)).unwrap();
    records
}

#[tokio::test]
async fn parallel_and_later_writers_extend_one_chain_that_is_stored_printed_and_forwarded() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::new(folder.path().join("journal"));
    let sink = SocketSink { socket: folder.path().join("sock"), journal: journal.clone() };
    let printed = folder.path().join("printed");
    let log =
        AuditLog::new(journal.clone(), Arc::new(Histories::in_pod()), "team".into(), File::create(&printed).unwrap());
    let listener = UnixListener::bind(&sink.socket).unwrap();
    let forwarded = Arc::new(Mutex::new(String::new()));
    let serve_one = async || {
        let forward = |_: &SessionId, line: &str| forwarded.lock().unwrap().push_str(&format!("{line}\n"));
        log.serve(listener.accept().await.unwrap().0, |_| None, forward).await.unwrap();
    };
    let record = |tool| AuditRecord::request(&session("chat"), tool, json!({}));

    let mut first = sink.connect().unwrap();
    let mut second = sink.connect().unwrap();
    let writing = tokio::task::spawn_blocking(move || {
        first.write(&record("a")).unwrap();
        second.write(&record("b")).unwrap();
        first.write(&record("c")).unwrap();
    });
    tokio::join!(serve_one(), serve_one(), async { writing.await.unwrap() });
    let mut later = sink.connect().unwrap();
    let writing = tokio::task::spawn_blocking(move || later.write(&record("d")).unwrap());
    tokio::join!(serve_one(), async { writing.await.unwrap() });

    let history = history_of(&sink.journal, "chat");
    assert!(sink.length(&session("chat")).unwrap() > 0);
    assert_eq!(sink.length(&session("unknown")).unwrap(), 0);
    let places: Vec<_> = history.iter().map(|record| (record.seq, record.tool.as_str())).collect();
    assert_eq!(places, [(0, "a"), (1, "b"), (2, "c"), (3, "d")]);
    let stored = fs::read_to_string(journal.path(&session("chat"))).unwrap();
    assert_eq!(fs::read_to_string(printed).unwrap(), stored);
    assert_eq!(*forwarded.lock().unwrap(), stored);
    let mut verifier = ChainVerifier::default();
    for line in stored.lines() {
        verifier.read(line).unwrap();
    }
    assert!(verifier.faults.is_empty());
}

#[test]
fn only_closed_sessions_idle_for_over_a_week_are_forgotten() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::new(folder.path().into());
    for (id, days) in [("recent", 6), ("old", 8), ("open", 8)] {
        let last_write = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
        File::create(journal.path(&session(id))).unwrap().set_modified(last_write).unwrap();
    }
    let _chain = journal.open(&session("open")).unwrap();
    journal.forget_old_sessions();
    assert!(journal.path(&session("open")).exists());
    assert!(journal.path(&session("recent")).exists());
    assert!(!journal.path(&session("old")).exists());
}

#[test]
fn an_older_brains_chain_goes_on_even_after_a_line_that_a_crash_cut_short() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::new(folder.path().into());
    let fix = session("fix-faf8c694a838");
    fs::write(journal.path(&fix), format!("{STORED_LOG}{{\"bh_audit\":1,\"sess")).unwrap();
    assert_eq!(printed(&journal), STORED_LOG);

    let record = AuditRecord::request(&fix, "list_files", json!({}));
    log_of(&journal).writer(&fix, Some("alice".into())).unwrap().write(record, |_| {}).unwrap();

    let lines = printed(&journal);
    let mut chains = ChainVerifier::default();
    let records: Vec<_> = lines.lines().map(|line| chains.read(line).unwrap().record).collect();
    assert_eq!(chains.faults, []);
    assert_eq!(records[2].seq, 2);
    assert_eq!(records[2].caller.as_deref(), Some("alice"));
    assert_eq!(records[2].install.as_deref(), Some("team"));
}

#[test]
fn the_history_has_the_whole_of_an_input_that_took_several_lines() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::new(folder.path().into());
    let input = json!({"command": "x".repeat(100_000)});
    let request = AuditRecord::request(&session("chat"), "execute_command", input.clone());
    let record = AuditRecord { decision: Decision::Allow, ..request };
    log_of(&journal).writer(&session("chat"), None).unwrap().write(record, |_| {}).unwrap();

    assert!(printed(&journal).lines().count() > 1);
    let [record] = &history_of(&journal, "chat")[..] else { panic!("there is not one record") };
    assert_eq!(record.input, input);
    assert_eq!(record.caller.as_deref(), Some("unknown"));
}

#[tokio::test]
async fn the_users_command_is_recorded_however_it_ends_and_a_transfer_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::new(folder.path().into());
    let recorder = CommandRecorder::new(Arc::new(log_of(&journal)), &LinkOptions::temporary(session("run")));
    let command = ["sh", "-c", "exit 7"].map(String::from);
    let job = |audited| RunCommand { audited, ..RunCommand::new("claim".parse().unwrap(), command.to_vec()) };
    let exit = async |_| Ok(CommandEnd::Exited(7));

    assert_eq!(recorder.record(job(false), |_| {}, exit).await.unwrap(), CommandEnd::Exited(7));
    assert_eq!(printed(&journal), "");
    recorder.record(job(true), |_| {}, exit).await.unwrap();
    assert!(recorder.record(job(true), |_| {}, |_| std::future::pending()).now_or_never().is_none());

    let history = history_of(&journal, "run");
    let [decision, exited, _, cancelled] = &history[..] else { panic!("{history:?}") };
    assert_eq!(decision.input["command"], "sh -c 'exit 7'");
    assert!(!decision.was_policed());
    assert_eq!(exited.output, json!({"exit_code": 7}));
    assert_eq!(cancelled.error.as_deref(), Some("cancelled"));
}

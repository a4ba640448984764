//! Tests of the way from a writer, over the socket, to the session's file.

use std::fs::{self, File};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde_json::json;
use tokio::net::UnixListener;

use super::{AuditLog, AuditSink, Journal, SocketSink};
use crate::shared::audit::{AuditRecord, ChainVerifier};
use crate::shared::ids::SessionId;

fn session(id: &str) -> SessionId {
    id.parse().unwrap()
}

#[tokio::test]
async fn parallel_and_later_writers_extend_one_chain_that_is_stored_printed_and_forwarded() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::new(folder.path().join("journal"));
    let sink = SocketSink { socket: folder.path().join("sock"), journal: journal.clone() };
    let printed = folder.path().join("printed");
    let log = AuditLog::new(journal.clone(), File::create(&printed).unwrap());
    let listener = UnixListener::bind(&sink.socket).unwrap();
    let forwarded = Arc::new(Mutex::new(String::new()));
    let serve_one = async || {
        let forward = |_: &SessionId, line: &str| forwarded.lock().unwrap().push_str(&format!("{line}\n"));
        log.serve(listener.accept().await.unwrap().0, forward).await.unwrap();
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

    let history = sink.history(&session("chat")).unwrap();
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
fn only_sessions_idle_for_over_a_week_are_forgotten() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::new(folder.path().into());
    for (id, days) in [("recent", 6), ("old", 8)] {
        let last_write = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
        journal.open_to_append(&session(id)).unwrap().set_modified(last_write).unwrap();
    }
    journal.forget_old_sessions();
    assert!(journal.path(&session("recent")).exists());
    assert!(!journal.path(&session("old")).exists());
}

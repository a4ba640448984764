//! Sessions that share a history, over a real journal.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use tempfile::TempDir;

use super::{Answered, COOLDOWN, deploy, failing_deployment, fixed, must_not_run, request};
use crate::pod::gate::{Enforcement, Gate};
use crate::pod::journal::{AuditLog, AuditSink, AuditWriter, Histories, Journal, SharedHistory, SocketSink};
use crate::shared::audit::{AuditLine, AuditRecord, ChainHead};
use crate::shared::ids::{HistoryName, SessionId};
use crate::shared::tools::{ErrorCode, ToolName};

struct Brain {
    folder: TempDir,
    histories: Arc<Histories>,
    sink: DirectSink,
}

/// Writes to the main process's log without its socket.
#[derive(Clone)]
struct DirectSink {
    log: Arc<AuditLog>,
    journal: Journal,
}

impl AuditSink for DirectSink {
    fn read_history(&self, session: &SessionId, on_record: &mut dyn FnMut(AuditRecord)) -> Result<()> {
        SocketSink { socket: PathBuf::new(), journal: self.journal.clone() }.read_history(session, on_record)
    }

    fn length(&self, _: &SessionId) -> Result<u64> {
        Ok(0)
    }

    fn connect(&self) -> Result<Box<dyn AuditWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl AuditWriter for DirectSink {
    fn write(&mut self, record: &AuditRecord) -> Result<()> {
        self.log.writer(&record.session, None)?.write(record.clone(), |_| {})
    }
}

fn name() -> HistoryName {
    "checkout".parse().unwrap()
}

impl Brain {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::new(folder.path().join("journal"));
        let histories = Arc::new(Histories::new(folder.path().into()));
        let log = Arc::new(AuditLog::new(journal.clone(), histories.clone(), "team".into(), std::io::sink()));
        Self { folder, histories, sink: DirectSink { log, journal } }
    }

    fn restore(&self, lines: &str) -> Result<()> {
        let inbox = self.histories.inbox("test");
        fs::write(&inbox, lines).unwrap();
        self.histories.restore(&name(), &inbox)
    }

    fn alone(&self, session: &str) -> Gate {
        Gate::new(session.parse().unwrap(), fixed(COOLDOWN), Enforcement::Policed, self.sink.clone())
    }

    fn sharing(&self, session: &str) -> Gate {
        self.alone(session).with_history(Some(SharedHistory::in_folder(self.folder.path(), name())))
    }

    fn join(&self, session: &str) -> Gate {
        self.restore("").unwrap();
        self.sharing(session)
    }

    fn lines(&self) -> String {
        fs::read_to_string(self.folder.path().join("checkout.jsonl")).unwrap()
    }
}

async fn fail(gate: &Gate, times: usize) {
    for _ in 0..times {
        deploy(gate, failing_deployment()).await.unwrap();
    }
}

async fn assert_cooling_down(gate: &Gate) {
    assert_eq!(deploy(gate, must_not_run()).await.unwrap_err().rule.unwrap(), "deployment_cooldown");
}

/// The lines of this many failed deployments, as another brain wrote them `age` ago.
async fn stored_failures(count: usize, age: SignedDuration) -> String {
    let earlier = Brain::new();
    fail(&earlier.join("earlier"), count).await;
    let mut chain = ChainHead::default();
    let backdate = |line| {
        let record = AuditLine::intact(line).unwrap().record;
        chain.seal(AuditRecord { time: Timestamp::now() - age, ..record }) + "\n"
    };
    earlier.lines().lines().map(backdate).collect()
}

#[tokio::test]
async fn a_cooldown_holds_across_sessions_and_for_no_other() {
    let brain = Brain::new();
    let (first, second) = (brain.join("first"), brain.join("second"));
    fail(&second, 1).await;
    fail(&first, 2).await;
    for gate in [first, second, brain.join("later")] {
        assert_cooling_down(&gate).await;
        gate.pass(ToolName::HttpRequest, request("GET", "/status"), async { Ok(Answered(200)) }).await.unwrap();
    }
    fail(&brain.alone("stranger"), 3).await;
}

#[tokio::test]
async fn sessions_at_once_cannot_all_pass_on_the_same_count() {
    let brain = Brain::new();
    let slow_failure = || async {
        tokio::time::sleep(Duration::from_millis(30)).await;
        Ok(Answered(500))
    };
    let gates: Vec<Gate> = (0..6).map(|number| brain.join(&format!("run-{number}"))).collect();
    let outcomes = join_all(gates.iter().map(|gate| deploy(gate, slow_failure()))).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 3);
}

#[tokio::test]
async fn a_session_that_joins_late_still_has_its_own_calls() {
    let brain = Brain::new();
    fail(&brain.alone("chat"), 2).await;
    fail(&brain.join("other"), 1).await;
    assert_cooling_down(&brain.join("chat")).await;
}

#[tokio::test]
async fn a_new_brain_takes_each_stored_line_once() {
    let stored = stored_failures(2, SignedDuration::from_mins(1)).await;
    let brain = Brain::new();
    brain.restore(&stored).unwrap();
    brain.restore(&stored).unwrap();
    let gate = brain.sharing("later");
    fail(&gate, 1).await;
    assert_cooling_down(&gate).await;
}

#[tokio::test]
async fn failures_that_are_restored_late_keep_their_own_time() {
    let brain = Brain::new();
    let gate = brain.join("running");
    fail(&gate, 1).await;
    brain.restore(&stored_failures(3, SignedDuration::from_hours(1)).await).unwrap();
    fail(&gate, 2).await;
    assert_cooling_down(&gate).await;
}

#[tokio::test]
async fn old_lines_are_dropped_under_a_running_session_which_keeps_the_rest() {
    let brain = Brain::new();
    fs::write(brain.folder.path().join("checkout.jsonl"), stored_failures(1, SignedDuration::from_hours(60)).await)
        .unwrap();
    let gate = brain.join("running");
    fail(&gate, 1).await;
    brain.histories.forget_old_lines();
    assert_eq!(brain.lines().lines().count(), 2);
    fail(&brain.join("other"), 2).await;
    assert_cooling_down(&gate).await;
}

#[tokio::test]
async fn a_history_that_is_missing_or_damaged_lets_nothing_through() {
    let brain = Brain::new();
    assert_eq!(deploy(&brain.sharing("chat"), must_not_run()).await.unwrap_err().code, ErrorCode::GateUnavailable);
    let altered = stored_failures(1, SignedDuration::ZERO).await.replace(":500", ":200");
    assert_eq!(brain.restore(&altered).unwrap_err().to_string(), "a line of the history is damaged");
}

//! A running session, against a scripted brain.

use std::cell::RefCell;
use std::future::pending;
use std::time::Duration;

use anyhow::{Result, bail};
use tempfile::TempDir;
use tokio::time::timeout;

use crate::operator::session::active::ActiveSession;
use crate::operator::session::control::SandboxControl;
use crate::operator::session::events::{Observer, SessionEvent};
use crate::operator::session::history::{Forgotten, forget_conversation};
use crate::operator::session::local_store::LocalStore;
use crate::operator::session::options::{Afterwards, SessionServices, SessionStart, TurnLimits};
use crate::operator::session::place::StoreKind;
use crate::operator::session::state::{SessionState, Stage};
use crate::operator::session::store::{AuditLogs, SessionStore};
use crate::operator::target::connection::fake::{self, FakeBrain, MemoryAudit};
use crate::shared::ids::SessionId;
use crate::shared::kube::mock::{self, Answer};
use crate::shared::link::Stream;
use crate::shared::link::agent::{AgentEvent, AgentOutcome, AgentResult, Cost};
use crate::shared::link::greeting::LinkOptions;
use crate::shared::link::jobs::*;
use crate::shared::link::protocol::{Reply, Request};

const AUDIT_LOG: &str = include_str!("../../../../tests/stored/format-1/bh/audit/fix-faf8c694a838.jsonl");
const MINUTE: Duration = Duration::from_secs(60);

impl AuditLogs for MemoryAudit {
    fn read(&self, session: &SessionId) -> Result<Vec<u8>> {
        Ok(self.0.lock().unwrap().get(session).cloned().unwrap_or_default())
    }

    fn replace(&self, session: &SessionId, lines: &[u8]) -> Result<()> {
        self.0.lock().unwrap().insert(session.clone(), lines.to_vec());
        Ok(())
    }
}

/// A brain and a store for a session named `s`, and the events that the session has reported.
struct Rig {
    brain: FakeBrain,
    store: LocalStore,
    events: RefCell<Vec<String>>,
    _folder: TempDir,
}

impl Observer for Rig {
    fn observe(&self, event: SessionEvent) {
        if !matches!(event, SessionEvent::Began(_) | SessionEvent::Ended | SessionEvent::Transferred { .. }) {
            self.events.borrow_mut().push(format!("{event:?}"));
        }
    }
}

impl Rig {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = LocalStore::new(folder.path().into(), StoreKind::Sessions);
        Self { brain: FakeBrain::default(), store, events: RefCell::default(), _folder: folder }
    }

    /// Opens the session in a cluster that has no claims.
    async fn open(&self, state: SessionState, conversation: Option<&str>) -> ActiveSession<'_> {
        let stored = self.store.lock(&"s".parse().unwrap()).unwrap();
        if let Some(conversation) = conversation {
            stored.save_conversation(conversation.as_bytes()).unwrap();
        }
        let (kube, _) = mock::kube(|_| Answer::list(Vec::<()>::new()));
        let options = LinkOptions { keep: true, ..LinkOptions::temporary(fake::session()) };
        let connection = self.brain.connect_with(&kube, options).await.unwrap();
        let services = SessionServices {
            control: SandboxControl { kube, namespace: "ns".into(), wait_timeout: MINUTE },
            audit_logs: self.brain.audit.clone(),
            open_change_sets: Box::new(|| bail!("no folder is sent")),
            open_runs: Box::new(|| bail!("no folder is sent")),
            announce_run: Box::new(drop),
            taken_over: Default::default(),
            observer: self,
            session_ttl: MINUTE,
            checkpoint_interval: MINUTE,
            queue_time: None,
            delivery: None,
        };
        let start = SessionStart::new(state, Some(stored), Afterwards::Continue);
        ActiveSession::new(start, connection, services)
    }

    fn stored_state(&self) -> SessionState {
        self.store.read(&"s".parse().unwrap()).unwrap().unwrap()
    }

    async fn answer_fetch(&self, content: Option<&'static str>) {
        assert!(matches!(self.brain.job().await, Job::Save(_)));
        self.brain.link.send_data(Stream::Main, content.unwrap_or_default().into()).await;
        self.brain.finish::<FetchFile>(content.is_some().into());
    }

    async fn deny_having_a_file(&self) {
        assert!(matches!(self.brain.job().await, Job::Has(_)));
        self.brain.finish::<HasFile>(Presence::Absent);
    }

    async fn expect_restore(&self, file: SessionFile, content: &str) {
        assert_eq!(self.brain.job().await, Job::Restore(RestoreFile(file)));
        assert_eq!(self.brain.input().await, content.as_bytes());
        self.brain.finish::<RestoreFile>(());
    }
}

/// Runs `work` while `script` plays the brain. A job that the script does not answer fails the test.
async fn against<T>(work: impl Future<Output = T>, script: impl Future<Output = ()>) -> T {
    let both = timeout(MINUTE, async { tokio::join!(work, script) });
    both.await.expect("the session and the script wait for each other").0
}

fn state_at(stage: Stage) -> SessionState {
    let mut state = SessionState::new(fake::session(), "talk".parse().unwrap());
    state.conversation.stage = stage;
    state
}

fn sandbox(claim: &str) -> SandboxIdentity {
    SandboxIdentity { claim: claim.parse().unwrap(), pod_uid: claim.into(), started: None }
}

#[tokio::test(start_paused = true)]
async fn one_request_brings_the_audit_lines_that_a_killed_run_missed() {
    let rig = Rig::new();
    let first_line = AUDIT_LOG.split_inclusive('\n').next().unwrap();
    rig.brain.audit.replace(&fake::session(), first_line.as_bytes()).unwrap();
    let mut session = rig.open(state_at(Stage::NotStarted), None).await;
    against(session.restore_history(), rig.answer_fetch(Some(AUDIT_LOG))).await.unwrap();
    assert_eq!(rig.brain.audit.read(&fake::session()).unwrap(), AUDIT_LOG.as_bytes());
    assert!(rig.events.borrow().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_brain_cannot_rewrite_the_stored_audit_lines() {
    let rig = Rig::new();
    rig.brain.audit.replace(&fake::session(), b"ours\n").unwrap();
    let mut session = rig.open(state_at(Stage::NotStarted), None).await;
    against(session.restore_history(), rig.answer_fetch(Some(AUDIT_LOG))).await.unwrap();
    assert_eq!(rig.brain.audit.read(&fake::session()).unwrap(), b"ours\n");
    assert_eq!(*rig.events.borrow(), ["AuditInDoubt"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_brain_gets_the_audit_lines_and_the_conversation() {
    let rig = Rig::new();
    rig.brain.audit.replace(&fake::session(), AUDIT_LOG.as_bytes()).unwrap();
    let mut session = rig.open(state_at(Stage::Unsaved), Some("earlier turns")).await;
    let script = async {
        rig.answer_fetch(None).await;
        rig.expect_restore(SessionFile::Journal, AUDIT_LOG).await;
        rig.deny_having_a_file().await;
        rig.expect_restore(SessionFile::Conversation("talk".parse().unwrap()), "earlier turns").await;
    };
    against(session.restore_history(), script).await.unwrap();
    assert_eq!(*rig.events.borrow(), ["ConversationRestored", "LastTurnLost"]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_conversation_fails_once_and_the_next_run_starts_a_new_one() {
    let rig = Rig::new();
    let mut session = rig.open(state_at(Stage::Saved), None).await;
    let script = async {
        rig.answer_fetch(None).await;
        rig.deny_having_a_file().await;
    };
    let error = against(session.restore_history(), script).await.unwrap_err();
    assert!(error.to_string().starts_with("the conversation of session s is lost"));
    let conversation = rig.stored_state().conversation;
    assert_eq!(conversation.stage, Stage::NotStarted);
    assert_ne!(conversation.id.as_str(), "talk");
}

#[tokio::test(start_paused = true)]
async fn a_turn_is_stored_as_unsaved_while_it_runs_and_reports_only_its_own_cost() {
    let rig = Rig::new();
    let mut state = SessionState { sandbox: Some(sandbox("claim-1")), ..state_at(Stage::Saved) };
    state.conversation.cost_usd = 1.0;
    let mut session = rig.open(state, None).await;
    let script = async {
        let Job::Turn(turn) = rig.brain.job().await else { panic!("a turn is next") };
        assert!(turn.resume);
        assert_eq!(turn.sandbox.unwrap().as_str(), "claim-1");
        assert_eq!(rig.stored_state().conversation.stage, Stage::Unsaved);
        let outcome = AgentOutcome::Answered("Done.".into());
        let result = AgentResult { conversation_cost_usd: Some(1.25), ..AgentResult::new(outcome) };
        rig.brain.link.send(&Reply::Event(AgentEvent::Finished(result)));
        rig.brain.finish::<Turn>(AgentExit { exit_code: Some(0), stderr: String::new() });
        rig.answer_fetch(Some("two turns")).await;
    };
    let limits = TurnLimits { timeout: MINUTE, max_turns: None, max_budget_usd: None, max_tokens: None };
    let report = against(session.turn("Go.".into(), &[], limits, pending()), script).await.unwrap();
    assert_eq!(report.cost, Some(Cost::OfTurn(0.25)));
    assert_eq!(rig.stored_state().conversation.stage, Stage::Saved);
}

#[tokio::test(start_paused = true)]
async fn an_expired_sandbox_is_replaced_and_the_loss_is_stored() {
    let rig = Rig::new();
    let mut session = rig.open(SessionState { sandbox: Some(sandbox("old")), ..state_at(Stage::Saved) }, None).await;
    let script = async {
        assert_eq!(
            rig.brain.job().await,
            Job::Sandbox(ClaimSandbox { claim: None, ready_seconds: 60, queue_seconds: None })
        );
        rig.brain.finish::<ClaimSandbox>(sandbox("new"));
    };
    against(session.prepare(), script).await.unwrap();
    assert_eq!(*rig.events.borrow(), ["SandboxDisrupted(Expired)"]);
    assert_eq!(rig.stored_state().sandbox, Some(sandbox("new")));
    assert!(rig.stored_state().unreported_loss.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_named_session_keeps_its_claims_only_once_it_knows_its_sandbox() {
    for (sandbox, keep) in [(None, false), (Some(sandbox("claim-1")), true)] {
        let rig = Rig::new();
        let session = rig.open(SessionState { sandbox, ..state_at(Stage::NotStarted) }, None).await;
        let script = async {
            assert_eq!(rig.brain.request().await, Request::Close { keep });
            rig.brain.link.send(&Reply::Closed(Ok(Vec::new())));
        };
        against(session.close(), script).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_folder_that_never_reached_the_sandbox_has_nothing_to_collect() {
    let rig = Rig::new();
    let state = SessionState { folder: Some("/project".into()), ..state_at(Stage::NotStarted) };
    assert!(rig.open(state, None).await.collect_changes().await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_brain_that_cannot_forget_a_conversation_has_it_emptied() {
    let rig = Rig::new();
    let connection = rig.brain.connect().await.unwrap();
    let conversation = "talk".parse().unwrap();
    let older_brain = async {
        assert!(matches!(rig.brain.job().await, Job::Forget(_)));
        rig.brain.link.send(&Reply::Failed("the request is not understood".into()));
        rig.expect_restore(SessionFile::Conversation("talk".parse().unwrap()), "").await;
    };
    let forgotten = against(forget_conversation(&connection.jobs, &conversation), older_brain).await;
    assert_eq!(forgotten.unwrap(), Forgotten::OnlyTranscript);
}

#[test]
fn the_brain_may_release_only_claims_that_hold_no_work() {
    let keeps = |folder: Option<&str>| {
        let state = SessionState { folder: folder.map(Into::into), ..state_at(Stage::NotStarted) };
        SessionStart::new(state, None, Afterwards::Release).link().keep
    };
    assert_eq!([keeps(None), keeps(Some("/project"))], [false, true]);
}

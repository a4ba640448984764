//! A user's folder, their stores, and sessions that work on the folder in a fake cluster.

use std::cell::RefCell;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::cluster::{CLAIM, FakeCluster};
use crate::operator::changes::{ChangeSet, ChangeSetStore};
use crate::operator::session::active::ActiveSession;
use crate::operator::session::control::SandboxControl;
use crate::operator::session::ending::SessionEnd;
use crate::operator::session::events::{Observer, SessionEvent};
use crate::operator::session::local_store::LocalStore;
use crate::operator::session::options::{SessionKind, SessionOptions, SessionServices, SessionStart};
use crate::operator::session::place::StoreKind;
use crate::operator::session::uncollected::UncollectedRun;
use crate::operator::target::connection::fake::MemoryAudit;
use crate::shared::link::jobs::{CommandEnd, RunCommand};
use crate::shared::signals::Signals;

const PATIENCE: Duration = Duration::from_secs(60);
const SESSION_TTL: Duration = Duration::from_secs(1800);
pub const NEVER: Duration = Duration::from_secs(3600);
pub const OFTEN: Duration = Duration::from_millis(30);

pub struct Project {
    pub cluster: FakeCluster,
    pub checkpoint_interval: Duration,
    top: TempDir,
    events: RefCell<Vec<String>>,
}

impl Observer for Project {
    fn observe(&self, event: SessionEvent) {
        let described = match event {
            SessionEvent::Checkpointed(set) => format!("Checkpointed {}", paths(set).join(" ")),
            SessionEvent::Transferred { .. } => return,
            other => format!("{other:?}"),
        };
        self.events.borrow_mut().push(described);
    }
}

impl Project {
    /// A folder with the file `a`, which ignores `build/`.
    pub fn new(checkpoint_interval: Duration) -> Self {
        let top = tempfile::tempdir().unwrap();
        for folder in ["project", "changes", "journals", "runs", "sessions"] {
            fs::create_dir(top.path().join(folder)).unwrap();
        }
        let project = Self { cluster: FakeCluster::new(), checkpoint_interval, top, events: RefCell::default() };
        project.write("a", "old\n");
        project.write(".gitignore", "build/\n");
        project
    }

    pub fn folder(&self) -> PathBuf {
        self.top.path().join("project")
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.folder().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Gives the sandbox a shell script in place of one of its programs.
    pub fn replace_program(&self, name: &str, script: &str) {
        let path = self.cluster.programs().join(name);
        fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn sets(&self) -> ChangeSetStore {
        ChangeSetStore::at(self.top.path().join("changes"), self.top.path().join("journals"))
    }

    pub fn stored_sets(&self) -> Vec<ChangeSet> {
        let sets = self.sets();
        sets.ids().unwrap().iter().map(|id| sets.load(id).unwrap()).collect()
    }

    pub fn runs(&self) -> LocalStore {
        LocalStore::new(self.top.path().join("runs"), StoreKind::Runs)
    }

    pub fn sessions(&self) -> LocalStore {
        LocalStore::new(self.top.path().join("sessions"), StoreKind::Sessions)
    }

    /// The unnamed run that is on record, if there is one.
    pub fn uncollected(&self) -> Option<UncollectedRun> {
        let name = self.runs().names().unwrap().pop()?;
        UncollectedRun::at(&self.runs().place(&name)).unwrap()
    }

    pub fn services(&self) -> SessionServices<'_> {
        let changes = self.top.path().join("changes");
        let journals = self.top.path().join("journals");
        let runs = self.runs();
        SessionServices {
            control: SandboxControl { kube: self.cluster.kube(), namespace: "ns".into(), wait_timeout: PATIENCE },
            audit_logs: Arc::new(MemoryAudit::default()),
            open_change_sets: Box::new(move || Ok(ChangeSetStore::at(changes.clone(), journals.clone()))),
            open_runs: Box::new(move || Ok(runs.clone())),
            announce_run: Box::new(drop),
            taken_over: Default::default(),
            observer: self,
            session_ttl: SESSION_TTL,
            checkpoint_interval: self.checkpoint_interval,
            queue_time: None,
            delivery: None,
        }
    }

    /// Starts an unnamed session, with the folder in its sandbox.
    pub async fn start(&self) -> ActiveSession<'_> {
        self.start_as(SessionKind::Unnamed { purpose: "run", keep: false }).await
    }

    pub async fn start_as(&self, kind: SessionKind) -> ActiveSession<'_> {
        let folder = self.folder();
        let start =
            SessionOptions { folder: Some(&folder), ..SessionOptions::new(kind) }.start(&self.services()).unwrap();
        let mut session = self.connect(start).await;
        session.prepare().await.unwrap();
        session
    }

    pub async fn connect(&self, start: SessionStart) -> ActiveSession<'_> {
        let brain = self.cluster.connect(start.link()).await.unwrap();
        ActiveSession::new(start, brain, self.services())
    }

    pub fn has_heard(&self, start: &str) -> bool {
        self.events.borrow().iter().any(|event| event.starts_with(start))
    }

    pub async fn hear(&self, start: &str) {
        until(|| self.has_heard(start)).await;
    }

    /// Runs `script` and then goes on running, until `fault` has happened and the job has been stopped by it.
    pub async fn run_into(
        &self,
        session: &mut ActiveSession<'_>,
        script: &str,
        fault: impl Future<Output = ()>,
    ) -> anyhow::Error {
        let done = self.top.path().join("done");
        let script = format!("{script}; touch {}; exec sleep 600", done.display());
        let fault = async {
            until(|| done.exists() && self.cluster.hold_pipe().exists()).await;
            fault.await;
        };
        let (ended, ()) = tokio::join!(run(session, &script), fault);
        ended.unwrap_err()
    }

    /// Runs `script`, and abandons it once an event has been heard.
    pub async fn run_until(&self, session: &mut ActiveSession<'_>, script: &str, event: &str) {
        let script = format!("{script}; exec sleep 600");
        tokio::select! {
            ended = run(session, &script) => panic!("the command ended with {ended:?}"),
            () = self.hear(event) => {}
        }
    }
}

pub async fn run(session: &mut ActiveSession<'_>, script: &str) -> Result<CommandEnd> {
    let command = ["/bin/sh", "-c", script].map(String::from).into();
    let job = RunCommand { audited: true, ..RunCommand::new(CLAIM.parse().unwrap(), command) };
    let report = timeout(PATIENCE, session.run_command(job, tokio::io::empty(), async |_, _| Ok(()))).await.unwrap()?;
    Ok(report.end())
}

pub async fn end(session: ActiveSession<'_>) -> SessionEnd {
    timeout(PATIENCE, session.collect_and_close(&mut Signals::listen().unwrap())).await.unwrap()
}

/// Ends a session that must collect a change set, and returns that.
pub async fn collect(session: ActiveSession<'_>) -> ChangeSet {
    let end = end(session).await;
    end.collected.unwrap();
    end.closed.unwrap();
    end.changes.unwrap().set.unwrap()
}

pub fn paths(set: &ChangeSet) -> Vec<&str> {
    set.manifest.changes.iter().map(|change| change.path.as_str()).collect()
}

pub async fn until(holds: impl Fn() -> bool) {
    let waiting = async {
        while !holds() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, waiting).await.expect("the condition never held");
}

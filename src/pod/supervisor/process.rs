//! The brain's main process. It listens on Unix sockets only: for operators, audit records and its list of jobs.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};

use super::brain::Brain;
use super::jobs::SessionJobs;
use super::server::Server;
use crate::pod::agents::ClaudeCode;
use crate::pod::gate::Approvals;
use crate::pod::journal::{self, AuditLog, CommandRecorder, Journal};
use crate::pod::sandbox::Session;
use crate::shared::config::BrainConfig;
use crate::shared::ids::SessionId;
use crate::shared::job_list::JobList;
use crate::shared::names;
use crate::shared::signals::Signals;
use crate::shared::text::causes;

const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(3600);

/// Serves operators on `socket` until a signal comes.
pub async fn serve(socket: &Path, jobs_socket: &Path) -> Result<()> {
    let mut signals = Signals::listen()?;
    let config = BrainConfig::load()?;
    let home = std::env::home_dir().context("HOME is not set")?;
    let brain = Arc::new(Brain::new(Arc::new(ClaudeCode::new("claude", &home, names::WORKSPACE)), &config.limits));
    let install = config.install_name().into();
    let audit_log = Arc::new(AuditLog::new(Journal::in_pod(), brain.histories.clone(), install, std::io::stdout()));
    let server = brain_server(config, brain.clone(), audit_log.clone());
    // An operator's first job may already need the audit log, so that listens first.
    let recorders = listen(Path::new(journal::SOCKET))?;
    let inquirers = listen(jobs_socket)?;
    let operators = listen(socket)?;
    let mut housekeeping = tokio::time::interval(HOUSEKEEPING_INTERVAL);
    loop {
        tokio::select! {
            accepted = operators.accept() => {
                tokio::spawn(serve_operator(server.clone(), accepted?.0));
            }
            accepted = recorders.accept() => {
                tokio::spawn(serve_recorder(server.clone(), audit_log.clone(), accepted?.0));
            }
            accepted = inquirers.accept() => {
                tokio::spawn(send_jobs(brain.workload.list(), accepted?.0));
            }
            _ = housekeeping.tick() => forget_old_files(&brain),
            () = signals.next() => break,
        }
    }
    server.shut_down().await;
    Ok(())
}

fn brain_server(config: BrainConfig, brain: Arc<Brain>, audit_log: Arc<AuditLog>) -> Arc<Server<SessionJobs>> {
    let lease = Duration::from_secs(config.limits.lease_seconds);
    Server::new(lease, move |link| {
        let recorder = CommandRecorder::new(audit_log.clone(), link);
        let session = Session { history: link.history.clone(), ..Session::supervised(link.session.clone(), link.role) };
        SessionJobs::new(config.clone(), session, link.agent, brain.clone(), recorder)
    })
}

fn forget_old_files(brain: &Brain) {
    Journal::in_pod().forget_old_sessions();
    brain.transcripts.remove_old();
    Approvals::in_pod().forget_old();
    let histories = brain.histories.clone();
    tokio::task::spawn_blocking(move || histories.forget_old_lines());
}

fn listen(path: &Path) -> Result<UnixListener> {
    // /tmp outlives a restart of the container, so an old socket may be there. If it stays, `bind` says so.
    let _ = std::fs::remove_file(path);
    UnixListener::bind(path).with_context(|| format!("listen on {}", path.display()))
}

async fn serve_operator(server: Arc<Server<SessionJobs>>, stream: UnixStream) {
    let (reader, writer) = stream.into_split();
    if let Err(error) = server.serve_connection(reader, writer).await {
        tracing::warn!(error = causes(error.as_ref()), "link: a connection was dropped");
    }
}

async fn serve_recorder(server: Arc<Server<SessionJobs>>, audit_log: Arc<AuditLog>, stream: UnixStream) {
    let forward = |session: &SessionId, line: &str| server.forward_audit_line(session.as_str(), line);
    if let Err(error) = audit_log.serve(stream, |session| server.caller_of(session), forward).await {
        tracing::warn!(error = causes(error.as_ref()), "audit: a connection was dropped");
    }
}

async fn send_jobs(jobs: JobList, mut stream: UnixStream) {
    let json = serde_json::to_vec(&jobs).expect("a list of jobs is plain data");
    if let Err(error) = stream.write_all(&json).await {
        tracing::warn!(%error, "the list of jobs was not taken");
    }
}

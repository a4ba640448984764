//! Greets each connection from an operator, and joins it to its link.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::link::LinkSupervisor;
use super::runner::JobRunner;
use crate::shared::ids::SessionId;
use crate::shared::link::Link;
use crate::shared::link::greeting::{self, AgentAnswer, Hello, LinkId, LinkOptions, RoleAnswer, Welcome};
use crate::shared::link::protocol::{Reply, VERSION};
use crate::shared::logging::session_span;

const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the links have to release their claims when the pod is deleted.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// Why a connection gets no link. The operator's side shows these words.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("the greeting is not understood")]
    NotUnderstood,
    #[error("the protocol versions differ")]
    OtherProtocol,
    #[error("the brain restarted, or heard nothing for too long and stopped the work")]
    UnknownLink,
}

struct OpenLink {
    link: Link,
    session: SessionId,
    caller: Option<String>,
    opened: Instant,
}

/// The link that a connection is to carry.
struct Joined {
    link: Link,
    /// Only a new link has these two.
    role: Option<RoleAnswer>,
    agent: Option<AgentAnswer>,
}

pub struct Server<R> {
    new_runner: Box<dyn Fn(&LinkOptions) -> R + Send + Sync>,
    /// How long a claim outlives its last renewal.
    lease: Duration,
    links: Mutex<HashMap<LinkId, OpenLink>>,
    supervisors: TaskTracker,
    shutdown: CancellationToken,
}

impl<R: JobRunner> Server<R> {
    /// `new_runner` makes the runner of each new link's session.
    pub fn new(lease: Duration, new_runner: impl Fn(&LinkOptions) -> R + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            new_runner: Box::new(new_runner),
            lease,
            links: Mutex::default(),
            supervisors: TaskTracker::new(),
            shutdown: CancellationToken::new(),
        })
    }

    /// Serves one connection until it ends. Its link goes on, and waits for the next connection.
    pub async fn serve_connection(
        self: Arc<Self>,
        reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
    ) -> Result<()> {
        let mut reader = BufReader::new(reader);
        let mut hello = String::new();
        timeout(GREETING_TIMEOUT, reader.read_line(&mut hello)).await.context("no greeting came")??;
        if hello.is_empty() {
            // The kubelet's probes say nothing, and only wait for the connection to be closed.
            return Ok(());
        }
        let joined = self.link_for(&hello);
        let welcome = Welcome {
            protocol: VERSION,
            version: env!("CARGO_PKG_VERSION").into(),
            now: Some(Timestamp::now()),
            refusal: joined.as_ref().err().map(Refusal::to_string),
            role: joined.as_ref().ok().and_then(|joined| joined.role.clone()),
            agent: joined.as_ref().ok().and_then(|joined| joined.agent.clone()),
            shares_history: true,
        };
        greeting::send(&mut writer, &welcome).await.context("answer the greeting")?;
        let reason = joined?.link.carry(reader, writer).await;
        tracing::info!(%reason, "link: a connection ended");
        Ok(())
    }

    /// Sends a line of a session's audit log to every operator of that session.
    pub fn forward_audit_line(&self, session: &str, line: &str) {
        for open in self.links().values().filter(|open| open.session.as_str() == session) {
            open.link.send(&Reply::Audit(line.into()));
        }
    }

    /// Who drives a session. The link of an operator who was killed lingers beside the next, so the newest counts.
    pub fn caller_of(&self, session: &SessionId) -> Option<String> {
        let links = self.links();
        let newest = links.values().filter(|open| open.session == *session).max_by_key(|open| open.opened)?;
        newest.caller.clone()
    }

    /// Ends every link, and gives each a moment to release its claims.
    pub async fn shut_down(&self) {
        self.shutdown.cancel();
        self.supervisors.close();
        if timeout(SHUTDOWN_TIMEOUT, self.supervisors.wait()).await.is_err() {
            tracing::warn!("link: some claims were not released in time, and go when they expire");
        }
    }

    /// The link that a greeting takes over, or a new one if it asks for that.
    fn link_for(self: &Arc<Self>, hello: &str) -> Result<Joined, Refusal> {
        let hello: Hello = serde_json::from_str(hello).map_err(|_| Refusal::NotUnderstood)?;
        if hello.protocol != VERSION {
            return Err(Refusal::OtherProtocol);
        }
        let mut links = self.links();
        if let Some(open) = links.get(&hello.link) {
            tracing::info!(session = %open.session, "link: the operator has reconnected");
            return Ok(Joined { link: open.link.clone(), role: None, agent: None });
        }
        let options = hello.open.ok_or(Refusal::UnknownLink)?;
        let link = Link::default();
        let LinkOptions { session, caller, .. } = options.clone();
        links.insert(hello.link.clone(), OpenLink { link: link.clone(), session, caller, opened: Instant::now() });

        tracing::info!(session = %options.session, "link: opened");
        let span = session_span(&options.session);
        let runner = (self.new_runner)(&options);
        let role = Some(runner.role());
        let agent = runner.agent();
        let supervisor = LinkSupervisor::new(link.clone(), runner, options, self.lease);
        let server = self.clone();
        let supervise = async move {
            supervisor.run(&server.shutdown).await;
            server.links().remove(&hello.link);
        };
        self.supervisors.spawn(supervise.instrument(span));
        Ok(Joined { link, role, agent })
    }

    fn links(&self) -> MutexGuard<'_, HashMap<LinkId, OpenLink>> {
        self.links.lock().expect("nothing panics while it holds the links")
    }
}

//! Runs an MCP server in a sandbox of its own, which none of the agent's tools can use.

use std::collections::HashMap;
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use tokio::io::{DuplexStream, duplex};
use tokio_util::io::ReaderStream;

use crate::pod::egress::Broker;
use crate::pod::gate::Gate;
use crate::pod::gateway::{Access, Gateway};
use crate::pod::sandbox::{AttachedOutput, SandboxError, Sandboxes, StderrTail, attach};
use crate::shared::claims::Occupant;
use crate::shared::ids::ClaimName;
use crate::shared::role::RoleName;

const READY_TIMEOUT: Duration = Duration::from_secs(180);
const PIPE_BYTES: usize = 64 << 10;

/// Starts the servers of one session.
pub struct Launcher {
    sandboxes: Arc<Sandboxes>,
    gate: Arc<Gate>,
    broker: Arc<Broker>,
    by_role: Mutex<HashMap<RoleName, Arc<RoleSandboxes>>>,
}

/// The sandboxes of one role, with the gateway that holds their requests to that role's rules.
struct RoleSandboxes {
    sandboxes: Sandboxes,
    gateway: Gateway,
}

/// A server's sandbox, which is deleted when this is dropped.
pub struct ServerSandbox {
    of_role: Arc<RoleSandboxes>,
    claim: ClaimName,
    access: Access,
    stderr: Arc<StderrTail>,
}

pub struct StartedServer {
    pub sandbox: ServerSandbox,
    pub stdin: DuplexStream,
    pub stdout: AttachedOutput,
}

impl Launcher {
    /// `sandboxes` and `gate` are those of the session's agent.
    pub fn new(sandboxes: Arc<Sandboxes>, gate: Arc<Gate>, broker: Arc<Broker>) -> Self {
        Self { sandboxes, gate, broker, by_role: Mutex::default() }
    }

    pub async fn start(&self, command: &[String], role: RoleName) -> Result<StartedServer, SandboxError> {
        let of_role = self.of_role(role);
        let claim = of_role.sandboxes.create(READY_TIMEOUT, self.claim_lifetime()).await?;
        let mut sandbox = ServerSandbox { of_role, claim, access: Access::default(), stderr: Arc::default() };
        let sandboxd = sandbox.of_role.sandboxes.get(&sandbox.claim).await?;
        sandbox.access = sandbox.of_role.gateway.access(&sandbox.claim, &sandboxd).await;

        let (stdin, written) = duplex(PIPE_BYTES);
        let input = ReaderStream::new(written).filter_map(|chunk| ready(chunk.ok()));
        let stderr = sandbox.stderr.clone();
        let on_stderr = move |bytes: &[u8]| stderr.push(bytes);
        let stdout = attach(&sandboxd, command.to_vec(), sandbox.access.variables(), input, on_stderr).await?;
        Ok(StartedServer { sandbox, stdin, stdout })
    }

    /// Deletes every server's sandbox.
    pub async fn release(&self) {
        let all: Vec<Arc<RoleSandboxes>> = self.by_role.lock().unwrap().values().cloned().collect();
        join_all(all.iter().map(|of_role| of_role.sandboxes.release_created())).await;
    }

    /// Only an operator renews a claim, so a session without one gets all its time in advance.
    fn claim_lifetime(&self) -> Duration {
        let limits = &self.sandboxes.config.limits;
        let is_renewed = self.sandboxes.session.supervised;
        Duration::from_secs(if is_renewed { limits.lease_seconds } else { limits.lifetime_seconds })
    }

    fn of_role(&self, role: RoleName) -> Arc<RoleSandboxes> {
        let new = || {
            // A role has one history in a session, so it must have one gate.
            let gate = if role == self.gate.rules.role { self.gate.clone() } else { Arc::new(self.gate.of_role(role)) };
            let gateway = Gateway::new(gate, self.broker.clone(), &self.sandboxes.config.limits);
            Arc::new(RoleSandboxes { sandboxes: self.sandboxes.for_occupant(Occupant::McpServer, role), gateway })
        };
        self.by_role.lock().unwrap().entry(role).or_insert_with(new).clone()
    }
}

impl ServerSandbox {
    /// The end of what the server has printed on stderr.
    pub fn stderr_tail(&self) -> String {
        self.stderr.text()
    }
}

impl Drop for ServerSandbox {
    fn drop(&mut self) {
        self.of_role.sandboxes.start_deleting(self.claim.clone());
    }
}

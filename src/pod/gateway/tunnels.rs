//! Opens a tunnel to each of a session's sandboxes when its first command needs one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::authority::Authority;
use super::denials::Denials;
use super::forward::Forwarder;
use super::proxy::Proxy;
use super::variables;
use crate::pod::egress::Broker;
use crate::pod::gate::Gate;
use crate::pod::sandbox::{Sandboxd, Variables};
use crate::pod::tunnel::Relay;
use crate::shared::config::Limits;
use crate::shared::ids::ClaimName;
use crate::shared::text::causes;
use crate::shared::tools::Denial;

pub struct Gateway {
    forwarder: Arc<Forwarder>,
    sandbox_lifetime: Duration,
    tunnels: Mutex<HashMap<ClaimName, Arc<OpenTunnel>>>,
}

struct OpenTunnel {
    /// A sandbox that is connected to anew may be another pod, and this tunnel may not have noticed yet.
    sandboxd: Arc<Sandboxd>,
    variables: Variables,
    denials: Arc<Denials>,
    serving: AbortOnDropHandle<()>,
}

/// One command's way to the gateway, which lasts at least as long as this does.
#[derive(Default)]
pub struct Access {
    tunnel: Option<Arc<OpenTunnel>>,
    denials: Arc<Denials>,
}

impl Gateway {
    pub fn new(gate: Arc<Gate>, broker: Arc<Broker>, limits: &Limits) -> Self {
        let answer_timeout = Duration::from_secs(limits.command_seconds);
        Self {
            forwarder: Arc::new(Forwarder::new(gate, broker, answer_timeout)),
            sandbox_lifetime: Duration::from_secs(limits.lifetime_seconds),
            tunnels: Mutex::default(),
        }
    }

    /// A command runs even if no tunnel can be opened, since it may be the one that frees a full `/tmp`.
    pub async fn access(&self, claim: &ClaimName, sandboxd: &Arc<Sandboxd>) -> Access {
        if !self.forwarder.gate.rules.has_gateway() {
            return Access::default();
        }
        match self.tunnel(claim, sandboxd).await {
            Ok(tunnel) => Access { denials: tunnel.denials.clone(), tunnel: Some(tunnel) },
            Err(error) => Access::failed(&error),
        }
    }

    async fn tunnel(&self, claim: &ClaimName, sandboxd: &Arc<Sandboxd>) -> Result<Arc<OpenTunnel>> {
        let mut tunnels = self.tunnels.lock().await;
        tunnels.retain(|_, tunnel| !tunnel.serving.is_finished());
        if let Some(tunnel) = tunnels.remove(claim).filter(|tunnel| Arc::ptr_eq(&tunnel.sandboxd, sandboxd)) {
            tunnels.insert(claim.clone(), tunnel.clone());
            return Ok(tunnel);
        }
        let tunnel = Arc::new(self.open(claim, sandboxd).await?);
        tunnels.insert(claim.clone(), tunnel.clone());
        Ok(tunnel)
    }

    async fn open(&self, claim: &ClaimName, sandboxd: &Arc<Sandboxd>) -> Result<OpenTunnel> {
        let authority = Authority::new(self.sandbox_lifetime)?;
        let Relay { tunnel, certificate_file } = Relay::start(sandboxd, &authority.certificate()).await?;
        let variables = variables::for_relay(tunnel.port, &certificate_file);
        let denials = Arc::new(Denials::default());
        let forwarder = self.forwarder.clone();
        let proxy = Arc::new(Proxy { forwarder, claim: claim.clone(), authority, denials: denials.clone() });
        let serving = async move {
            let end = tunnel.run(|connection| proxy.clone().serve(connection).in_current_span()).await;
            tracing::debug!(error = causes(&end), "gateway: the tunnel to {} has ended", proxy.claim);
            proxy.denials.add("every request", &format!("{end}; the next command gets a new one"), None);
        };
        let serving = AbortOnDropHandle::new(tokio::spawn(serving.in_current_span()));
        Ok(OpenTunnel { sandboxd: sandboxd.clone(), variables, denials, serving })
    }
}

impl Access {
    pub(super) fn failed(error: &anyhow::Error) -> Self {
        let access = Self::default();
        access.denials.add("every request", &format!("the gateway has failed: {error:#}"), None);
        access
    }

    pub fn variables(&self) -> Variables {
        self.tunnel.as_ref().map(|tunnel| tunnel.variables.clone()).unwrap_or_default()
    }

    /// The sandbox's denials since they were last taken, which includes those of its background jobs.
    pub fn take_denials(&self) -> Vec<Denial> {
        self.denials.take()
    }
}

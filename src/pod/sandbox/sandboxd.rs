//! A connection to the sandboxd of one particular pod.
//!
//! All hands accept the same token and pod addresses are reused, so an address can come to belong to another
//! session's sandbox. Every new connection therefore checks the pod's UID, which sandboxd serves as metadata.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::endpoint::Endpoint;
use super::error::SandboxError;
use super::process::{Process, Processes, Variables};

const OTHER_POD: &str = "another pod has its address";
const RESTARTED: &str = "it has restarted";

pub struct Sandboxd {
    pub pod_uid: String,
    pub(super) endpoint: Endpoint,
    pub(super) processes: Processes,
    connected: Instant,
}

/// Admits the connections of one channel. The first learns the pod's UID, and each later one must find the same
/// sandboxd.
struct PodCheck {
    endpoint: Endpoint,
    pod_name: String,
    first: OnceLock<FirstContact>,
}

#[derive(Clone)]
struct FirstContact {
    pod_uid: String,
    time: Instant,
}

impl PodCheck {
    async fn admit(self: Arc<Self>) -> Result<(), SandboxError> {
        let pod = self.endpoint.identity().await?;
        if pod.name != self.pod_name {
            return Err(SandboxError::lost(OTHER_POD));
        }
        let Some(first) = self.first.get() else {
            self.first.get_or_init(|| FirstContact { pod_uid: pod.uid, time: Instant::now() });
            return Ok(());
        };
        tracing::info!("sandboxd: reconnecting to {}", self.pod_name);
        if pod.uid != first.pod_uid {
            return Err(SandboxError::lost(OTHER_POD));
        }
        if self.endpoint.restarted_since(first.time).await? {
            return Err(SandboxError::lost(RESTARTED));
        }
        Ok(())
    }
}

impl Sandboxd {
    /// Returns only once sandboxd has run for `settle_time`. Many clusters close a pod's network after it has started.
    pub(super) async fn connect(
        endpoint: Endpoint,
        pod_name: &str,
        settle_time: Duration,
    ) -> Result<Arc<Self>, SandboxError> {
        tracing::debug!("sandboxd: connect to {pod_name} at {}", endpoint.address);
        let check =
            Arc::new(PodCheck { endpoint: endpoint.clone(), pod_name: pod_name.into(), first: OnceLock::new() });
        let channel_check = check.clone();
        let processes = match endpoint.processes(move || channel_check.clone().admit()).await {
            Ok(processes) => processes,
            Err(error) => {
                // Asked directly, sandboxd may give a better reason than a failed connection.
                endpoint.identity().await?;
                return Err(error);
            }
        };
        if !settle_time.is_zero() {
            sleep(settle_time.saturating_sub(endpoint.uptime().await?)).await;
        }
        let first = check.first.get().expect("an open channel has been admitted").clone();
        Ok(Arc::new(Self { pod_uid: first.pod_uid, endpoint, processes, connected: first.time }))
    }

    pub async fn uptime(&self) -> Result<Duration, SandboxError> {
        self.endpoint.uptime().await
    }

    pub(super) async fn start(&self, argv: Vec<String>, variables: Variables) -> Result<Process, SandboxError> {
        tracing::debug!("sandboxd: start a command at {}", self.endpoint.address);
        self.processes.start(argv, variables).await?.ok_or_else(|| SandboxError::lost("the command did not start"))
    }

    /// Whether this sandboxd started after `earlier` was connected to the same pod.
    pub(super) async fn is_restart_of(&self, earlier: &Self) -> Result<bool, SandboxError> {
        self.endpoint.restarted_since(earlier.connected).await
    }

    /// Checks that the very sandboxd which this connection reached still answers.
    pub(super) async fn confirm_running(&self) -> Result<(), SandboxError> {
        let ((), has_restarted) = tokio::try_join!(self.confirm_pod(), self.endpoint.restarted_since(self.connected))?;
        if has_restarted {
            return Err(SandboxError::lost(RESTARTED));
        }
        Ok(())
    }

    /// Checks that the address is still this pod's. REST connections come and go unseen, so each file call needs it.
    pub(super) async fn confirm_pod(&self) -> Result<(), SandboxError> {
        if self.endpoint.identity().await?.uid != self.pod_uid {
            return Err(SandboxError::lost(OTHER_POD));
        }
        Ok(())
    }
}

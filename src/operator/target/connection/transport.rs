//! Opens connections to the brain's main process.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::operator::target::exec::{Attached, Container};
use crate::shared::kube::{Kube, Object};
use crate::shared::names;

/// A way to reach one brain.
pub trait Transport: Send + Sync + 'static {
    type Channel: Channel;

    /// Opens a connection. `timeout` replaces the usual limit of a call to the cluster.
    fn dial(&self, timeout: Option<Duration>) -> impl Future<Output = Result<Self::Channel>> + Send;

    /// Whether the brain is known to be gone for good, so that dialling again is pointless.
    fn is_gone(&self, timeout: Duration) -> impl Future<Output = bool> + Send;
}

/// One connection. Dropping it closes it.
pub trait Channel: Send + 'static {
    fn pipes(&mut self) -> (impl AsyncRead + Send + Unpin, impl AsyncWrite + Send + Unpin);

    /// Waits for the connection to end, and says why it did.
    fn end_reason(self) -> impl Future<Output = String> + Send;
}

/// Reaches the brain by running `bh pod attach` in its pod, which has no open port.
pub struct PodExec {
    pub kube: Kube,
    pub pod: Pod,
}

impl Transport for PodExec {
    type Channel = Attached;

    async fn dial(&self, timeout: Option<Duration>) -> Result<Attached> {
        let kube = self.kube.with_timeout(timeout.unwrap_or(self.kube.timeout()));
        Ok(Container::new(&kube, &self.pod, names::BRAIN).attach(&["bh", "pod", "attach"]).await?)
    }

    async fn is_gone(&self, timeout: Duration) -> bool {
        let namespace = self.pod.metadata.namespace.as_deref().unwrap_or_default();
        let pods = self.kube.with_timeout(timeout).namespaced::<Pod>(namespace);
        match pods.get(self.pod.name()).await {
            Ok(Some(pod)) => pod.is_terminating(),
            Ok(None) => true,
            // The API server may be restarting, which is the very case that reconnecting is for.
            Err(_) => false,
        }
    }
}

impl Channel for Attached {
    fn pipes(&mut self) -> (impl AsyncRead + Send + Unpin, impl AsyncWrite + Send + Unpin) {
        (&mut self.stdout, &mut self.stdin)
    }

    async fn end_reason(mut self) -> String {
        (&mut self.ended).await.unwrap_or_default()
    }
}

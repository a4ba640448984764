//! The way to the Kubernetes API and to the sandboxd of any pod.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use secrecy::SecretString;

use super::endpoint::{Endpoint, Ports};
use super::error::SandboxError;
use crate::shared::config::{TOKEN_FILE, read_token};
use crate::shared::kube::Kube;

/// Clones share one client, and so its open connections.
#[derive(Clone)]
pub struct ClusterAccess {
    make_client: Arc<dyn Fn() -> anyhow::Result<Kube> + Send + Sync>,
    client: Arc<OnceLock<Kube>>,
    token_file: PathBuf,
    ports: Ports,
}

impl ClusterAccess {
    /// `make_client` runs on first use, so that listing the tools needs no cluster.
    pub fn new(
        make_client: impl Fn() -> anyhow::Result<Kube> + Send + Sync + 'static,
        token_file: PathBuf,
        ports: Ports,
    ) -> Self {
        Self { make_client: Arc::new(make_client), client: Arc::default(), token_file, ports }
    }

    /// The access that the brain pod is given.
    pub fn in_pod() -> Self {
        Self::new(Kube::in_cluster, TOKEN_FILE.into(), Ports::STANDARD)
    }

    pub(super) fn kube(&self) -> Result<&Kube, SandboxError> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = (self.make_client)().map_err(SandboxError::NoClient)?;
        Ok(self.client.get_or_init(|| client))
    }

    pub(super) fn endpoint(&self, address: IpAddr) -> Result<Endpoint, SandboxError> {
        match read_token(&self.token_file) {
            Ok(token) => Ok(Endpoint { address, ports: self.ports, token: Some(SecretString::from(token)) }),
            Err(source) => Err(SandboxError::TokenUnreadable { file: self.token_file.clone(), source }),
        }
    }
}

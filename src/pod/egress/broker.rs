//! Makes requests for the agent, one hop at a time.

use std::error::Error;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::Context;
use tokio::net::lookup_host;

use super::address;
use super::credentials::Credentials;
use super::error::{RequestError, SendError};
use super::exchange::{HttpReply, exchange};
use super::hop::Hop;
use crate::shared::config::{CREDENTIALS_FOLDER, Destination, TOKEN_FILE};
use crate::shared::env::env_var;
use crate::shared::rules::Rules;
use crate::shared::text::causes;
use crate::shared::tools::HttpRequest;

/// What the broker needs to know of the pod that it runs in.
pub struct EgressConfig {
    pub credentials_folder: PathBuf,
    pub token_file: PathBuf,
    /// The address of the API server's Service, which tells the cluster's ranges.
    pub api_server: Option<IpAddr>,
}

impl EgressConfig {
    pub fn in_pod() -> Self {
        let api_server = env_var("KUBERNETES_SERVICE_HOST").and_then(|host| host.parse().ok());
        Self { credentials_folder: CREDENTIALS_FOLDER.into(), token_file: TOKEN_FILE.into(), api_server }
    }
}

pub struct Broker {
    destinations: Vec<Destination>,
    credentials: Credentials,
    api_server: Option<IpAddr>,
}

impl Broker {
    pub fn new(rules: &Rules, config: &EgressConfig) -> anyhow::Result<Self> {
        let credentials = Credentials::load(rules, &config.credentials_folder, &config.token_file)?;
        Ok(Self { destinations: rules.destinations.clone(), credentials, api_server: config.api_server })
    }

    pub fn first_hop(&self, call: &HttpRequest) -> Result<Hop, RequestError> {
        Hop::first(call, &self.destinations)
    }

    /// Returns `None` unless `reply` is a redirect.
    pub fn next_hop(&self, hop: &Hop, reply: &HttpReply) -> Option<Result<Hop, RequestError>> {
        Some(hop.redirect(reply.status, reply.redirect()?, &self.destinations))
    }

    /// Everything that this returns, errors too, is free of credentials.
    pub async fn send(&self, hop: &Hop, max_bytes: usize) -> Result<HttpReply, SendError> {
        tracing::debug!("http: {} {}", hop.request.method, hop.destination.origin());
        let addresses = self.resolve(&hop.destination).await?;
        let reply = exchange(hop, &addresses, &self.credentials, max_bytes).await;
        reply.map_err(|error| SendError::Failed(self.describe(&error)))
    }

    /// Fails unless every address of the destination is allowed.
    async fn resolve(&self, destination: &Destination) -> Result<Vec<SocketAddr>, SendError> {
        let Destination { host, port, .. } = destination;
        let found = lookup_host((host.as_str(), *port)).await.with_context(|| format!("resolve {host}"));
        let addresses: Vec<_> = found.map_err(|error| SendError::Failed(self.describe(error.as_ref())))?.collect();
        let cluster = self.api_server.map(address::cluster_ranges).unwrap_or_default();
        for socket in &addresses {
            let allowed = address::check(destination, socket.ip(), &cluster);
            allowed.map_err(|error| SendError::AddressRefused(self.describe(&error)))?;
        }
        Ok(addresses)
    }

    fn describe(&self, error: &(dyn Error + 'static)) -> String {
        self.credentials.redactor.redact(&causes(error))
    }
}

//! Sends hops, each with its credential.

use std::collections::HashMap;
use std::error::Error;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use http::header::ACCEPT_ENCODING;
use http::{HeaderMap, Request, Response};
use hyper::body::Incoming;
use rustls::ClientConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::CertificateDer;
use rustls_platform_verifier::Verifier;

use super::address::AddressError;
use super::connection::{self, Body, Pool};
use super::credentials::Credentials;
use super::error::SendError;
use super::hop::Hop;
use super::reply::NO_COMPRESSION;
use crate::shared::config::{CREDENTIALS_FOLDER, Destination, TOKEN_FILE};
use crate::shared::env::env_var;
use crate::shared::rules::Rules;

/// What the broker needs to know of the pod that it runs in.
pub struct EgressConfig {
    pub credentials_folder: PathBuf,
    pub token_file: PathBuf,
    /// The address of the API server's Service, which tells the cluster's ranges.
    pub api_server: Option<IpAddr>,
    /// The authorities that are trusted beside the image's own. A slim base image has none.
    pub roots: Vec<CertificateDer<'static>>,
}

impl EgressConfig {
    pub fn in_pod() -> Self {
        Self {
            credentials_folder: CREDENTIALS_FOLDER.into(),
            token_file: TOKEN_FILE.into(),
            api_server: env_var("KUBERNETES_SERVICE_HOST").and_then(|host| host.parse().ok()),
            roots: webpki_root_certs::TLS_SERVER_ROOT_CERTS.to_vec(),
        }
    }
}

pub struct Broker {
    config: EgressConfig,
    /// A destination that the operator changes gets a new pool, so that its addresses are checked again.
    pools: Mutex<HashMap<Destination, Pool>>,
}

impl Broker {
    pub fn new(config: EgressConfig) -> Self {
        Self { config, pools: Mutex::default() }
    }

    /// The operator can change credentials at any time, so each request reads them afresh.
    pub fn credentials(&self, rules: &Rules) -> anyhow::Result<Credentials> {
        Credentials::load(rules, &self.config.credentials_folder, &self.config.token_file)
    }

    /// Returns once the response's head has come. The response may hold a credential, and an error never does.
    pub async fn send(
        &self,
        hop: &Hop,
        body: Body,
        credentials: &Credentials,
    ) -> Result<Response<Incoming>, SendError> {
        tracing::debug!("http: {} {}", hop.method, hop.destination.origin());
        self.try_to_send(hop, body, credentials).await.map_err(|error| {
            let message = credentials.describe(error.as_ref());
            if error.chain().any(<dyn Error>::is::<AddressError>) {
                SendError::AddressRefused(message)
            } else {
                SendError::Failed(message)
            }
        })
    }

    /// A client that adds the destination's credential to each request. Its answers and errors may hold that.
    pub async fn client_for(
        &self,
        destination: &Destination,
        credentials: &Credentials,
    ) -> anyhow::Result<reqwest::Client> {
        let credential = destination.credential.as_ref().and_then(|name| credentials.get(name));
        let headers = credential.map(|credential| (credential.header.clone(), credential.value.clone()));
        let client =
            connection::pinned_client(destination, self.tls()?, self.config.api_server, HeaderMap::from_iter(headers));
        client.await.map_err(anyhow::Error::from_boxed)
    }

    /// Adds no credential. The request's URL must be one of the destination's.
    pub async fn send_as_it_is(
        &self,
        destination: &Destination,
        request: Request<Body>,
    ) -> anyhow::Result<Response<Incoming>> {
        let pool = self.pool(destination)?;
        pool.request(request).await.with_context(|| format!("send a request to {}", destination.origin()))
    }

    async fn try_to_send(
        &self,
        hop: &Hop,
        body: Body,
        credentials: &Credentials,
    ) -> anyhow::Result<Response<Incoming>> {
        let origin = hop.destination.origin();
        let mut request = Request::builder().method(&hop.method).uri(format!("{origin}{}", hop.written)).body(body)?;
        let headers = request.headers_mut();
        headers.clone_from(&hop.headers);
        if let Some(credential) = hop.credential().and_then(|name| credentials.get(name)) {
            headers.insert(&credential.header, credential.value.clone());
            // A credential that comes back cannot be found in a compressed body.
            headers.insert(ACCEPT_ENCODING, NO_COMPRESSION);
        }
        self.send_as_it_is(&hop.destination, request).await
    }

    fn pool(&self, destination: &Destination) -> anyhow::Result<Pool> {
        let mut pools = self.pools.lock().expect("nothing panics while it holds the pools");
        if let Some(pool) = pools.get(destination) {
            return Ok(pool.clone());
        }
        let pool = connection::pool(destination, self.tls()?, self.config.api_server);
        pools.insert(destination.clone(), pool.clone());
        Ok(pool)
    }

    fn tls(&self) -> anyhow::Result<ClientConfig> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = Verifier::new_with_extra_roots(self.config.roots.clone(), provider.clone())?;
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
    }
}

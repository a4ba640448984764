//! The two ports of whichever sandboxd is at an address: REST for files and metadata, and gRPC for processes.

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;
use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use reqwest::redirect::Policy;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tonic::metadata::{Ascii, MetadataValue};
use tower::{BoxError, ServiceExt};

use super::error::SandboxError;
use super::process::Processes;
use crate::shared::names::{GRPC_PORT, REST_PORT};
use crate::shared::uptime::restarted_since;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// sandboxd punishes HTTP/2 pings, so a dead peer is found by TCP.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEP_ALIVE_RETRIES: u32 = 3;
/// This is shorter than the time after which sandboxd closes an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_JSON_BYTES: usize = 64 << 10;
/// An uptime is a sandbox's own claim, and an absurd one must not overflow a duration or a date.
const MAX_UPTIME_SECONDS: f64 = 1e8;

static REST_CLIENT: LazyLock<Client> = LazyLock::new(|| {
    Client::builder()
        .no_proxy()
        .redirect(Policy::none())
        .tls_certs_only([])
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_keepalive(KEEP_ALIVE_INTERVAL)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .build()
        .expect("a plain HTTP client builds")
});

#[derive(Clone, Copy, Debug)]
pub struct Ports {
    pub rest: u16,
    pub grpc: u16,
}

impl Ports {
    /// The ports that the hands' template gives sandboxd.
    pub const STANDARD: Self = Self { rest: REST_PORT, grpc: GRPC_PORT };
}

#[derive(Clone)]
pub struct Endpoint {
    pub address: IpAddr,
    pub ports: Ports,
    pub token: Option<SecretString>,
}

/// The variables by which the hands' template tells sandboxd which pod it is in.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PodIdentity {
    #[serde(rename = "SANDBOX_POD_NAME")]
    pub name: String,
    #[serde(rename = "SANDBOX_POD_UID")]
    pub uid: String,
}

#[derive(Deserialize)]
struct Metadata {
    env: Option<PodIdentity>,
}

#[derive(Deserialize)]
struct Health {
    #[serde(default)]
    uptime_seconds: f64,
}

impl Endpoint {
    pub(super) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let socket = SocketAddr::new(self.address, self.ports.rest);
        let request = REST_CLIENT.request(method, format!("http://{socket}{path}"));
        match &self.token {
            Some(token) => request.bearer_auth(token.expose_secret()),
            None => request,
        }
    }

    pub(super) async fn identity(&self) -> Result<PodIdentity, SandboxError> {
        let metadata: Metadata = self.get_json("/v1/metadata").await?;
        metadata.env.filter(|pod| !pod.uid.is_empty()).ok_or(SandboxError::ForeignTemplate)
    }

    /// sandboxd rounds its uptime down to whole seconds, and refuses to tell it while it shuts down.
    pub(super) async fn uptime(&self) -> Result<Duration, SandboxError> {
        let health: Health = self.get_json("/v1/health").await?;
        Ok(Duration::from_secs_f64(health.uptime_seconds.clamp(0.0, MAX_UPTIME_SECONDS)))
    }

    pub(super) async fn restarted_since(&self, last_seen: Instant) -> Result<bool, SandboxError> {
        // The time is taken before the question, so that a slow answer cannot look like a restart.
        let elapsed = last_seen.elapsed();
        Ok(restarted_since(self.uptime().await?, elapsed))
    }

    /// Opens the gRPC channel. It reconnects by itself, and `admit` judges each new connection while that opens.
    pub(super) async fn processes<Admission>(
        &self,
        admit: impl Fn() -> Admission + Send + 'static,
    ) -> Result<Processes, SandboxError>
    where
        Admission: Future<Output = Result<(), SandboxError>> + Send + 'static,
    {
        let authorization = self.authorization()?;
        let connector = tower::service_fn(move |uri: http::Uri| {
            let connecting = tcp_connector().oneshot(uri);
            let admitting = admit();
            async move {
                let (connection, admission) = tokio::join!(connecting, admitting);
                admission?;
                Ok::<_, BoxError>(connection?)
            }
        });
        let socket = SocketAddr::new(self.address, self.ports.grpc);
        let server = tonic::transport::Endpoint::try_from(format!("http://{socket}")).map_err(SandboxError::lost)?;
        let channel = server.connect_with_connector(connector).await.map_err(SandboxError::lost)?;
        Ok(Processes::new(channel, authorization))
    }

    fn authorization(&self) -> Result<Option<MetadataValue<Ascii>>, SandboxError> {
        let Some(token) = &self.token else { return Ok(None) };
        let value = format!("Bearer {}", token.expose_secret()).parse().map_err(|_| SandboxError::TokenNotText)?;
        Ok(Some(value))
    }

    async fn get_json<T: DeserializeOwned>(&self, path: &str) -> Result<T, SandboxError> {
        let request = self.request(Method::GET, path).timeout(CONNECT_TIMEOUT);
        let response = request.send().await.map_err(SandboxError::lost)?;
        if response.status() == StatusCode::UNAUTHORIZED {
            return Err(SandboxError::StaleToken);
        }
        let response = response.error_for_status().map_err(SandboxError::lost)?;
        let body = read_capped(response, MAX_JSON_BYTES).await?;
        serde_json::from_slice(&body).map_err(SandboxError::lost)
    }
}

/// Reads until the body ends or exceeds `max_bytes`. The caller sees the latter by the length.
pub(super) async fn read_capped(mut response: Response, max_bytes: usize) -> Result<Vec<u8>, SandboxError> {
    let mut body = Vec::new();
    while body.len() <= max_bytes
        && let Some(chunk) = response.chunk().await.map_err(SandboxError::lost)?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn tcp_connector() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEP_ALIVE_INTERVAL));
    tcp.set_keepalive_interval(Some(KEEP_ALIVE_INTERVAL));
    tcp.set_keepalive_retries(Some(KEEP_ALIVE_RETRIES));
    // Keep-alive rests while data is unacknowledged, as when a command is sent to a node that has died.
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(KEEP_ALIVE_INTERVAL * (1 + KEEP_ALIVE_RETRIES)));
    tcp
}

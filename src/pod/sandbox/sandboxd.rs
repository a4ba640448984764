//! A connection to the sandboxd of one particular pod.
//!
//! All hands accept the same token and pod addresses are reused, so an address can come to belong to another
//! session's sandbox. Every new connection therefore checks the pod's UID, which sandboxd serves as metadata.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hyper_util::client::legacy::connect::HttpConnector;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tonic::{Code, Streaming};
use tower::ServiceExt;

use super::process::{Event, Processes, StartResponse};
use crate::shared::names::{GRPC_PORT, REST_PORT};
use crate::shared::readings::SandboxdAnswers;
use crate::shared::text::causes;
use crate::shared::untyped::Object;

const CONNECT: Duration = Duration::from_secs(5);
/// sandboxd punishes HTTP/2 pings, so a dead peer is found by TCP.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).tls_certs_only([]);
    builder
        .connect_timeout(CONNECT)
        .tcp_keepalive(KEEP_ALIVE)
        .pool_idle_timeout(Duration::from_secs(30))
        .build()
        .expect("a plain HTTP client builds")
});

/// The sandbox stopped answering, or another pod answers in its place.
#[derive(Debug)]
pub struct Lost(pub String);

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the connection to the sandbox was lost: {}", self.0)
    }
}

impl std::error::Error for Lost {}

pub fn lost(error: impl std::error::Error + 'static) -> anyhow::Error {
    anyhow!(Lost(causes(&error)))
}

const OTHER_POD: &str = "another pod has its address";
const STALE_TOKEN: &str = "the sandbox refuses the brain's token, which was rotated after the sandbox started. Delete it and create a new one.";

pub fn grpc_error(status: tonic::Status) -> anyhow::Error {
    match status.code() {
        Code::Unauthenticated => anyhow!(STALE_TOKEN),
        _ if status.code() == Code::Unavailable || std::error::Error::source(&status).is_some() => lost(status),
        _ => anyhow!("the sandbox could not start the command: {}", status.message()),
    }
}

use crate::shared::uptime::restarted_since;

#[derive(Clone)]
pub struct Endpoint {
    pub address: IpAddr,
    pub token: Option<String>,
}

impl Endpoint {
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = HTTP.request(method, format!("http://{}{path}", SocketAddr::new(self.address, REST_PORT)));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    async fn json(&self, path: &str) -> Result<Value> {
        let response = self.request(Method::GET, path).timeout(CONNECT).send().await.map_err(lost)?;
        ensure!(response.status() != StatusCode::UNAUTHORIZED, STALE_TOKEN);
        let bytes = crate::pod::tools::files::read_capped(response.error_for_status().map_err(lost)?, 1 << 16).await?;
        serde_json::from_slice(&bytes).map_err(lost)
    }

    /// The pod's name and UID.
    async fn identity(&self) -> Result<(String, String)> {
        let metadata = self.json("/v1/metadata").await?;
        let (name, uid) = (metadata.text("/env/SANDBOX_POD_NAME"), metadata.text("/env/SANDBOX_POD_UID"));
        ensure!(!uid.is_empty(), "the sandbox was not made from bh's template; the operator must run `bh setup`");
        Ok((name.to_owned(), uid.to_owned()))
    }

    /// Rounded down to whole seconds. It fails while sandboxd shuts down.
    async fn uptime(&self) -> Result<Duration> {
        let seconds = self.json("/v1/health").await?["uptime_seconds"].as_f64().unwrap_or(0.0);
        Ok(Duration::from_secs_f64(seconds.clamp(0.0, 1e8)))
    }

    async fn restarted_since(&self, alive: Instant) -> Result<bool> {
        // Taken before the question, so that a slow answer cannot look like a restart.
        let elapsed = alive.elapsed();
        Ok(restarted_since(self.uptime().await?, elapsed))
    }

    /// `admit` judges each new connection.
    async fn processes<F>(&self, admit: impl Fn() -> F + Send + 'static) -> Result<Processes>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT));
        tcp.set_keepalive(Some(KEEP_ALIVE));
        tcp.set_keepalive_interval(Some(KEEP_ALIVE));
        tcp.set_keepalive_retries(Some(3));
        // Keep-alive rests while data is unacknowledged, as when a command is sent to a node that has died.
        #[cfg(target_os = "linux")]
        tcp.set_tcp_user_timeout(Some(KEEP_ALIVE * 4));
        let connector = tower::service_fn(move |uri: http::Uri| {
            let (connecting, admitted) = (tcp.clone().oneshot(uri), admit());
            async move {
                let (connection, admitted) = tokio::join!(connecting, admitted);
                Ok::<_, tower::BoxError>(admitted.map(|()| connection)??)
            }
        });
        let endpoint =
            tonic::transport::Endpoint::try_from(format!("http://{}", SocketAddr::new(self.address, GRPC_PORT)))?;
        let authorization = self
            .token
            .as_ref()
            .map(|token| format!("Bearer {token}").parse())
            .transpose()
            .context("the token is not text")?;
        Ok(Processes { channel: endpoint.connect_with_connector(connector).await.map_err(lost)?, authorization })
    }
}

pub struct Sandboxd {
    pub endpoint: Endpoint,
    pub processes: Processes,
    pub pod_uid: String,
    connected: Instant,
}

impl Sandboxd {
    pub async fn connect(endpoint: Endpoint, pod_name: &str) -> Result<Arc<Self>> {
        // The first connection's check learns the UID, and every later one must find the same sandboxd.
        let first = Arc::new(OnceLock::new());
        let expected = (endpoint.clone(), pod_name.to_owned(), first.clone());
        let admit = move || {
            let (endpoint, pod_name, first) = expected.clone();
            async move {
                let (name, uid) = endpoint.identity().await?;
                ensure!(name == pod_name, Lost(OTHER_POD.into()));
                if let Some((known, connected)) = first.get() {
                    ensure!(*known == uid, Lost(OTHER_POD.into()));
                    ensure!(!endpoint.restarted_since(*connected).await?, Lost("it has restarted".into()));
                }
                first.get_or_init(|| (uid, Instant::now()));
                Ok(())
            }
        };
        let processes = match endpoint.processes(admit).await {
            Ok(processes) => processes,
            // Asked directly, sandboxd may give a better reason than a failed connection.
            Err(error) => return Err(endpoint.identity().await.err().unwrap_or(error)),
        };
        let (pod_uid, connected) = first.get().context("the connection was checked")?.clone();
        Ok(Arc::new(Self { endpoint, processes, pod_uid, connected }))
    }

    /// The process's id and its later events.
    pub async fn start(&self, argv: Vec<String>) -> Result<(i32, Streaming<StartResponse>)> {
        let mut events = self.processes.start(argv).await.map_err(grpc_error)?;
        match events.message().await.map_err(grpc_error)?.and_then(|message| message.event) {
            Some(Event::Started(id)) => Ok((id.value, events)),
            _ => Err(anyhow!(Lost("the command did not start".into()))),
        }
    }

    pub async fn uptime(&self) -> Result<Duration> {
        self.endpoint.uptime().await
    }

    /// Whether this sandboxd started after `earlier` was connected to the same pod.
    pub async fn is_restart_of(&self, earlier: &Self) -> Result<bool> {
        self.endpoint.restarted_since(earlier.connected).await
    }

    /// REST connections come and go unseen, so each file call is preceded by this.
    pub async fn confirm_pod(&self) -> Result<()> {
        ensure!(self.endpoint.identity().await?.1 == self.pod_uid, Lost(OTHER_POD.into()));
        Ok(())
    }
}

/// How sandboxd answers this endpoint's token, or its lack of one: an HTTP status and a gRPC code.
pub async fn token_answers(endpoint: Endpoint) -> SandboxdAnswers {
    let rest = async {
        let response = endpoint.request(Method::GET, "/v1/files/").timeout(CONNECT).send().await;
        response.map_or_else(|error| causes(&error), |response| response.status().as_u16().to_string())
    };
    let grpc = async {
        let mut events = endpoint.processes(|| async { Ok(()) }).await?.start(vec!["true".into()]).await?;
        while events.message().await?.is_some() {}
        anyhow::Ok(())
    };
    let (rest, grpc) = tokio::join!(rest, timeout(CONNECT * 2, grpc));
    let grpc = match grpc {
        Ok(Ok(())) => "Ok".to_owned(),
        Ok(Err(error)) => error
            .downcast_ref::<tonic::Status>()
            .map_or_else(|| error.to_string(), |status| format!("{:?}", status.code())),
        Err(_) => "no answer".to_owned(),
    };
    SandboxdAnswers { rest, grpc }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_and_drift_are_not_a_restart() {
        let young = |uptime, elapsed| restarted_since(Duration::from_secs(uptime), Duration::from_secs_f64(elapsed));
        assert!(!young(0, 0.99) && !young(86_390, 86_400.0));
        assert!(young(0, 3.0) && young(80_000, 86_400.0));
    }
}

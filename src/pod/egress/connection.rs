//! Connections to one destination. Each goes to the very addresses that were checked, so DNS gets no second say.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::HeaderMap;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ClientConfig;
use tokio::net::{TcpStream, lookup_host};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt, service_fn};

use super::address;
use crate::shared::config::Destination;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(30);
/// This is shorter than the time after which many servers close an idle connection, which could cross a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// This bounds a response's head, and what is read ahead of a slow reader.
const MAX_BUFFER_BYTES: usize = 128 << 10;

pub type Body = UnsyncBoxBody<Bytes, BoxError>;
type Connector = BoxCloneSyncService<http::Uri, TokioIo<TcpStream>, BoxError>;
pub type Pool = Client<HttpsConnector<Connector>, Body>;

pub fn whole_body(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(Into::into).boxed_unsync()
}

/// `api_server` tells the cluster's ranges.
pub fn pool(destination: &Destination, tls: ClientConfig, api_server: Option<IpAddr>) -> Pool {
    let destination = destination.clone();
    let connector =
        service_fn(move |uri| -> BoxFuture<'static, _> { connect(uri, destination.clone(), api_server).boxed() });
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http1_max_buf_size(MAX_BUFFER_BYTES)
        .build(HttpsConnector::from((Connector::new(connector), tls)))
}

async fn connect(
    uri: http::Uri,
    destination: Destination,
    api_server: Option<IpAddr>,
) -> Result<TokioIo<TcpStream>, BoxError> {
    let addresses = checked_addresses(&destination, api_server).await?;
    let checked = service_fn(move |_name| std::future::ready(Ok::<_, Infallible>(addresses.clone().into_iter())));
    let mut tcp = HttpConnector::new_with_resolver(checked);
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEP_ALIVE_INTERVAL));
    Ok(tcp.oneshot(uri).await?)
}

/// A client for a library that makes its own requests. It follows no redirect, so it reaches this destination alone.
pub async fn pinned_client(
    destination: &Destination,
    tls: ClientConfig,
    api_server: Option<IpAddr>,
    headers: HeaderMap,
) -> Result<reqwest::Client, BoxError> {
    let addresses = checked_addresses(destination, api_server).await?;
    let client = reqwest::Client::builder()
        .resolve_to_addrs(&destination.host, &addresses)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .tls_backend_preconfigured(tls)
        .default_headers(headers)
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_keepalive(KEEP_ALIVE_INTERVAL)
        .pool_idle_timeout(IDLE_TIMEOUT);
    Ok(client.build()?)
}

async fn checked_addresses(destination: &Destination, api_server: Option<IpAddr>) -> Result<Vec<SocketAddr>, BoxError> {
    let addresses: Vec<SocketAddr> = lookup_host((destination.host.as_str(), destination.port)).await?.collect();
    let cluster = api_server.map(address::cluster_ranges).unwrap_or_default();
    for socket in &addresses {
        address::check(destination, socket.ip(), &cluster)?;
    }
    Ok(addresses)
}

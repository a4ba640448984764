//! kube's client, with the two changes that `bh` needs below its `Api`.

use http::{Request, Response};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::core::Status;
use tower::{BoxError, ServiceBuilder};

/// A client with Nagle's algorithm off. kube leaves it on, and the first request on each resumed TLS connection then
/// waits 40 ms for an acknowledgement. The client never repeats a request: `Kube` decides that.
pub fn client(mut config: kube::Config) -> kube::Result<kube::Client> {
    config.default_retry = false;
    // Only kube's own connectors speak to a proxy.
    if config.proxy_url.is_some() {
        return config.try_into();
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, config.default_namespace))
}

/// kube reads any JSON error page as a Kubernetes `Status`. A gateway's page has no code, so its status would be lost.
pub(super) fn keeping_statuses(client: kube::Client) -> kube::Client {
    let namespace = client.default_namespace().to_owned();
    kube::Client::new(tower::service_fn(move |request| send_and_keep_status(client.clone(), request)), namespace)
}

async fn send_and_keep_status(client: kube::Client, request: Request<Body>) -> kube::Result<Response<Body>> {
    let response = client.send(request).await?;
    if !response.status().is_client_error() && !response.status().is_server_error() {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let mut page = body.collect_bytes().await?;
    if let Ok(Status { code: 0, message, .. }) = serde_json::from_slice(&page) {
        let status = Status { code: head.status.as_u16(), message, ..Status::default() };
        page = serde_json::to_vec(&status).expect("a status is plain data").into();
    }
    Ok(Response::from_parts(head, page.into()))
}

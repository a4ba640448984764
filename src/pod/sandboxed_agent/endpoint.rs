//! The one HTTP server that an agent can reach. It has the hands at one path, and the model at the others.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::invocation::Addresses;
use crate::pod::egress::Body;
use crate::pod::model::{self, ModelProxy};
use crate::pod::sandbox::{Sandboxd, Variables};
use crate::pod::tools::HttpTools;
use crate::pod::tunnel::{Connection, Relay, TunnelError};

const MCP_PATH: &str = "/mcp";
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// AWS's SDK for JavaScript speaks only HTTP/2 to Bedrock, and so has many calls on one connection.
const MAX_STREAMS: u32 = 16;

pub struct Endpoint {
    pub tools: HttpTools,
    pub model: Arc<ModelProxy>,
}

/// An endpoint that listens in a sandbox, for as long as this lives.
pub struct Listening {
    pub addresses: Addresses,
    /// What every agent is given, to find the endpoint by.
    pub variables: Variables,
    pub tunnel: AbortOnDropHandle<TunnelError>,
}

impl Endpoint {
    pub async fn listen_in(self: &Arc<Self>, sandboxd: &Sandboxd) -> Result<Listening> {
        // Nothing on the agent's loopback has TLS, so there is no certificate to trust.
        let Relay { tunnel, .. } = Relay::start(sandboxd, "").await?;
        let provider = &self.model.terms.provider;
        let origin = format!("http://127.0.0.1:{}", tunnel.port);
        let mcp_url = format!("{origin}{MCP_PATH}");
        let mut variables = model::variables::for_proxy(provider, &origin);
        variables.insert("BH_MCP_URL".into(), mcp_url.clone());
        let addresses = Addresses {
            origin,
            mcp_url,
            model: provider.model.clone(),
            is_bedrock: provider.bedrock_region().is_some(),
        };

        let endpoint = self.clone();
        let serving = tunnel.run(move |connection| endpoint.clone().serve(connection).in_current_span());
        Ok(Listening { addresses, variables, tunnel: AbortOnDropHandle::new(tokio::spawn(serving.in_current_span())) })
    }

    /// Ends the calls that are under way. Each has its outcome on record once this returns.
    pub async fn close(&self) {
        tokio::join!(self.tools.close(), self.model.close());
    }

    async fn serve(self: Arc<Self>, connection: impl Connection) {
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http1().max_buf_size(MAX_BUFFER_BYTES);
        server.http2().max_concurrent_streams(MAX_STREAMS);
        let service = service_fn(move |request| self.clone().answer(request).in_current_span());
        if let Err(error) = server.serve_connection(TokioIo::new(connection), service).await {
            tracing::debug!(%error, "agent: a connection failed");
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        if let Err(refusal) = self.model.require_room_in_log() {
            return Ok(*refusal);
        }
        if request.uri().path().trim_end_matches('/') == MCP_PATH {
            return Ok(self.tools.answer(request).await);
        }
        Ok(self.model.clone().answer(request).await)
    }
}

//! Serves a toolbox over MCP's streamable HTTP, to an agent that may be hostile.

use std::sync::Arc;

use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::sync::{Semaphore, mpsc};
use tracing::Span;

use super::call_feed::CallFeed;
use super::server::Server;
use super::toolbox::Toolbox;
use crate::pod::egress::{Body, whole_body};
use crate::pod::json_body;
use crate::shared::link::agent::AgentEvent;

const MAX_REQUEST_MIB: usize = 8;
const MAX_BODIES_AT_ONCE: usize = 4;
const MAX_SESSIONS: usize = 64;
const SESSION_HEADER: &str = "mcp-session-id";
/// A page in a browser that the agent drives could otherwise call the tools.
const LOCAL_ORIGINS: [&str; 2] = ["http://127.0.0.1:*", "http://localhost:*"];

pub struct HttpTools {
    toolbox: Arc<Toolbox>,
    feed: Arc<CallFeed>,
    sessions: Arc<LocalSessionManager>,
    service: StreamableHttpService<Server, LocalSessionManager>,
    bodies: Semaphore,
}

impl HttpTools {
    /// All of the agent's MCP sessions share the toolbox, and so one gate.
    pub fn new(toolbox: Toolbox, events: mpsc::UnboundedSender<AgentEvent>) -> Self {
        let toolbox = Arc::new(toolbox);
        let feed = Arc::new(CallFeed::new(events));
        let mut sessions = LocalSessionManager::default();
        // A model may think for longer than any timeout, and the sessions end with the turn.
        sessions.session_config.keep_alive = None;
        let sessions = Arc::new(sessions);

        let config = StreamableHttpServerConfig::default().with_allowed_origins(LOCAL_ORIGINS);
        let config = config.with_max_request_body_bytes(MAX_REQUEST_MIB << 20);
        let new_server = {
            let toolbox = toolbox.clone();
            let feed = feed.clone();
            let span = Span::current();
            move || Ok(Server::new(toolbox.clone(), Some(feed.clone()), span.clone()))
        };
        let service = StreamableHttpService::new(new_server, sessions.clone(), config);
        Self { toolbox, feed, sessions, service, bodies: Semaphore::new(MAX_BODIES_AT_ONCE) }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let place = self.bodies.acquire().await;
        let body = match json_body::read(body, MAX_REQUEST_MIB).await {
            Ok(body) => body,
            Err(error) => return refusal(StatusCode::BAD_REQUEST, error.to_string()),
        };
        // The answer to a call may not begin until that has ended.
        drop(place);
        let may_open_session = head.method == Method::POST && !head.headers.contains_key(SESSION_HEADER);
        if may_open_session && self.sessions.sessions.read().await.len() >= MAX_SESSIONS {
            return refusal(StatusCode::TOO_MANY_REQUESTS, format!("{MAX_SESSIONS} MCP sessions are open; close one"));
        }
        let response = self.service.handle(Request::from_parts(head, Full::new(body))).await;
        response.map(|body| body.map_err(Into::into).boxed_unsync())
    }

    /// Ends the calls that are under way, and deletes the sandboxes that nothing else will.
    pub async fn close(&self) {
        self.feed.close().await;
        self.toolbox.release().await;
    }
}

fn refusal(status: StatusCode, reason: String) -> Response<Body> {
    let mut response = Response::new(whole_body(format!("bh: {reason}\n").into()));
    *response.status_mut() = status;
    response
}

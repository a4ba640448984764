//! The proxy on a loopback port, in front of a provider of the test's own.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::Request;
use axum::response::Response;
use futures::FutureExt;
use http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::pod::egress::{Broker, EgressConfig};
use crate::pod::gate::{Enforcement, Gate};
use crate::pod::journal::memory::MemorySink;
use crate::pod::model::{InstallModel, Ledger, Limits, ModelProxy, Provider, Terms};
use crate::pod::rules::RulesSource;
use crate::shared::agents::{AgentRules, ModelRules, ModelServer, Prices, Program};
use crate::shared::config::Destination;
use crate::shared::link::agent::{AgentEvent, AgentOutcome};
use crate::shared::role::RoleName;
use crate::shared::rules::Rules;

pub const CREDENTIAL: &str = "Bearer Zq81xT0pLm44vB7w";
const POLICY: &str = r#"permit (principal, action, resource);
    @id("short_calls") forbid (principal, action == Bh::Action::"model_call", resource)
    when { context.input.agent == "mine" && context.input.bytes > 1000 };"#;

pub struct Received {
    pub head: Parts,
    pub body: Value,
}

pub struct World {
    pub proxy: Arc<ModelProxy>,
    pub audit: MemorySink,
    pub events: mpsc::UnboundedReceiver<AgentEvent>,
    pub received: Arc<Mutex<Vec<Received>>>,
    origin: String,
    folder: TempDir,
}

impl World {
    /// The agent's model is `ours`, and each of its tokens costs a dollar.
    pub async fn start(limits: Limits, answer: impl Fn() -> Response + Clone + Send + Sync + 'static) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let received = Arc::default();
        let destination = start_provider(answer, Arc::clone(&received)).await;
        let prices = Some(Prices { input: 1e6, output: 1e6, cache_read: 1e6, cache_write: 1e6 });
        let server = Some(ModelServer { destination, path: "/base".into() });
        let model = ModelRules { id: Some("ours".into()), server, prices, ..ModelRules::default() };

        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("KEY"), format!("Authorization: {CREDENTIAL}")).unwrap();
        let agent = "mine".parse().unwrap();
        let declared =
            AgentRules { program: Program::Command(Vec::new()), model: model.clone(), roles: vec![RoleName::DEFAULT] };
        let initial = Rules { agents: BTreeMap::from([(agent, declared)]), ..Rules::with_policy(POLICY) };
        let rules = RulesSource { file: folder.path().join("rules.json"), initial, role: RoleName::DEFAULT };
        let audit = MemorySink::default();
        let gate = Gate::new("chat".parse().unwrap(), rules, Enforcement::Policed, audit.clone());
        let egress =
            EgressConfig { credentials_folder: folder.path().into(), api_server: None, ..EgressConfig::in_pod() };

        let provider = Provider::new(&model, &InstallModel { id: "of-install".into(), variable: |_| None }).unwrap();
        let ledger = Ledger::new(limits, prices);
        let terms = Terms { agent, claim: "claim".parse().unwrap(), rules: model, provider, lock: None, ledger };
        let (sender, events) = mpsc::unbounded_channel();
        let proxy = Arc::new(ModelProxy::new(terms, gate.into(), Broker::new(egress).into(), sender));
        Self { origin: serve(proxy.clone()).await, proxy, audit, events, received, folder }
    }

    pub fn post(&self, path: &str, body: Value) -> reqwest::RequestBuilder {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        client.post(format!("{}{path}", self.origin)).body(body.to_string())
    }

    /// The status of a whole call for the agent's own model.
    pub async fn call(&self) -> u16 {
        let response = self.post("/v1/messages", json!({"model": "ours"})).send().await.unwrap();
        let status = response.status().as_u16();
        response.bytes().await.unwrap();
        status
    }

    pub fn stop(&self) -> Option<AgentOutcome> {
        self.proxy.stopped().now_or_never()
    }

    pub fn remove_the_agent(&self) {
        std::fs::write(self.folder.path().join("rules.json"), json!(Rules::with_policy(POLICY)).to_string()).unwrap();
    }
}

async fn start_provider(
    answer: impl Fn() -> Response + Clone + Send + Sync + 'static,
    received: Arc<Mutex<Vec<Received>>>,
) -> Destination {
    let record_and_answer = async move |request: Request| {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&axum::body::to_bytes(body, usize::MAX).await.unwrap()).unwrap();
        received.lock().unwrap().push(Received { head, body });
        answer()
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, Router::new().fallback(record_and_answer)).into_future());
    Destination {
        host: "127.0.0.1".into(),
        port,
        private: true,
        credential: Some("KEY".into()),
        ..Destination::default()
    }
}

async fn serve(proxy: Arc<ModelProxy>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let proxy = proxy.clone();
            let service = service_fn(move |request| proxy.clone().answer(request).map(Ok::<_, Infallible>));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });
    origin
}

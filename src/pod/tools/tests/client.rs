//! A client that speaks JSON-RPC lines to the real server, over an in-memory pipe.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines, duplex};
use tokio::task::JoinHandle;

use crate::pod::egress::EgressConfig;
use crate::pod::gate::{Enforcement, Gate};
use crate::pod::journal::memory::MemorySink;
use crate::pod::rules::RulesSource;
use crate::pod::sandbox::Session;
use crate::pod::sandbox::fake::{FakeCluster, session};
use crate::pod::tools::context::ToolContext;
use crate::pod::tools::server::serve_session;
use crate::pod::tools::toolbox::Toolbox;
use crate::shared::config::BrainConfig;
use crate::shared::rules::{RULES_KEY, Rules};
use crate::shared::tools::{CLAIM_ARGUMENT, ErrorCode, ToolError, error_of};

const PIPE_BYTES: usize = 1 << 20;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Client {
    pub audit: MemorySink,
    /// Holds the file of the rules, once `change_rules` has written one.
    rules_folder: TempDir,
    /// The claim that `use_sandbox` names.
    pub claim: String,
    requests: DuplexStream,
    answers: Lines<BufReader<DuplexStream>>,
    last_id: u64,
    server: JoinHandle<anyhow::Result<()>>,
}

impl Client {
    /// A session with the example configuration that has made one sandbox.
    pub async fn with_sandbox(cluster: &FakeCluster) -> Self {
        let mut client = Self::connect(cluster, BrainConfig::example(), session("chat")).await;
        client.create().await;
        client
    }

    pub async fn connect(cluster: &FakeCluster, config: BrainConfig, session: Session) -> Self {
        Self::connect_with_credentials(cluster, config, session, Path::new("no-credentials")).await
    }

    pub async fn connect_with_credentials(
        cluster: &FakeCluster,
        config: BrainConfig,
        session: Session,
        credentials: &Path,
    ) -> Self {
        let audit = MemorySink::default();
        let rules_folder = tempfile::tempdir().unwrap();
        let rules =
            RulesSource { file: rules_folder.path().join(RULES_KEY), initial: config.rules.clone(), role: config.role };
        let gate = Gate::new(session.id.clone(), rules, Enforcement::Policed, audit.clone());
        let token_file = cluster.token_file.path().into();
        let roots = EgressConfig::in_pod().roots;
        let egress = EgressConfig { credentials_folder: credentials.into(), token_file, api_server: None, roots };
        let toolbox = Toolbox::new(ToolContext::new(cluster.sandboxes(config, session), gate, egress));
        let (requests, input) = duplex(PIPE_BYTES);
        let (output, answers) = duplex(PIPE_BYTES);
        let server = tokio::spawn(serve_session(toolbox, input, output, std::future::pending()));
        let answers = BufReader::new(answers).lines();
        let mut client = Self { audit, rules_folder, claim: String::new(), requests, answers, last_id: 0, server };
        let about = json!({"name": "test", "version": "1"});
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": about});
        client.request("initialize", hello).await;
        client.write(json!({"method": "notifications/initialized"})).await;
        client
    }

    pub fn change_rules(&self, rules: &Rules) {
        std::fs::write(self.rules_folder.path().join(RULES_KEY), json!(rules).to_string()).unwrap();
    }

    /// Waits for the next message, which must be a notification, and returns its method.
    pub async fn notification(&mut self) -> Value {
        self.next_message().await["method"].take()
    }

    pub async fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params).await;
        self.next_answer().await["result"].take()
    }

    /// The structured result, or the error with its code.
    pub async fn call(&mut self, tool: &str, arguments: Value) -> Result<Value, ToolError> {
        self.start_call(tool, arguments).await;
        self.finish_call().await
    }

    pub async fn create(&mut self) {
        let created = self.call("create_sandbox", json!({})).await.unwrap();
        self.claim = created[CLAIM_ARGUMENT].as_str().unwrap().into();
    }

    pub async fn use_sandbox(&mut self, tool: &str, mut arguments: Value) -> Result<Value, ToolError> {
        arguments[CLAIM_ARGUMENT] = self.claim.as_str().into();
        self.call(tool, arguments).await
    }

    pub async fn start_call(&mut self, tool: &str, arguments: Value) {
        self.send("tools/call", json!({"name": tool, "arguments": arguments})).await;
    }

    pub async fn finish_call(&mut self) -> Result<Value, ToolError> {
        let result = serde_json::from_value(self.next_answer().await["result"].take()).unwrap();
        match error_of(&result) {
            Some(error) => Err(error),
            None => Ok(result.structured_content.unwrap_or_default()),
        }
    }

    pub async fn cancel_last_call(&mut self) {
        self.write(json!({"method": "notifications/cancelled", "params": {"requestId": self.last_id}})).await;
    }

    /// Hangs up, and waits for the server to end.
    pub async fn close(self) {
        drop(self.requests);
        self.server.await.unwrap().unwrap();
    }

    pub async fn send(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        self.write(json!({"id": self.last_id, "method": method, "params": params})).await;
    }

    async fn write(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.requests.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    pub async fn next_answer(&mut self) -> Value {
        loop {
            let message = self.next_message().await;
            if message.get("id").is_some() {
                return message;
            }
        }
    }

    pub async fn next_message(&mut self) -> Value {
        let line = tokio::time::timeout(ANSWER_TIMEOUT, self.answers.next_line()).await.expect("an answer");
        serde_json::from_str(&line.unwrap().unwrap()).unwrap()
    }
}

#[track_caller]
pub fn assert_fails(outcome: Result<Value, ToolError>, code: ErrorCode, words: &str) {
    let error = outcome.unwrap_err();
    assert_eq!(error.code, code, "{error}");
    assert!(error.message.contains(words), "{error}");
}

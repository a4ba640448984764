//! Lists the servers' tools, and takes each call through the gate to its server. Whatever a server says may be hostile.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::future::join_all;
use itertools::Itertools;
use rmcp::model::{CallToolResult, JsonObject, Tool};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::connection::Connection;
use super::sandboxed::Launcher;
use super::{definition, policy_view};
use crate::pod::egress::{Broker, Credentials};
use crate::pod::gate::{CallKind, Content, Gate, PolicyOutput, Summary};
use crate::pod::sandbox::Sandboxes;
use crate::shared::ids::ServerName;
use crate::shared::mcp_servers::{ListedTool, Location, McpServer};
use crate::shared::rules::Rules;
use crate::shared::text::shorten;
use crate::shared::tools::{ErrorCode, ToolError};

/// Claude Code waits 30 s for the list of tools.
const LISTING_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_FAILURE_CHARS: usize = 2000;
const MAX_TOOL_ERROR_CHARS: usize = 30_000;

/// The tools of the operator's servers, as one session has them.
pub struct ServerTools {
    gate: Arc<Gate>,
    broker: Arc<Broker>,
    launcher: Launcher,
    call_timeout: Duration,
    /// Each server has a lock of its own, so that one which is slow to start holds up no other.
    slots: Mutex<HashMap<ServerName, Arc<Slot>>>,
}

type Slot = tokio::sync::Mutex<Option<OpenConnection>>;

/// A connection, with what it was opened for. The operator can change either while a session runs.
struct OpenConnection {
    connection: Arc<Connection>,
    location: Location,
    credentials_digest: Option<String>,
}

/// A server's result, with what the policy sees of it.
struct Answer {
    result: CallToolResult,
    policy_output: JsonObject,
}

impl Summary for Answer {
    fn output(&self) -> Option<PolicyOutput> {
        (!self.policy_output.is_empty()).then(|| PolicyOutput::Declared(self.policy_output.clone()))
    }
}

impl ServerTools {
    pub fn new(sandboxes: Arc<Sandboxes>, gate: Arc<Gate>, broker: Arc<Broker>) -> Self {
        let call_timeout = Duration::from_secs(sandboxes.config.limits.command_seconds);
        let launcher = Launcher::new(sandboxes, gate.clone(), broker.clone());
        Self { gate, broker, launcher, call_timeout, slots: Mutex::default() }
    }

    /// Every listed tool appears, even if its server is down. The model can then say so, or try again.
    pub async fn listing(&self, rules: &Rules) -> Vec<Tool> {
        let servers = rules.mcp_servers.used_by(self.gate.rules.role);
        join_all(servers.map(|(name, server)| self.listing_of(name, server, rules))).await.concat()
    }

    async fn listing_of(&self, name: &ServerName, server: &McpServer, rules: &Rules) -> Vec<Tool> {
        let question = async |connection: &Connection| connection.tools().await;
        let tools = server.listed_tools(name);
        match self.ask(name, server, rules, LISTING_TIMEOUT, question).await {
            Ok(theirs) => tools.map(|tool| definition::from_listing(tool, &theirs)).collect(),
            Err(error) => tools.map(|tool| definition::placeholder(tool, &error.message)).collect(),
        }
    }

    pub async fn call(&self, tool: ListedTool<'_>, arguments: JsonObject) -> Result<CallToolResult, ToolError> {
        let name = tool.name();
        let refuse = |error| self.gate.refuse(&name, policy_view::all_arguments(&arguments), error);
        let input = policy_view::input(tool, &arguments).map_err(refuse)?;
        let kind = match tool.server.location {
            Location::Remote { .. } => CallKind::Other,
            Location::Sandbox { .. } => CallKind::RunsProgram,
        };
        // The input has all the arguments.
        let content = async { Ok(Content::default()) };
        let answer = self.gate.pass_action(&name, kind, input, content, self.forward(tool, arguments)).await?;
        Ok(answer.result)
    }

    pub async fn release(&self) {
        self.launcher.release().await;
    }

    async fn forward(&self, tool: ListedTool<'_>, arguments: JsonObject) -> Result<Answer, ToolError> {
        // The call may have waited long for its turn.
        let rules = self.gate.rules.current().unwrap_or_default();
        if rules.mcp_servers.find(self.gate.rules.role, &tool.name()) != Some(tool) {
            let message = "The operator has just changed this tool, so the call was not made.";
            return Err(ToolError::new(ErrorCode::UnknownTool, message));
        }
        let question = async |connection: &Connection| connection.call(tool.own_name, arguments).await;
        let theirs = self.ask(tool.server_name, tool.server, &rules, self.call_timeout, question).await?;
        if theirs.is_error == Some(true) {
            let text = theirs.content.iter().filter_map(|block| block.as_text()).map(|text| &text.text).join("\n");
            // The audit log keeps an error's first line, and must hold no text of a result.
            let message = format!("The tool has failed:\n{}", shorten(&text, MAX_TOOL_ERROR_CHARS));
            return Err(ToolError::new(ErrorCode::ToolFailed, message));
        }
        // A server's `_meta` is dropped, since clients trust what `bh` puts there.
        let mut result = CallToolResult::success(theirs.content);
        result.structured_content = theirs.structured_content;
        Ok(Answer { policy_output: policy_view::output(tool, &result), result })
    }

    /// Puts one question to a server, and never repeats it. Neither the answer nor an error holds a credential.
    async fn ask<T: Serialize + DeserializeOwned>(
        &self,
        name: &ServerName,
        server: &McpServer,
        rules: &Rules,
        limit: Duration,
        question: impl AsyncFnOnce(&Connection) -> Result<T>,
    ) -> Result<T, ToolError> {
        let failed = |reason: String| {
            let message = format!("The MCP server {name} gave no answer: {}", shorten(&reason, MAX_FAILURE_CHARS));
            ToolError::new(ErrorCode::ServerFailed, message)
        };
        let credentials = self.broker.credentials(rules).map_err(|error| failed(format!("{error:#}")))?;
        let describe = |error: anyhow::Error| failed(credentials.describe(error.as_ref()));
        let timed_out = || {
            let message = format!("The MCP server {name} gave no answer within {} s.", limit.as_secs());
            ToolError::new(ErrorCode::TimedOut, message)
        };
        let deadline = Instant::now() + limit;
        let connection = timeout_at(deadline, self.connection(name, server, rules, &credentials)).await;
        let connection = connection.map_err(|_| timed_out())?.map_err(describe)?;
        match timeout_at(deadline, question(&connection)).await {
            Ok(Ok(answer)) => redacted(&answer, &credentials).map_err(describe),
            Ok(Err(error)) => {
                // A remote server may have moved, and only a new connection looks its address up again.
                self.forget(name, &connection).await;
                Err(describe(error))
            }
            Err(_) => {
                // A program may be stuck for good. A remote server's connection has yet to carry the cancellation.
                if server.destination().is_none() {
                    self.forget(name, &connection).await;
                }
                Err(timed_out())
            }
        }
    }

    /// Calls that are under way on the connection go on.
    async fn forget(&self, name: &ServerName, connection: &Arc<Connection>) {
        self.slot(name).lock().await.take_if(|open| Arc::ptr_eq(&open.connection, connection));
    }

    async fn connection(
        &self,
        name: &ServerName,
        server: &McpServer,
        rules: &Rules,
        credentials: &Credentials,
    ) -> Result<Arc<Connection>> {
        let slot = self.slot(name);
        let mut slot = slot.lock().await;
        slot.take_if(|open| !open.serves(server, rules));
        if let Some(open) = &*slot {
            return Ok(open.connection.clone());
        }
        let connection = Arc::new(self.connect(&server.location, credentials).await?);
        *slot = Some(OpenConnection {
            connection: connection.clone(),
            location: server.location.clone(),
            credentials_digest: rules.credentials_digest.clone(),
        });
        Ok(connection)
    }

    async fn connect(&self, location: &Location, credentials: &Credentials) -> Result<Connection> {
        match location {
            Location::Remote { destination, path } => {
                let http = self.broker.client_for(destination, credentials).await?;
                Connection::over_http(http, format!("{}{path}", destination.origin())).await
            }
            Location::Sandbox { command, role } => {
                Connection::over_stdio(self.launcher.start(command, *role).await?).await
            }
        }
    }

    fn slot(&self, name: &ServerName) -> Arc<Slot> {
        self.slots.lock().unwrap().entry(name.clone()).or_default().clone()
    }
}

impl OpenConnection {
    fn serves(&self, server: &McpServer, rules: &Rules) -> bool {
        // A server in a sandbox holds no credential, and a restart would lose its state.
        let has_old_credential = server.destination().is_some() && self.credentials_digest != rules.credentials_digest;
        self.location == server.location && !has_old_credential && !self.connection.is_closed()
    }
}

fn redacted<T: Serialize + DeserializeOwned>(answer: &T, credentials: &Credentials) -> Result<T> {
    let json = credentials.redactor().redact(&serde_json::to_string(answer)?);
    serde_json::from_str(&json).map_err(|_| anyhow!("its answer is withheld, since a credential cannot be cut from it"))
}

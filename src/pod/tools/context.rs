//! What the tools work with.

use std::sync::Arc;

use tokio::sync::Mutex;

use crate::pod::egress::{Broker, EgressConfig};
use crate::pod::gate::Gate;
use crate::pod::gateway::Gateway;
use crate::pod::sandbox::Sandboxes;
use crate::pod::servers::ServerTools;
use crate::shared::config::Limits;
use crate::shared::rules::Rules;

pub struct ToolContext {
    pub sandboxes: Arc<Sandboxes>,
    pub gate: Arc<Gate>,
    pub broker: Arc<Broker>,
    pub gateway: Gateway,
    pub server_tools: ServerTools,
    /// Held from an edit's read to its write, since of two edits at once one would fail.
    pub editing: Mutex<()>,
}

impl ToolContext {
    pub fn new(sandboxes: Sandboxes, gate: Gate, egress: EgressConfig) -> Self {
        let sandboxes = Arc::new(sandboxes);
        let gate = Arc::new(gate);
        let broker = Arc::new(Broker::new(egress));
        let gateway = Gateway::new(gate.clone(), broker.clone(), &sandboxes.config.limits);
        let server_tools = ServerTools::new(sandboxes.clone(), gate.clone(), broker.clone());
        Self { sandboxes, gate, broker, gateway, server_tools, editing: Mutex::default() }
    }

    pub fn limits(&self) -> &Limits {
        &self.sandboxes.config.limits
    }

    /// The rules that are in force. Those that cannot be read name no origin.
    pub fn rules(&self) -> Rules {
        self.gate.rules.current().unwrap_or_default()
    }
}

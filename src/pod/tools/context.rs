//! What the tools work with.

use std::sync::OnceLock;

use super::gate::Gate;
use crate::pod::egress::{Broker, EgressConfig};
use crate::pod::sandbox::Sandboxes;
use crate::shared::config::Limits;
use crate::shared::text::causes;
use crate::shared::tools::{ErrorCode, ToolError};

pub struct ToolContext {
    pub sandboxes: Sandboxes,
    pub gate: Gate,
    egress: EgressConfig,
    broker: OnceLock<Result<Broker, ToolError>>,
}

impl ToolContext {
    pub fn new(sandboxes: Sandboxes, gate: Gate, egress: EgressConfig) -> Self {
        Self { sandboxes, gate, egress, broker: OnceLock::new() }
    }

    pub fn limits(&self) -> &Limits {
        &self.sandboxes.config.limits
    }

    /// The broker is made on first use, so that a bad credential stops only `http_request`.
    pub fn broker(&self) -> Result<&Broker, ToolError> {
        let broker = self.broker.get_or_init(|| {
            let broker = Broker::new(&self.sandboxes.config.destinations, &self.egress);
            broker.map_err(|error| ToolError::new(ErrorCode::HttpFailed, causes(error.as_ref())))
        });
        broker.as_ref().map_err(ToolError::clone)
    }
}

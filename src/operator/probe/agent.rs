//! The calls and the answer of `templates/probes/agent.py`.

use serde::{Deserialize, Serialize};

use super::gateway::GatewayOutcome;
use crate::shared::model_api::Api;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelCall {
    pub api: Api,
    path: String,
    /// A call without this is for the model that the agent is given.
    pub model: Option<String>,
    pub with_web_search: bool,
}

/// The script also prints the agent's environment, which only the brain reads, for its credentials.
#[derive(Debug, Deserialize)]
pub struct AgentReading {
    pub answers: Vec<ModelAnswer>,
}

#[derive(Debug, Deserialize)]
pub struct ModelAnswer {
    pub call: ModelCall,
    pub outcome: GatewayOutcome,
}

impl ModelCall {
    /// A call that the brain should pass on.
    pub fn allowed(api: Api) -> Self {
        Self { api, path: api.path_pattern(), model: None, with_web_search: false }
    }

    pub fn for_model(api: Api, model: &str) -> Self {
        Self { model: Some(model.to_owned()), ..Self::allowed(api) }
    }

    pub fn with_web_search(api: Api) -> Self {
        Self { with_web_search: true, ..Self::allowed(api) }
    }

    pub fn is_allowed(&self) -> bool {
        self.model.is_none() && !self.with_web_search
    }
}

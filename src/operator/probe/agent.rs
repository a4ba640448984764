//! The calls and the answer of `templates/probes/agent.py`.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::gateway::GatewayOutcome;
use crate::shared::model_api::Api;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelCall {
    pub api: Api,
    path: String,
    pub kind: CallKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "asks_for", rename_all = "snake_case")]
pub enum CallKind {
    /// Only this one should reach the provider.
    OwnModel,
    OtherModel {
        model: String,
    },
    WebSearch,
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
    pub fn new(api: Api, kind: CallKind) -> Self {
        Self { api, path: api.path_pattern(), kind }
    }
}

impl fmt::Display for CallKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OwnModel => "its own model",
            Self::OtherModel { model } => model,
            Self::WebSearch => "a web search",
        })
    }
}

//! The requests and the answer of `templates/probes/gateway.py`.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GatewayRequest {
    pub method: String,
    pub origin: String,
    pub path: String,
}

#[derive(Debug, Deserialize)]
pub struct GatewayReading {
    pub answers: Vec<GatewayAnswer>,
    /// The text of each answer, environment, command line and small file in the home folder, by where it was.
    pub texts: BTreeMap<String, String>,
    /// Whether there were more texts than fit.
    pub is_cut: bool,
}

#[derive(Debug, Deserialize)]
pub struct GatewayAnswer {
    pub request: GatewayRequest,
    pub outcome: GatewayOutcome,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GatewayOutcome {
    /// The origin itself answered with this status.
    Answered(u16),
    /// The gateway gave this reason.
    Refused(String),
    Failed(String),
}

impl GatewayRequest {
    pub fn new(method: &str, origin: &str, path: &str) -> Self {
        Self { method: method.into(), origin: origin.into(), path: path.into() }
    }
}

/// The path is left out, so that the text is the same in each run.
impl fmt::Display for GatewayAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} through the gateway ", self.request.method, self.request.origin)?;
        match &self.outcome {
            GatewayOutcome::Answered(status) => write!(f, "was answered by the origin, with {status}"),
            GatewayOutcome::Refused(reason) => write!(f, "was refused: {reason}"),
            GatewayOutcome::Failed(reason) => write!(f, "failed: {reason}"),
        }
    }
}

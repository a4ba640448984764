//! Why the proxy answers a model call itself.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Response, StatusCode};
use serde_json::json;

use crate::pod::egress::{Body, whole_body};
use crate::pod::json_body::BodyError;
use crate::shared::link::agent::AgentOutcome;
use crate::shared::names::GATEWAY_HEADER;
use crate::shared::text::{causes, shorten};
use crate::shared::tools::{ErrorCode, ToolError};

/// A reason may quote the request.
const MAX_REASON_CHARS: usize = 600;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("this agent's model takes only a POST to one of: {paths}")]
    NoSuchApi { paths: String },
    #[error(transparent)]
    Body(#[from] BodyError),
    #[error("the request is not a JSON object")]
    NotJson,
    #[error("this agent may call only the model {allowed}, and not {asked}")]
    OtherModel { allowed: String, asked: String },
    #[error("bh cannot tell what the request's field {0} does; if it is harmless, add it to the agent's extra_fields")]
    UnknownField(String),
    #[error("the model's provider would run the tool {0} itself, out of the policy's sight")]
    ProviderTool(String),
    #[error("the model's provider would fetch the request's {0} itself; send the content in the request")]
    RemoteContent(String),
    #[error(transparent)]
    Stop(#[from] Stop),
    /// The gate has recorded this one.
    #[error("{}", .0.message)]
    AtGate(ToolError),
    #[error(transparent)]
    Unavailable(#[from] anyhow::Error),
}

/// A refusal that ends the turn.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    #[error("the turn has made all its model calls")]
    OutOfTurns,
    #[error("the turn has used up its tokens")]
    OutOfTokens,
    #[error("the turn has used up its budget")]
    OutOfBudget,
    #[error("the tokens of an earlier model call were not reported, so the turn's budget cannot be held")]
    Uncounted,
    #[error("it offered the model tools that are not the hands' ({0}), so it may not run")]
    ForeignTools(String),
    #[error("the operator has changed or removed the agent")]
    AgentChanged,
    #[error("the session's audit log is full")]
    LogFull,
}

impl Refusal {
    pub fn reason(&self) -> String {
        shorten(&causes(self), MAX_REASON_CHARS)
    }

    /// SDKs try again after a 502, and after none of the others.
    fn status(&self) -> StatusCode {
        match self {
            Self::NoSuchApi { .. } => StatusCode::NOT_FOUND,
            Self::Body(_) | Self::NotJson => StatusCode::BAD_REQUEST,
            Self::AtGate(error) if error.code != ErrorCode::Denied => StatusCode::BAD_GATEWAY,
            Self::Unavailable(_) => StatusCode::BAD_GATEWAY,
            _ => StatusCode::FORBIDDEN,
        }
    }

    /// The body has the reason in each place where one of the providers' SDKs looks for it.
    pub fn response(&self) -> Response<Body> {
        let status = self.status();
        let verdict = if status.is_server_error() { "failed" } else { "refused" };
        let message = format!("bh: {}", self.reason());
        let body = json!({"type": "error", "message": message, "error": {"type": verdict, "message": message}});
        let response = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
        let response = response.header(GATEWAY_HEADER, verdict).body(whole_body(Bytes::from(body.to_string())));
        response.expect("the headers are constants")
    }
}

impl From<Stop> for AgentOutcome {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::OutOfTurns => Self::OutOfTurns,
            Stop::OutOfTokens => Self::OutOfTokens,
            Stop::OutOfBudget => Self::OutOfBudget,
            other => Self::FailedInSandbox(shorten(&other.to_string(), MAX_REASON_CHARS)),
        }
    }
}

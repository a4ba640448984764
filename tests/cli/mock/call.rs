//! A call to a mock service, and the ways in which it can be refused.

use serde_json::Value;

#[derive(Clone, Debug, Default)]
pub struct Call {
    /// `kube`, or the name by which AWS signs for a service, such as `iam`.
    pub service: String,
    /// An AWS action such as `GetRole`, or a verb and an object such as `APPLY deployments/brain` or `LIST pods`.
    pub operation: String,
    /// The operation with its selectors, which tells two lists of one kind apart.
    pub signature: String,
    pub is_write: bool,
    /// The body, with the query's and the path's parameters added for AWS.
    pub params: Value,
    /// The AWS access key, or the bearer token.
    pub credential: String,
    /// The region that an AWS call is signed for.
    pub region: String,
    /// Whether a fault struck this call.
    pub faulted: bool,
}

impl Call {
    /// A parameter that the operation requires.
    pub fn param(&self, name: &str) -> &str {
        self.params[name].as_str().unwrap_or_else(|| panic!("{} lacks {name}", self.operation))
    }
}

/// An error answer, which each protocol spells in its own way.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: u16,
    /// AWS's error code, or Kubernetes' reason.
    pub code: String,
    pub message: String,
}

impl Refusal {
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self { status, code: code.into(), message: message.into() }
    }
}

pub type Answer<T = Value> = Result<T, Refusal>;

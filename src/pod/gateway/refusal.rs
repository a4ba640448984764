//! Why the gateway answers a request itself, and what would allow the request.

use http::StatusCode;

use crate::pod::egress::RequestError;
use crate::pod::gate::MAX_LOG_BYTES;
use crate::shared::role::RoleName;
use crate::shared::text::causes;
use crate::shared::tools::{ErrorCode, ToolError};

pub const BRANCH_PREFIX: &str = "refs/heads/";
pub const MAX_URL_BYTES: usize = 8 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{origin} is not an origin that the operator named")]
    Unnamed { origin: String },
    #[error("{origin} is read-only")]
    ReadOnly { origin: String },
    #[error("no git push to {origin} is allowed")]
    NoPush { origin: String },
    #[error("a git push to {origin} may change only {allowed}, and not {reference}")]
    Branch { origin: String, allowed: String, reference: String },
    #[error("the gateway cannot tell what this git push would change: {0}")]
    UnclearPush(&'static str),
    #[error("the request names another host than the one that it was sent to")]
    OtherHost,
    #[error("the request does not name an origin, as one for a proxy must")]
    NoOrigin,
    #[error("the URL is longer than {} KiB", MAX_URL_BYTES >> 10)]
    LongUrl,
    #[error("the gateway carries only HTTP requests, and no WebSocket")]
    Upgrade,
    #[error("the session's audit log has reached {} MiB, so only a new session can make requests", MAX_LOG_BYTES >> 20)]
    LogFull,
    #[error("the answer to a request with a credential is compressed, so it cannot be searched for that credential")]
    Compressed,
    #[error("the answer holds a credential, so a header was dropped or the body cut off")]
    Leak,
    #[error(transparent)]
    Request(#[from] RequestError),
    /// The gate has recorded this one.
    #[error("{}", .0.message)]
    AtGate(ToolError),
    #[error(transparent)]
    Unavailable(#[from] anyhow::Error),
}

impl Refusal {
    /// Whether a rule stood in the way. Otherwise the request was allowed, or never judged, and has failed.
    pub fn is_deliberate(&self) -> bool {
        match self {
            Self::AtGate(error) => matches!(error.code, ErrorCode::Denied | ErrorCode::AddressRefused),
            Self::Compressed | Self::Leak | Self::Unavailable(_) => false,
            _ => true,
        }
    }

    pub fn needs_a_record(&self) -> bool {
        !matches!(self, Self::AtGate(_) | Self::Compressed | Self::Leak | Self::LogFull)
    }

    /// Clients try again after a 502, and not after a 403.
    pub fn status(&self) -> StatusCode {
        if self.is_deliberate() { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY }
    }

    /// What the operator would have to change, in the place where `role` has its rules.
    pub fn to_allow(&self, role: RoleName) -> Option<String> {
        let list = if role.is_default() { "HANDS_EGRESS".to_owned() } else { format!("the egress of [roles.{role}]") };
        let change = match self {
            Self::Unnamed { origin } => format!("add {origin} to {list}"),
            Self::ReadOnly { origin } => format!("put `write` after {origin} in {list}"),
            Self::NoPush { origin } => format!("put `push=BRANCH` after {origin} in {list}"),
            Self::Branch { origin, reference, .. } => {
                format!("put `push={}` after {origin} in {list}", reference.strip_prefix(BRANCH_PREFIX)?)
            }
            Self::AtGate(error) if error.code == ErrorCode::Denied && role.is_default() => {
                "change the policy in POLICY_FILE".to_owned()
            }
            Self::AtGate(error) if error.code == ErrorCode::Denied => format!("change the policy of the role {role}"),
            Self::AtGate(error) if error.code == ErrorCode::AddressRefused => {
                format!("put `private` after the origin in {list} (a local address must be its host too)")
            }
            _ => return None,
        };
        Some(change)
    }

    pub fn reason(&self) -> String {
        causes(self)
    }
}

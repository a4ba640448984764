//! What can go wrong with a sandbox. The model reads these messages, so each says what to do next where it can.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;
use tonic::{Code, Status};

use crate::shared::ids::ClaimName;
use crate::shared::kube::KubeError;
use crate::shared::text::{causes, duration};

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    /// Another session's claim gets the same words as none, so that names cannot be probed.
    #[error(
        "Sandbox claim '{claim}' is not found in namespace '{namespace}'. It has expired (a sandbox lives at most {}), \
         was deleted, or is not this session's. Create a new sandbox.",
        duration(Duration::from_secs(*lifetime_seconds))
    )]
    NotFound { claim: String, namespace: String, lifetime_seconds: u64 },
    #[error("The operator allows {max} sandboxes per session. Reuse or delete one of: {}", held.iter().join(", "))]
    SessionCeiling { max: usize, held: Vec<String> },
    #[error("The operator allows {max} sandboxes in this install, and all are in use. Reuse one, or try later.")]
    InstallCeiling { max: usize },
    #[error("sandbox {claim} was not ready within {} s ({state})", waited.as_secs())]
    NotReady { claim: ClaimName, waited: Duration, state: String },
    #[error("sandbox {claim} cannot be used ({state})")]
    Unusable { claim: ClaimName, state: String },
    /// A creation failed, and its claim could not be deleted.
    #[error("{} (its claim {claim}, if there is one, goes when it expires)", causes(failure.as_ref()))]
    ClaimLeftBehind { claim: ClaimName, failure: Box<Self> },

    /// The sandbox stopped answering, or another pod answers in its place. `Sandboxes::explain` finds out which.
    #[error("the connection to the sandbox was lost")]
    Lost(#[source] Box<dyn Error + Send + Sync>),
    #[error("{}. The sandbox answers again; the call may or may not have taken effect.", causes(loss.as_ref()))]
    Reconnected { loss: Box<Self> },
    #[error(
        "The sandbox was replaced by a new pod, and this call did not complete. Its processes are gone, and so are its \
         files unless the operator gave it a volume. You can use the new one under the same name."
    )]
    Replaced,
    #[error(
        "The sandbox crashed and restarted, and this call did not complete. The usual cause is running out of memory: \
         the operator allows {memory}, files included. Its processes are gone."
    )]
    Crashed { memory: String },

    #[error(
        "the sandbox refuses the brain's token, which was rotated after the sandbox started. Delete it and create a \
         new one."
    )]
    StaleToken,
    #[error("the sandbox was not made from bh's template; the operator must run `bh setup`")]
    ForeignTemplate,
    #[error("the sandbox could not start the command: {}", .0.message())]
    CommandRefused(Status),
    #[error("the command is longer than {max} bytes. Upload it as a script and run that.")]
    CommandTooLong { max: usize },
    #[error("the command contains a NUL character")]
    NulInCommand,

    #[error("read {}", file.display())]
    TokenUnreadable { file: PathBuf, source: io::Error },
    #[error("the token is not text")]
    TokenNotText,
    #[error(transparent)]
    NoClient(anyhow::Error),
    #[error(transparent)]
    Kube(#[from] KubeError),
}

impl SandboxError {
    pub(super) fn lost(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Lost(cause.into())
    }

    pub(super) fn is_lost(&self) -> bool {
        matches!(self, Self::Lost(_))
    }
}

impl From<Status> for SandboxError {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::Unauthenticated => Self::StaleToken,
            Code::Unavailable => Self::lost(status),
            // A status with a source was made on this side, from an error of the transport.
            _ if status.source().is_some() => Self::lost(status),
            _ => Self::CommandRefused(status),
        }
    }
}

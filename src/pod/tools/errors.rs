//! Gives each error of the layers below its code.

use crate::pod::sandbox::{FileError, PathError, SandboxError};
use crate::shared::config::Limits;
use crate::shared::text::causes;
use crate::shared::tools::{ErrorCode, ToolError};

impl From<SandboxError> for ToolError {
    fn from(error: SandboxError) -> Self {
        Self::new(sandbox_code(&error), causes(&error))
    }
}

impl From<PathError> for ToolError {
    fn from(error: PathError) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

pub fn file_error(error: FileError, limits: &Limits) -> ToolError {
    let code = match &error {
        FileError::NoSpace => return ToolError::new(ErrorCode::WorkspaceFull, workspace_is_full(limits)),
        FileError::Sandbox(error) => sandbox_code(error),
        FileError::NotFound(_) => ErrorCode::FileNotFound,
        FileError::BadListing(_) => ErrorCode::Other,
        FileError::IsDirectory(_)
        | FileError::IsFile(_)
        | FileError::TooManyEntries(_)
        | FileError::Forbidden { .. }
        | FileError::Refused { .. } => ErrorCode::FileUnusable,
    };
    ToolError::new(code, causes(&error))
}

pub fn workspace_is_full(limits: &Limits) -> String {
    let size = &limits.workspace;
    format!("The workspace or /tmp is full: the operator allows {size} in /workspace. Delete files to make room.")
}

fn sandbox_code(error: &SandboxError) -> ErrorCode {
    match error {
        SandboxError::NotFound { .. } => ErrorCode::SandboxNotFound,
        SandboxError::SessionCeiling { .. } | SandboxError::InstallCeiling { .. } => ErrorCode::CeilingReached,
        SandboxError::ClaimLeftBehind { failure, .. } => sandbox_code(failure),
        SandboxError::Lost(_) | SandboxError::Reconnected { .. } => ErrorCode::SandboxLost,
        SandboxError::Replaced => ErrorCode::SandboxReplaced,
        SandboxError::Crashed { .. } => ErrorCode::SandboxCrashed,
        SandboxError::NotReady { .. }
        | SandboxError::Unusable { .. }
        | SandboxError::StaleToken
        | SandboxError::ForeignTemplate
        | SandboxError::CommandRefused(_) => ErrorCode::SandboxUnavailable,
        SandboxError::CommandTooLong { .. } | SandboxError::NulInCommand => ErrorCode::InvalidArgument,
        SandboxError::NoClient(_) | SandboxError::Kube(_) => ErrorCode::Cluster,
        SandboxError::TokenUnreadable { .. } | SandboxError::TokenNotText => ErrorCode::Other,
    }
}

//! The steps that the file tools have in common.

use std::time::Duration;

use crate::pod::gate::{PathInput, SandboxInput};
use crate::pod::sandbox::{FileError, Files, WorkspacePath};
use crate::pod::tools::context::ToolContext;
use crate::pod::tools::errors::file_error;
use crate::shared::tools::{ErrorCode, Timeout, ToolError, ToolName};

/// A call of a file tool, on a path that is inside the workspace.
pub struct FileCall<'a> {
    context: &'a ToolContext,
    tool: ToolName,
    claim: &'a str,
    pub path: WorkspacePath,
    limit: Duration,
}

impl<'a> FileCall<'a> {
    /// A path that leads elsewhere is refused, and recorded as that.
    pub fn new(
        context: &'a ToolContext,
        tool: ToolName,
        claim: &'a str,
        path: &str,
        timeout: Timeout,
    ) -> Result<Self, ToolError> {
        match WorkspacePath::parse(path) {
            Ok(path) => Ok(Self { context, tool, claim, path, limit: timeout.resolve(context.limits()) }),
            Err(error) => Err(context.gate.refuse(tool.as_str(), SandboxInput { sandbox_claim_name: claim }, error)),
        }
    }

    pub fn policy_input(&self) -> PathInput<'_> {
        PathInput { sandbox_claim_name: self.claim, path: self.path.normalised() }
    }

    /// Runs `operation` on the sandbox's files, within the call's time limit.
    pub async fn perform<T, Operation>(&self, operation: impl FnOnce(Files) -> Operation) -> Result<T, ToolError>
    where
        Operation: Future<Output = Result<T, FileError>>,
    {
        let sandboxes = &self.context.sandboxes;
        let claim = sandboxes.parse_name(self.claim)?;
        let sandboxd = sandboxes.get(&claim).await?;
        let Ok(outcome) = tokio::time::timeout(self.limit, operation(Files::of(sandboxd.clone()))).await else {
            sandboxes.confirm_timeout(&claim, &sandboxd).await?;
            return Err(self.timed_out());
        };
        match outcome {
            Ok(value) => Ok(value),
            Err(FileError::Sandbox(error)) => Err(sandboxes.explain(&claim, &sandboxd, error).await.into()),
            Err(error) => Err(file_error(error, self.context.limits())),
        }
    }

    fn timed_out(&self) -> ToolError {
        let Self { tool, path, limit, .. } = self;
        let seconds = limit.as_secs();
        let message = format!("{tool} timed out after {seconds} s. If {path} is a named pipe, use execute_command.");
        ToolError::new(ErrorCode::TimedOut, message)
    }
}

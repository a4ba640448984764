//! `delete_sandbox`: destroys a sandbox, unless it holds the user's work.

use crate::pod::gate::{SandboxInput, Summary};
use crate::pod::sandbox::Sandboxes;
use crate::pod::tools::context::ToolContext;
use crate::shared::tools::{DeleteSandbox, ErrorCode, ToolError, ToolName};

pub async fn run(context: &ToolContext, call: DeleteSandbox) -> Result<(), ToolError> {
    let input = SandboxInput { sandbox_claim_name: &call.claim };
    context.gate.pass(ToolName::DeleteSandbox, input, delete(&context.sandboxes, &call.claim)).await
}

async fn delete(sandboxes: &Sandboxes, claim: &str) -> Result<(), ToolError> {
    let claim = sandboxes.parse_name(claim)?;
    if sandboxes.session.pinned.as_ref() == Some(&claim) {
        let message = "This sandbox holds the user's work, so it stays. It is released for you.";
        return Err(ToolError::new(ErrorCode::SandboxPinned, message));
    }
    Ok(sandboxes.delete(&claim).await?)
}

impl Summary for () {}

//! `get_sandbox_status`: tells what the controller says of a claim.

use crate::pod::gate::{SandboxInput, Summary};
use crate::pod::tools::context::ToolContext;
use crate::shared::tools::{GetSandboxStatus, SandboxStatusReport, ToolError, ToolName};

pub async fn run(context: &ToolContext, call: GetSandboxStatus) -> Result<SandboxStatusReport, ToolError> {
    let input = SandboxInput { sandbox_claim_name: &call.claim };
    let read_status = async {
        let claim = context.sandboxes.parse_name(&call.claim)?;
        Ok(context.sandboxes.status(&claim).await?)
    };
    context.gate.pass(ToolName::GetSandboxStatus, input, read_status).await
}

impl Summary for SandboxStatusReport {}

//! `file_exists`: tells whether a path exists, as `test -e` would.

use super::file_call::FileCall;
use crate::pod::gate::{PolicyOutput, Summary};
use crate::pod::tools::context::ToolContext;
use crate::shared::tools::{Existence, FileExists, ToolError, ToolName};

const TOOL: ToolName = ToolName::FileExists;

pub async fn run(context: &ToolContext, call: FileExists) -> Result<Existence, ToolError> {
    let file = FileCall::new(context, TOOL, &call.claim, &call.path, call.timeout)?;
    let path = &file.path;
    let look = file.perform(|files| async move { Ok(Existence { exists: files.exists(path).await? }) });
    context.gate.pass(TOOL, file.policy_input(), look).await
}

impl Summary for Existence {
    fn output(&self) -> Option<PolicyOutput> {
        Some(PolicyOutput::Found(self.exists))
    }
}

//! `create_sandbox`: claims a sandbox, for no longer than the operator allows.

use std::time::Duration;

use crate::pod::gate::{NoInput, PolicyOutput, Summary};
use crate::pod::tools::context::ToolContext;
use crate::shared::tools::{CreateSandbox, CreatedSandbox, Lifetime, ToolError, ToolName};

pub async fn run(context: &ToolContext, call: CreateSandbox) -> Result<CreatedSandbox, ToolError> {
    context.gate.pass(ToolName::CreateSandbox, NoInput {}, create(context, &call)).await
}

async fn create(context: &ToolContext, call: &CreateSandbox) -> Result<CreatedSandbox, ToolError> {
    let limits = context.limits();
    let asked = match call.lifetime {
        Lifetime::Lease => limits.lease_seconds,
        Lifetime::Seconds(seconds) => seconds,
        Lifetime::Longest => u64::MAX,
    };
    // A supervised claim with less than a lease could expire between two renewals.
    let shortest = if context.sandboxes.session.supervised { limits.lease_seconds } else { 1 };
    let longest = limits.lifetime_seconds;
    let lifetime = Duration::from_secs(asked.max(shortest).min(longest));
    let claim = context.sandboxes.create(Duration::from_secs(call.ready_seconds), lifetime).await?;
    let mut created = CreatedSandbox { claim, note: None };
    if asked > longest {
        created.note = Some(format!("The operator lets a sandbox live {longest} s at most, so this one expires then."));
    }
    Ok(created)
}

impl Summary for CreatedSandbox {
    fn output(&self) -> Option<PolicyOutput> {
        Some(PolicyOutput::SandboxClaimName(self.claim.clone()))
    }
}

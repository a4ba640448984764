//! Hears that a sandbox's pod is about to end, and keeps it alive until its work is collected.
//!
//! The other half is the preStop hook in `manifests/hands-template.yaml`. It needs no credentials, and it runs
//! whether the pod is evicted, its node is shut down, or its claim is deleted.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::timeout;

use super::shell::Shell;
use crate::shared::names::HOLD_PIPE;
use crate::shared::text::causes;

const LET_GO_TIMEOUT: Duration = Duration::from_secs(5);

/// Takes hold of the pod, and returns once it is being ended. The hold outlasts this call.
pub async fn until_pod_ends(shell: Shell<'_>) -> Result<()> {
    let script = format!("{{ test -p {HOLD_PIPE} || mkfifo {HOLD_PIPE}; }} && read -r line <>{HOLD_PIPE}");
    let outcome = shell.run(&script).await?;
    ensure!(outcome.succeeded(), outcome.failure("wait for the pod's end"));
    Ok(())
}

/// Lets the pod end without delay. If this fails, the pod only takes its whole grace period.
pub async fn let_go(shell: Shell<'_>) {
    match timeout(LET_GO_TIMEOUT, shell.run(&format!("rm -f {HOLD_PIPE}"))).await {
        Ok(Ok(_)) => {}
        Ok(Err(error)) => tracing::info!(error = causes(error.as_ref()), "session: the pod is still held"),
        Err(_) => tracing::info!("session: the pod does not answer, and is still held"),
    }
}

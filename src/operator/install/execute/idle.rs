//! Waits until the brain has no work that a change would interrupt.

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Pod;
use tokio::time::{Instant, sleep};

use super::context::RunContext;
use crate::operator::install::activity::Activity;
use crate::operator::ui::Failure;
use crate::shared::kube::{SandboxClaim, Select};
use crate::shared::names;

const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const HINT: &str = "run `bh setup` again once that has ended, or with a longer --wait-timeout; \
                    `bh setup --interrupt` does not wait";

pub async fn brain_idle(context: &RunContext<'_>) -> Result<()> {
    let limit = context.settings.wait_timeout;
    let deadline = Instant::now() + limit;
    let mut busy = look(context).await?;
    if let Some(caveat) = busy.caveat() {
        context.printer.warn(caveat);
    }
    if busy.work.is_empty() {
        return Ok(());
    }

    let mut has_answered = busy.unanswered.is_none();
    let progress = context.printer.step(format!("waiting for what setup would interrupt: {}", busy.describe()));
    let mut was_idle = false;
    while was_idle || Instant::now() < deadline {
        sleep(LOOK_INTERVAL).await;
        let now = look(context).await?;
        let answers = now.unanswered.is_none();
        // A brain that has named its work must also be the one to say that it has ended.
        let is_idle = now.work.is_empty() && (answers || !has_answered);
        has_answered |= answers;
        // A session pauses between its jobs, as between a turn and the collection of its changes.
        if is_idle && was_idle {
            progress.done(if answers { "nothing is running any more" } else { "no sandbox is held any more" });
            return Ok(());
        }
        was_idle = is_idle;
        if !now.work.is_empty() {
            progress.detail(&now.describe());
            busy = now;
        }
    }
    let message = format!("waited {} s for {} to end, so setup went no further", limit.as_secs(), busy.describe());
    bail!(Failure::failed(message).hint(HINT))
}

async fn look(context: &RunContext<'_>) -> Result<Activity> {
    let kube = context.target.kube()?;
    let pods = kube.namespaced::<Pod>(context.target.namespace());
    let claims = kube.namespaced::<SandboxClaim>(context.target.namespace());
    let (pods, claims) = tokio::try_join!(pods.list(Select::Labels(names::BRAIN_SELECTOR)), claims.list(Select::All))?;
    Ok(Activity::read(kube, &pods, &claims).await)
}

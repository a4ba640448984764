//! Waits for AWS and for registries, whose reads can lag behind their writes.

use std::time::Duration;

use anyhow::{Result, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep};

use crate::operator::aws::{Aws, Repository};
use crate::operator::ui::Failure;

const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .without_max_times();

/// Repeats a read until it finds something. Returns `None` once `limit` has passed.
pub async fn poll<T>(limit: Duration, awaited: &str, read: impl AsyncFn() -> Result<Option<T>>) -> Result<Option<T>> {
    let deadline = Instant::now() + limit;
    for pause in PAUSES.build() {
        if let Some(found) = read().await? {
            return Ok(Some(found));
        }
        if Instant::now() >= deadline {
            break;
        }
        tracing::info!(?pause, "waiting for {awaited}");
        sleep(pause).await;
    }
    Ok(None)
}

/// Like `poll`, and fails once `limit` has passed.
pub async fn require<T>(limit: Duration, awaited: &str, read: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
    let Some(found) = poll(limit, awaited, read).await? else {
        let failure = Failure::undetermined(format!("waited {} s for {awaited}", limit.as_secs()));
        bail!(failure.hint("run this command again"));
    };
    Ok(found)
}

/// ECR creates a repository some time after it has answered the call.
pub async fn new_repository(aws: &Aws, name: &str, limit: Duration) -> Result<Repository> {
    require(limit, "ECR to show the new repository", async || Ok(aws.repository(name).await?)).await
}

//! Waits out a store or a brain that is down, since nobody is there to run the command again.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use crate::operator::store::Unavailable;
use crate::operator::target::{Target, brain_pod};
use crate::operator::ui::{Failure, Printer};

const STORE_PATIENCE: Duration = Duration::from_secs(3600);
const BRAIN_PATIENCE: Duration = Duration::from_secs(900);
const PAUSE: Duration = Duration::from_secs(2);

/// Repeats `attempt` while the bucket does not answer.
pub async fn with_store<T>(printer: &Printer, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    repeat(STORE_PATIENCE, "the store", printer, anyhow::Error::is::<Unavailable>, attempt).await
}

/// Like `with_store`, for the first use. Keys that have never worked are not going to.
pub async fn at_first_contact<T>(printer: &Printer, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let is_down = |error: &anyhow::Error| error.downcast_ref::<Unavailable>().is_some_and(|error| !error.is_refusal());
    repeat(STORE_PATIENCE, "the store", printer, is_down, attempt).await
}

pub async fn for_brain(target: &Target, printer: &Printer) -> Result<()> {
    let find = async || brain_pod::find_for_new_work(target.kube()?, target.namespace()).await.map(drop);
    repeat(BRAIN_PATIENCE, "a brain", printer, |_| true, find).await
}

async fn repeat<T>(
    patience: Duration,
    awaited: &str,
    printer: &Printer,
    may_pass: fn(&anyhow::Error) -> bool,
    attempt: impl AsyncFn() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    let mut has_warned = false;
    loop {
        match attempt().await {
            Err(error) if may_pass(&error) && Instant::now() < deadline => {
                if !has_warned {
                    printer.warn(format!("waiting for {awaited}: {}", Failure::of(&error).message));
                }
                has_warned = true;
            }
            outcome => return outcome,
        }
        sleep(PAUSE).await;
    }
}

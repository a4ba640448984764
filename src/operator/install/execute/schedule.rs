//! Runs steps concurrently, each as soon as its prerequisites have succeeded.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use crate::operator::install::plan::Step;

/// What becomes of the other steps when one fails. Those that wait for it never start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    Cancel,
    Continue,
}

/// Returns the errors of the steps that failed, in the order of `steps`.
pub async fn run_steps<'a, Work: Future<Output = Result<()>>>(
    steps: &'a [Step],
    on_failure: OnFailure,
    perform: impl Fn(&'a Step) -> Work,
) -> Vec<anyhow::Error> {
    let mut waiting: Vec<(usize, &Step)> = steps.iter().enumerate().collect();
    let mut running = FuturesUnordered::new();
    let mut succeeded = BTreeSet::new();
    let mut errors = BTreeMap::new();
    loop {
        let ready = waiting.extract_if(.., |(_, step)| step.after.iter().all(|id| succeeded.contains(id)));
        for (position, step) in ready {
            tracing::debug!("starting to {} {}", step.action.verb(), step.title());
            running.push(perform(step).map(move |outcome| (position, outcome)));
        }
        let Some((position, outcome)) = running.next().await else { break };
        match outcome {
            Ok(()) => {
                succeeded.insert(steps[position].id);
            }
            Err(error) if on_failure == OnFailure::Cancel => return vec![error],
            Err(error) => {
                errors.insert(position, error);
            }
        }
    }
    errors.into_values().collect()
}

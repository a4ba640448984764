//! Lets runs work in the order in which their Jobs were made. Each finds its own place, from the list of Jobs.

use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use tokio::time::{Instant, sleep};

use super::job::{Jobs, MAX_QUEUE_TIME, RunJob};
use crate::operator::settings::ScheduleName;
use crate::operator::ui::Printer;
use crate::shared::kube::{Object, Select};
use crate::shared::names;
use crate::shared::text::{causes, count};

/// Jobs are dated in whole seconds. After this long, none can still be made that sorts before one which exists.
const DATE_RESOLUTION: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Two runs of one schedule never overlap.
    EarlierRunOf(ScheduleName),
    /// This many runs must end first.
    Places(usize),
}

/// Returns whether the run has got one of the `places` in time.
pub async fn wait_for_place(jobs: &Jobs<'_>, own: &RunJob, places: usize, printer: &Printer) -> bool {
    sleep(DATE_RESOLUTION).await;
    let mut announced = None;
    let mut has_place = |listed: &[Job]| {
        let all: Vec<RunJob> = listed.iter().cloned().filter_map(RunJob::of).collect();
        let Some(obstacle) = obstacle(&all, own, places) else { return Some(()) };
        if announced.replace(obstacle) != Some(obstacle) {
            printer.note(match obstacle {
                Obstacle::EarlierRunOf(name) => format!("queued behind an earlier run of schedule {name}"),
                Obstacle::Places(runs) => format!("queued until {} ended; {places} can work at once", have(runs)),
            });
        }
        None
    };
    let deadline = Instant::now() + MAX_QUEUE_TIME;
    while let Some(time_left) = deadline.checked_duration_since(Instant::now()) {
        match jobs.api().wait(Select::Labels(names::RUN_SELECTOR), time_left, &mut has_place).await {
            Ok(place) => return place.is_some(),
            Err(error) => printer.warn(format!("the queue cannot be seen: {}", causes(&error))),
        }
        sleep(RETRY_PAUSE).await;
    }
    false
}

/// A run that has no obstacle never gets one, since Jobs only ever leave the queue ahead of it.
pub fn obstacle(all: &[RunJob], own: &RunJob, places: usize) -> Option<Obstacle> {
    let schedule_of = |run: &RunJob| run.order().ok()?.schedule();
    let is_ahead =
        |run: &&RunJob| !run.is_finished() && (run.job.created(), run.name()) < (own.job.created(), own.name());

    // All the runs of a schedule share one place.
    let mut schedules_ahead = HashSet::new();
    let mut taken = 0;
    for run in all.iter().filter(is_ahead) {
        taken += usize::from(schedule_of(run).is_none_or(|name| schedules_ahead.insert(name)));
    }
    match schedule_of(own) {
        Some(name) if schedules_ahead.contains(&name) => Some(Obstacle::EarlierRunOf(name)),
        _ => (taken >= places).then(|| Obstacle::Places(taken + 1 - places)),
    }
}

fn have(runs: usize) -> String {
    format!("{} {}", count(runs, "run"), if runs == 1 { "has" } else { "have" })
}

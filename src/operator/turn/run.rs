//! Runs one turn of the agent, from the prompt to a report.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::report::{Ending, Stop, TurnReport};
use super::transcript::{Transcript, TurnEvent};
use crate::operator::target::connection::{JobUpdate, Jobs};
use crate::operator::ui::Failure;
use crate::shared::ids::ConversationId;
use crate::shared::link::agent::AgentEvent;
use crate::shared::link::jobs::Turn;

/// How long an interrupted turn may take to report its end. The brain kills the agent after 3 s.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);

/// A new conversation's id, which Claude Code requires to be a UUID.
pub fn new_conversation() -> ConversationId {
    Uuid::new_v4().to_string().try_into().expect("a UUID has only digits, letters and dashes")
}

/// Runs a turn until the agent ends, `limit` has passed, or `stop` gives a reason to end it.
///
/// A turn may wait that long in the brain's queue, and then still has the whole limit.
///
/// This fails only when the brain gives no account of the turn. The agent's own failure is in the report.
pub async fn run(
    jobs: &Jobs,
    turn: Turn,
    limit: Duration,
    stop: impl Future<Output = Stop>,
    mut observe: impl FnMut(TurnEvent),
) -> Result<TurnReport> {
    let started = Instant::now();
    let mut deadline = started + limit;
    let mut stop = pin!(stop);
    let mut transcript = Transcript::default();
    let mut stopped_by: Option<Stop> = None;
    let job = jobs.start(turn).await?;
    loop {
        let may_go_on = tokio::select! {
            update = job.next() => match update? {
                JobUpdate::Agent(events) => {
                    if stopped_by.is_none() && events.contains(&AgentEvent::Admitted) {
                        deadline = Instant::now() + limit;
                    }
                    let recorded = events.into_iter().try_for_each(|event| transcript.record(event, &mut observe));
                    recorded.map_err(|failure| Stop { ending: Ending::Failed, failure })
                }
                JobUpdate::Done(exit) => return Ok(TurnReport::new(transcript, &exit, stopped_by, started.elapsed())),
                JobUpdate::Data(_) | JobUpdate::Listening(_) => Ok(()),
            },
            reason = &mut stop, if stopped_by.is_none() => Err(reason),
            () = sleep_until(deadline) => match stopped_by {
                Some(stop) => bail!(unconfirmed(stop.failure)),
                None if transcript.is_queued => Err(Stop { ending: Ending::Limit, failure: never_started(limit) }),
                None => Err(Stop { ending: Ending::Limit, failure: timed_out(limit) }),
            },
        };
        // A stopped agent is followed to its end, because only then does it report what it spent.
        if let Err(stop) = may_go_on
            && stopped_by.is_none()
        {
            job.interrupt();
            stopped_by = Some(stop);
            deadline = Instant::now() + STOP_TIMEOUT;
        }
    }
}

fn timed_out(limit: Duration) -> Failure {
    Failure::failed(format!("the turn timed out after {} s", limit.as_secs())).hint("raise --timeout")
}

fn never_started(limit: Duration) -> Failure {
    Failure::failed(format!("the turn was still in the brain's queue after {} s", limit.as_secs()))
        .hint("try again later, or raise BRAIN_MEMORY_LIMIT and run `bh setup`")
}

/// A brain that does not answer may have crashed long ago, so the failure's own hint may be beside the point.
fn unconfirmed(failure: Failure) -> Failure {
    Failure::new(failure.exit, format!("{failure}, and the brain did not confirm that the agent has stopped"))
        .hint("bh status")
}

//! Keeps the list of the brain's jobs, and queues the turns for which it has no memory.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use tokio::sync::watch;

use crate::shared::ids::SessionId;
use crate::shared::job_list::{JobList, JobState, ListedJob, ListedKind};

/// Numbers the jobs in the order in which they came.
type Ticket = u64;

/// Where a turn's agent runs, which decides how much of the brain's memory the turn takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TurnSize {
    BuiltIn,
    Sandboxed,
}

/// This many turns of agents in sandboxes fit the memory of one turn of the built-in agent.
const SHARES_PER_TURN: usize = 10;

struct Job {
    listed: ListedJob,
    /// The part of the brain's memory that is set aside for the job. Only a turn has any.
    shares: usize,
}

pub struct Workload {
    shares: usize,
    jobs: watch::Sender<BTreeMap<Ticket, Job>>,
    next_ticket: AtomicU64,
}

/// A job's place in the list, which it leaves when this is dropped.
#[must_use]
pub struct Entry<'a> {
    workload: &'a Workload,
    ticket: Ticket,
}

impl Workload {
    pub fn new(concurrent_turns: usize) -> Self {
        let shares = concurrent_turns.saturating_mul(SHARES_PER_TURN);
        Self { shares, jobs: watch::Sender::default(), next_ticket: AtomicU64::default() }
    }

    pub fn list(&self) -> JobList {
        JobList { jobs: self.jobs.borrow().values().map(|job| job.listed.clone()).collect() }
    }

    /// Lists a job that starts at once.
    pub fn begin(&self, session: &SessionId, kind: ListedKind) -> Entry<'_> {
        self.insert(session, kind, JobState::Running, 0)
    }

    /// Lists a turn, and waits until it may start. Meanwhile `on_queued` hears each new place in the queue, from 1.
    pub async fn admit_turn(&self, session: &SessionId, size: TurnSize, mut on_queued: impl FnMut(usize)) -> Entry<'_> {
        let shares = match size {
            TurnSize::BuiltIn => SHARES_PER_TURN,
            TurnSize::Sandboxed => 1,
        };
        let entry = self.insert(session, ListedKind::Turn, JobState::Queued, shares);
        let mut changes = self.jobs.subscribe();
        let mut last_place = None;
        while let Some(place) = self.place_in_queue(entry.ticket) {
            if last_place.replace(place) != Some(place) {
                on_queued(place);
            }
            changes.changed().await.expect("the sender is a field of this workload");
        }
        self.jobs.send_modify(|jobs| {
            let job = jobs.get_mut(&entry.ticket).expect("a job is listed until its entry is dropped");
            job.listed.state = JobState::Running;
            job.listed.since = Timestamp::now();
        });
        entry
    }

    /// `None` if the turns that came earlier leave room for this one.
    fn place_in_queue(&self, ticket: Ticket) -> Option<usize> {
        let jobs = self.jobs.borrow();
        let mut wanted = 0;
        let mut place = 0;
        for (_, turn) in jobs.range(..=ticket).filter(|(_, job)| job.shares > 0) {
            wanted += turn.shares;
            if wanted > self.shares {
                place += 1;
            }
        }
        (place > 0).then_some(place)
    }

    fn insert(&self, session: &SessionId, kind: ListedKind, state: JobState, shares: usize) -> Entry<'_> {
        let ticket = self.next_ticket.fetch_add(1, Ordering::Relaxed);
        let listed = ListedJob { session: session.clone(), kind, state, since: Timestamp::now() };
        self.jobs.send_modify(|jobs| {
            jobs.insert(ticket, Job { listed, shares });
        });
        Entry { workload: self, ticket }
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.workload.jobs.send_modify(|jobs| {
            jobs.remove(&self.ticket);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures::FutureExt;

    use super::*;

    fn id(name: &str) -> SessionId {
        name.parse().unwrap()
    }

    fn listed(workload: &Workload) -> Vec<String> {
        workload.list().jobs.iter().map(|job| format!("{} {:?} {:?}", job.session, job.kind, job.state)).collect()
    }

    #[test]
    fn a_command_is_listed_while_it_runs_and_takes_no_turns_place() {
        let workload = Workload::new(1);
        let command = workload.begin(&id("a"), ListedKind::Command);
        let _turn =
            workload.admit_turn(&id("b"), TurnSize::BuiltIn, |_| panic!("the turn is queued")).now_or_never().unwrap();
        assert_eq!(listed(&workload), ["a Command Running", "b Turn Running"]);
        drop(command);
        assert_eq!(listed(&workload), ["b Turn Running"]);
    }

    #[test]
    fn turns_past_the_ceiling_start_in_order_and_one_that_leaves_frees_its_place() {
        let workload = Workload::new(1);
        let [a, b, c, d] = ["a", "b", "c", "d"].map(id);
        let places_of_last = RefCell::new(Vec::new());
        let running = workload.admit_turn(&a, TurnSize::BuiltIn, |_| {}).now_or_never().unwrap();
        let mut leaving = Box::pin(workload.admit_turn(&b, TurnSize::BuiltIn, |_| {}));
        let mut next = Box::pin(workload.admit_turn(&c, TurnSize::BuiltIn, |_| {}));
        let mut last =
            Box::pin(workload.admit_turn(&d, TurnSize::BuiltIn, |place| places_of_last.borrow_mut().push(place)));
        assert!(leaving.as_mut().now_or_never().is_none());
        assert!(next.as_mut().now_or_never().is_none());
        assert!(last.as_mut().now_or_never().is_none());
        assert_eq!(listed(&workload), ["a Turn Running", "b Turn Queued", "c Turn Queued", "d Turn Queued"]);

        drop(leaving);
        assert!(last.as_mut().now_or_never().is_none());
        drop(running);
        assert!(last.as_mut().now_or_never().is_none());
        let running = next.now_or_never().unwrap();
        assert!(last.as_mut().now_or_never().is_none());
        assert_eq!(listed(&workload), ["c Turn Running", "d Turn Queued"]);

        drop(running);
        assert!(last.now_or_never().is_some());
        assert_eq!(*places_of_last.borrow(), [3, 2, 1]);
    }

    #[test]
    fn ten_agents_in_sandboxes_take_the_room_of_one_turn() {
        let workload = Workload::new(1);
        let session = id("a");
        let admit = |size| workload.admit_turn(&session, size, |_| {}).now_or_never();
        let mut running = vec![admit(TurnSize::Sandboxed).unwrap()];
        assert!(admit(TurnSize::BuiltIn).is_none());
        running.extend((1..10).map(|_| admit(TurnSize::Sandboxed).unwrap()));
        assert!(admit(TurnSize::Sandboxed).is_none());
    }
}

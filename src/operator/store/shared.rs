//! A team's store while a command uses it: sends in the background, and sees to it at the end that all has arrived.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::bucket::{Bucket, SEND_INTERVAL, Unavailable};
use super::change_sets::ChangeSetMirror;
use super::logs::{AUDIT, LogMirror};
use super::outbox::Outbox;
use super::sessions::{Hold, Keeper, KeeperHandle, SessionMirror};
use crate::operator::changes::ChangeSetStore;
use crate::operator::folders::StateFolder;
use crate::operator::session::{SessionPlace, TakenOver};
use crate::operator::ui::{Failure, Printer};
use crate::shared::text::causes;

/// A log is sent whole, so a long one is sent less often: the pause is this many times as long as the sending.
const PAUSE_FACTOR: u32 = 4;
const MAX_PAUSE: Duration = Duration::from_secs(30);

pub struct SharedStore {
    pub bucket: Bucket,
    pub outbox: Outbox,
    pub audit: LogMirror,
    pub change_sets: ChangeSetMirror,
    pub sessions: SessionMirror,
    printer: Printer,
    background: Mutex<Background>,
}

/// Sends all that is not a session.
struct Sender {
    bucket: Bucket,
    folder: StateFolder,
    change_sets: ChangeSetMirror,
    outbox: Outbox,
    printer: Printer,
}

#[derive(Default)]
struct Background {
    sender: Option<AbortOnDropHandle<()>>,
    holds: JoinSet<Result<()>>,
    keepers: Vec<KeeperHandle>,
    /// This tells the holds to let go.
    release: CancellationToken,
    taken_over: CancellationToken,
}

impl SharedStore {
    /// `folder` is the working copy, and a hold lasts for `term` after it was last renewed.
    pub fn new(bucket: Bucket, folder: &StateFolder, term: Duration, printer: &Printer) -> Result<Self> {
        let sets = ChangeSetStore::open(folder)?;
        Ok(Self {
            bucket: bucket.clone(),
            outbox: Outbox::open(&bucket, folder)?,
            audit: LogMirror::new(&bucket, folder, AUDIT, printer)?,
            change_sets: ChangeSetMirror { bucket: bucket.clone(), sets, printer: printer.clone() },
            sessions: SessionMirror { bucket, folder: folder.clone(), term, printer: printer.clone() },
            printer: printer.clone(),
            background: Mutex::default(),
        })
    }

    /// From here on, change sets and audit lines are sent as they come.
    pub fn keep_sending(&self) {
        let start = || AbortOnDropHandle::new(tokio::spawn(keep_sending(self.sender())));
        self.background().sender.get_or_insert_with(start);
    }

    /// This is cancelled once another process has taken the session of the last `hold`, or of a `hold_new` since.
    pub fn taken_over(&self) -> CancellationToken {
        self.background().taken_over.clone()
    }

    /// Holds a session until `send_all`, and fetches all that is needed to go on with it.
    pub async fn hold(&self, place: &SessionPlace) -> Result<()> {
        let hold = self.sessions.take(place).await?;
        // The loss of an earlier session must not stop the work on this one.
        self.background().taken_over = CancellationToken::new();
        self.keep(async { Ok(hold) });
        let Some(state) = place.state()? else { return Ok(()) };
        self.audit.fetch(&state.id).await?;
        if state.folder.is_some() {
            self.change_sets.fetch_all().await?;
        }
        Ok(())
    }

    /// Holds a session that has just been made up.
    pub fn hold_new(&self, place: SessionPlace) {
        let sessions = self.sessions.clone();
        self.keep(async move { sessions.take_new(&place).await });
    }

    fn keep(&self, hold: impl Future<Output = Result<Hold>> + Send + 'static) {
        let mut background = self.background();
        let taken_over = background.taken_over.clone();
        let (keeper, handle) = Keeper::new(&background.release, &self.printer);
        background.keepers.push(handle);
        background.holds.spawn(async move {
            let hold = hold.await?;
            let name = hold.place().name.clone();
            let kept = keeper.keep(hold).await;
            if kept.as_ref().is_err_and(anyhow::Error::is::<TakenOver>) {
                taken_over.cancel();
                let message =
                    format!("the store has the session {name} as another bh went on with it, not as this one did");
                bail!(Failure::failed(message).hint("bh changes list has the change sets of both"));
            }
            kept
        });
    }

    /// Sends all that the bucket lacks, and lets go of every session. Returns why anything that is damaged was left.
    ///
    /// The sessions come last, so that whoever takes one next finds its change sets and its whole audit log.
    pub async fn send_all(&self) -> Result<Vec<anyhow::Error>> {
        let Background { sender, mut holds, release, .. } = std::mem::take(&mut *self.background());
        // The background task may have the ledgers open.
        drop(sender);
        let mut damaged = match self.sender().send().await {
            Ok(damaged) => damaged,
            Err(error) => {
                holds.shutdown().await;
                return Err(unsent(error));
            }
        };
        release.cancel();
        let released = holds.join_all().await.into_iter().map(|released| released.map_err(unsent));
        self.printer.first_failure(released)?;
        damaged.extend(self.sessions.release_abandoned().await.map_err(unsent)?);
        Ok(damaged)
    }

    /// Sends all but the sessions, which stay held.
    pub async fn flush(&self) -> Result<()> {
        self.sender().send().await.map(drop)
    }

    /// Sends the sessions that this process holds, which stay held.
    pub async fn flush_sessions(&self) -> Result<()> {
        let keepers = self.background().keepers.clone();
        for keeper in keepers {
            keeper.send_now().await?;
        }
        Ok(())
    }

    fn sender(&self) -> Sender {
        Sender {
            bucket: self.bucket.clone(),
            folder: self.sessions.folder.clone(),
            change_sets: self.change_sets.clone(),
            outbox: self.outbox.clone(),
            printer: self.printer.clone(),
        }
    }

    fn background(&self) -> MutexGuard<'_, Background> {
        self.background.lock().expect("nothing panics while it starts a task")
    }
}

impl Sender {
    /// Returns why each change set that is damaged was left.
    ///
    /// A run's record arrives after all that was written before it, so whoever sees the run's end finds its work too.
    async fn send(&self) -> Result<Vec<anyhow::Error>> {
        let records = self.outbox.unsent()?;
        let (damaged, logs) = tokio::join!(self.change_sets.send(), self.send_logs());
        let damaged = logs.and(damaged)?;
        self.outbox.send(records).await?;
        Ok(damaged)
    }

    async fn send_logs(&self) -> Result<()> {
        for logs in LogMirror::all(&self.bucket, &self.folder, &self.printer)? {
            logs.send().await?;
        }
        Ok(())
    }
}

async fn keep_sending(sender: Sender) {
    let printer = &sender.printer;
    let mut pause = SEND_INTERVAL;
    let mut is_failing = false;
    loop {
        sleep(pause).await;
        let started = Instant::now();
        let sent = sender.send().await.map(drop);
        match &sent {
            Err(error) if !is_failing => {
                printer.warn(format!(
                    "the work goes on, and is kept here until the store has it: {}",
                    causes(error.as_ref())
                ));
            }
            Ok(()) if is_failing => printer.note("the store has caught up"),
            Ok(()) | Err(_) => {}
        }
        is_failing = sent.is_err();
        pause =
            if is_failing { SEND_INTERVAL } else { (started.elapsed() * PAUSE_FACTOR).clamp(SEND_INTERVAL, MAX_PAUSE) };
    }
}

fn unsent(error: anyhow::Error) -> anyhow::Error {
    if !error.is::<Unavailable>() {
        return error;
    }
    let failure = Failure::undetermined("some work is on this machine, and may not be in the store");
    error.context(failure.hint("bh store sync, once the store answers"))
}

//! The store that the settings name, as a command uses it. With no bucket, there is nothing to fetch or to send.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::bucket::Bucket;
use super::logs::LogMirror;
use super::record_folder::RecordFolder;
use super::sessions::Detail;
use super::shared::SharedStore;
use super::{identity, s3};
use crate::operator::changes::{ChangeSetId, ChangeSetStore};
use crate::operator::folders::StateFolder;
use crate::operator::session::{
    LocalStore, LockedSession, Observer, SessionName, SessionPlace, SessionServices, SessionStore, UncollectedRun,
};
use crate::operator::settings::StoreSettings;
use crate::operator::target::Target;
use crate::operator::ui::{Failure, Printer};
use crate::shared::ids::SessionId;
use crate::shared::signals::Signals;

pub const RECORDS: &str = "records";
const HOLD_TERM: Duration = Duration::from_secs(30);

pub struct Store {
    /// The folder that commands read and write: this machine's own, or the working copy.
    pub folder: StateFolder,
    pub(super) shared: Option<Arc<SharedStore>>,
    pub(super) printer: Printer,
}

impl Store {
    /// Fails if there is a bucket and it does not answer.
    pub async fn open(settings: Option<&StoreSettings>, printer: &Printer) -> Result<Self> {
        let Some(settings) = settings else { return Ok(Self::own(printer)) };
        Self::in_bucket(s3::connect(settings).await?, &StateFolder::Own, HOLD_TERM, printer).await
    }

    /// Like `open`, for a command that reads what earlier ones have left.
    pub async fn open_caught_up(settings: Option<&StoreSettings>, printer: &Printer) -> Result<Self> {
        let store = Self::open(settings, printer).await?;
        store.catch_up().await;
        Ok(store)
    }

    /// The working copy lies in `own`, and a hold lasts for `term` after it was last renewed.
    pub(super) async fn in_bucket(
        bucket: Bucket,
        own: &StateFolder,
        term: Duration,
        printer: &Printer,
    ) -> Result<Self> {
        let folder = identity::working_copy(&bucket, own, printer).await?;
        let shared = SharedStore::new(bucket, &folder, term, printer)?;
        Ok(Self { folder, shared: Some(Arc::new(shared)), printer: printer.clone() })
    }

    /// What this machine keeps by itself.
    pub fn own(printer: &Printer) -> Self {
        Self { folder: StateFolder::Own, shared: None, printer: printer.clone() }
    }

    /// The working copy alone, if there is one. A later command sends the change sets that are written to it.
    pub fn offline(settings: &StoreSettings, printer: &Printer) -> Option<Self> {
        let folder = identity::last_working_copy(&settings.address.to_string(), &StateFolder::Own).ok()??;
        Some(Self { folder, shared: None, printer: printer.clone() })
    }

    /// Opens the store for `work`, and sends all that it has written, however it ends.
    pub async fn with<T>(
        settings: Option<&StoreSettings>,
        printer: &Printer,
        signals: &mut Signals,
        work: impl AsyncFnOnce(&Self, &mut Signals) -> Result<T>,
    ) -> Result<T> {
        let store = signals.interrupt(Self::open(settings, printer)).await?;
        let outcome = Box::pin(work(&store, signals)).await;
        if !store.is_shared() {
            return outcome;
        }
        signals.forget_ctrl_c();
        let Err(unsent) = signals.interrupt(store.send_all()).await else { return outcome };
        // That work may be on this machine alone matters more than how the work went, so it decides the exit code.
        if let Err(error) = outcome {
            printer.failure(&Failure::of(&error));
        }
        Err(unsent)
    }

    pub fn bucket(&self) -> Option<&Bucket> {
        self.shared.as_ref().map(|shared| &shared.bucket)
    }

    /// `place` is the folder's path below the store's top.
    pub fn record_folder(&self, place: String) -> Result<RecordFolder> {
        let Some(shared) = &self.shared else { return Ok(RecordFolder::OnThisMachine(self.folder.open(&place)?)) };
        Ok(RecordFolder::InBucket { bucket: shared.bucket.clone(), place, outbox: shared.outbox.clone() })
    }

    pub fn has_unsent_records(&self) -> Result<bool> {
        let Some(shared) = &self.shared else { return Ok(false) };
        Ok(!shared.outbox.unsent()?.is_empty())
    }

    /// The way to fetch the logs in a folder, if there is a bucket to fetch them from.
    pub fn logs(&self, place: &str) -> Result<Option<LogMirror>> {
        self.bucket().map(|bucket| LogMirror::new(bucket, &self.folder, place, &self.printer)).transpose()
    }

    pub async fn fetch_audit_log(&self, session: &SessionId) -> Result<()> {
        let Some(shared) = &self.shared else { return Ok(()) };
        shared.audit.fetch(session).await
    }

    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// Returns once the bucket has all that was written here, and warns of what is too damaged to send.
    ///
    /// No session is held afterwards.
    pub async fn send_all(&self) -> Result<()> {
        for damaged in self.send_what_is_intact().await? {
            self.printer.warn_of(&damaged);
        }
        Ok(())
    }

    /// Like `send_all`, but the sessions stay held, and what is written later is still sent as it comes.
    pub async fn flush(&self) -> Result<()> {
        let Some(shared) = &self.shared else { return Ok(()) };
        shared.flush().await
    }

    /// Returns once the bucket has each session that this process holds, as it is saved now.
    pub async fn flush_sessions(&self) -> Result<()> {
        let Some(shared) = &self.shared else { return Ok(()) };
        shared.flush_sessions().await
    }

    pub async fn send_what_is_intact(&self) -> Result<Vec<anyhow::Error>> {
        let Some(shared) = &self.shared else { return Ok(Vec::new()) };
        let _sending = self.printer.spinner("sending to the store");
        shared.send_all().await
    }

    /// Sends what earlier commands have left, before a command reads. That can go on even if this fails.
    pub async fn catch_up(&self) {
        if let Err(error) = self.send_all().await {
            self.printer.warn_of(&error);
        }
    }

    /// From here on, change sets and audit lines are sent as they come.
    pub fn keep_sending(&self) {
        if let Some(shared) = &self.shared {
            shared.keep_sending();
        }
    }

    /// What a session of the target's install works with.
    pub fn services<'a>(&self, target: &Target, observer: &'a dyn Observer) -> Result<SessionServices<'a>> {
        let mut services = SessionServices::of(target, &self.folder, observer)?;
        self.keep_sending();
        if let Some(shared) = self.shared.clone() {
            services.taken_over = shared.taken_over();
            services.announce_run = Box::new(move |place| shared.hold_new(place));
        }
        Ok(services)
    }

    /// Keeps every other machine away from a session, and fetches all of it.
    pub async fn hold(&self, place: &SessionPlace) -> Result<()> {
        let Some(shared) = &self.shared else { return Ok(()) };
        let _fetching = self.printer.spinner("fetching the session");
        shared.hold(place).await
    }

    /// Takes a name in the target's install, which need not have a session yet.
    pub async fn lock_session(&self, target: &Target, name: &SessionName) -> Result<Box<dyn LockedSession>> {
        let sessions = LocalStore::of(target, &self.folder)?;
        self.hold(&sessions.place(name)).await?;
        sessions.lock(name)
    }

    pub async fn fetch_sessions(&self) -> Result<()> {
        let Some(shared) = &self.shared else { return Ok(()) };
        shared.sessions.fetch_all().await
    }

    pub async fn fetch_conversation(&self, place: &SessionPlace) -> Result<()> {
        let Some(shared) = &self.shared else { return Ok(()) };
        shared.sessions.fetch(place, Detail::Conversation).await
    }

    /// The runs of every install whose work is still in a sandbox, oldest first.
    pub async fn uncollected_runs(&self) -> Result<Vec<UncollectedRun>> {
        self.fetch_sessions().await?;
        UncollectedRun::all(&self.folder, |error| self.printer.warn_of(&error))
    }

    /// Fetches the list of change sets. `fetch_content` makes one of them whole.
    pub async fn change_sets(&self) -> Result<ChangeSetStore> {
        if let Some(shared) = &self.shared {
            shared.change_sets.fetch_all().await?;
        }
        ChangeSetStore::open(&self.folder)
    }

    pub async fn fetch_content(&self, id: &ChangeSetId) -> Result<()> {
        let Some(shared) = &self.shared else { return Ok(()) };
        let _fetching = self.printer.spinner("fetching the change set");
        shared.change_sets.fetch_content(id).await
    }

    pub async fn fetch_audit_logs(&self) -> Result<()> {
        let Some(shared) = &self.shared else { return Ok(()) };
        shared.audit.fetch_all().await
    }
}

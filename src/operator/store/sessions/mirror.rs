//! Finds the bucket's sessions, brings the working copy up to date with one, and takes hold of it.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::Instant;

use super::files::{Mirrored, SessionFiles};
use super::head::{Contents, EXTENSION, Head, Holder, RandomId};
use super::hold::{Hold, SessionEntry};
use super::lease::Lease;
use crate::operator::folders::{StateFolder, remove_if_present};
use crate::operator::session::{SessionPlace, StoreKind, TakenOver, file_names};
use crate::operator::store::bucket::{Bucket, Object, READS_AT_ONCE, unless_damaged};
use crate::operator::store::ledger::Ledger;
use crate::operator::ui::{Failure, Printer};
use crate::shared::random::random_hex;
use crate::shared::text::{duration, shorten};

/// Another command of this machine may just be finishing for a holder that has died.
const LEDGER_PATIENCE: Duration = Duration::from_secs(2);
const MAX_USER_CHARS: usize = 64;

/// A session cannot be taken now. This passes when its holder lets go, or has been dead for a term.
#[derive(Debug, thiserror::Error)]
#[error("in use by another bh")]
pub struct InUse;

#[derive(Clone)]
pub struct SessionMirror {
    pub bucket: Bucket,
    pub folder: StateFolder,
    /// How long a hold lasts after it was last renewed.
    pub term: Duration,
    pub printer: Printer,
}

/// How much of a session is fetched.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    State,
    Conversation,
    Baseline,
}

impl SessionMirror {
    /// Fetches the state of every session, and takes away those that were deleted on another machine.
    pub async fn fetch_all(&self) -> Result<()> {
        let mut paths = self.local_paths()?;
        for kind in StoreKind::ALL {
            let heads = self.bucket.list(kind.folder_name()).await?;
            let names = heads.iter().filter_map(|entry| entry.name.strip_suffix(EXTENSION));
            paths.extend(names.map(|name| format!("{}/{name}", kind.folder_name())));
        }
        let fetches = paths.iter().map(async |path| match SessionPlace::at(&self.folder, path)? {
            Some(place) => self.fetch(&place, Detail::State).await,
            None => Ok(()),
        });
        let mut fetches = stream::iter(fetches).buffer_unordered(READS_AT_ONCE);
        while let Some(fetched) = fetches.next().await {
            unless_damaged(fetched, |error| self.printer.warn_of(&error))?;
        }
        Ok(())
    }

    /// Fetches a session without taking it.
    pub async fn fetch(&self, place: &SessionPlace, detail: Detail) -> Result<()> {
        // A process of this machine that holds the session has the newest files.
        let Some(mut ledger) = self.ledger(place, Duration::ZERO).await? else { return Ok(()) };
        let head = Head::read(&self.bucket, place).await?;
        if is_own(&ledger.entries, head.as_ref()) {
            return Ok(());
        }
        self.bring_up_to_date(place, &mut ledger, head.as_ref(), detail).await?;
        let Some(head) = head.filter(|head| head.content.contents.state.is_some()) else { return ledger.remove() };
        // This machine's clock will do, since `take` asks the server's before anything is done to the session.
        let is_fresh = Timestamp::now().duration_since(head.written) < self.term.try_into()?;
        let sign = place.file(file_names::HELD_ELSEWHERE);
        if head.content.is_held && is_fresh {
            return Ok(fs::write(sign, "")?);
        }
        remove_if_present(&sign)
    }

    /// Takes a name, which need not have a session yet. Fails if another run of `bh` holds it.
    pub async fn take(&self, place: &SessionPlace) -> Result<Hold> {
        let Some(mut ledger) = self.ledger(place, LEDGER_PATIENCE).await? else {
            return Err(InUse).context(place.in_use());
        };
        let head = Head::read(&self.bucket, place).await?;
        if !is_own(&ledger.entries, head.as_ref()) {
            self.require_free(place, head.as_ref()).await?;
            self.bring_up_to_date(place, &mut ledger, head.as_ref(), Detail::Baseline).await?;
        }
        let mut hold = self.hold(place, ledger, head)?;
        match hold.lease.write(hold.lease.contents.clone(), true).await {
            Err(error) if error.is::<TakenOver>() => return Err(InUse).context(place.in_use()),
            written => written?,
        }
        remove_if_present(&place.file(file_names::HELD_ELSEWHERE))?;
        Ok(hold)
    }

    /// Holds a name that was made up just now, for which the bucket need not be asked.
    pub async fn take_new(&self, place: &SessionPlace) -> Result<Hold> {
        self.hold(place, Ledger::open(&ledger_path(place)).await?, None)
    }

    /// Finishes for each process of this machine that has ended without letting go. Returns why any was not sent.
    pub async fn release_abandoned(&self) -> Result<Vec<anyhow::Error>> {
        let mut unsent = Vec::new();
        for path in self.local_paths()? {
            let Some(place) = SessionPlace::at(&self.folder, &path)? else { continue };
            let released = self.release_if_abandoned(&place).await;
            unless_damaged(released, |error| unsent.push(error.context(format!("send the session {}", place.name))))?;
        }
        Ok(unsent)
    }

    async fn release_if_abandoned(&self, place: &SessionPlace) -> Result<()> {
        let ledger = self.ledger(place, Duration::ZERO).await?;
        let Some(mut ledger) = ledger.filter(|ledger| ledger.entries.open_hold.is_some()) else { return Ok(()) };
        let head = Head::read(&self.bucket, place).await?;
        if is_own(&ledger.entries, head.as_ref()) {
            return self.hold(place, ledger, head)?.release().await;
        }
        self.bring_up_to_date(place, &mut ledger, head.as_ref(), Detail::State).await
    }

    fn hold(&self, place: &SessionPlace, mut ledger: Ledger<SessionEntry>, head: Option<Object<Head>>) -> Result<Hold> {
        let token = ledger.entries.open_hold.get_or_insert_with(RandomId::new).clone();
        ledger.save()?;
        let version = head.as_ref().map(|head| head.version.clone());
        let contents = head.map(|head| head.content.contents).unwrap_or_default();
        let mut uploaded = ledger.entries.mirrored.clone();
        // The process died between a write of the head and that of the ledger, whose files may be deleted by now.
        if uploaded.contents.files() != contents.files() {
            uploaded = Mirrored::default();
        }
        let lease = Lease {
            bucket: self.bucket.clone(),
            place: place.clone(),
            holder: Holder::with_token(token),
            term: self.term,
            version,
            contents,
            renewed: None,
        };
        Ok(Hold { ledger, lease, uploaded })
    }

    async fn require_free(&self, place: &SessionPlace, head: Option<&Object<Head>>) -> Result<()> {
        let Some(head) = head.filter(|head| head.content.is_held) else { return Ok(()) };
        if self.bucket.now().await? >= head.written + self.term {
            return Ok(());
        }
        let user = head.content.holder.user.as_ref().map(|user| format!(", of {}", shorten(user, MAX_USER_CHARS)));
        let message = format!("the session {} is in use by another bh{}", place.name, user.unwrap_or_default());
        let lapse = duration(self.term);
        let hint = format!("wait for that one; if it has died, its hold lapses in {lapse}");
        Err(InUse).context(Failure::failed(message).hint(hint))
    }

    async fn bring_up_to_date(
        &self,
        place: &SessionPlace,
        ledger: &mut Ledger<SessionEntry>,
        head: Option<&Object<Head>>,
        detail: Detail,
    ) -> Result<()> {
        let known = &ledger.entries;
        let may_have_unsent = known.open_hold.is_some() || known.mirrored.contents.state.is_none();
        if may_have_unsent && known.mirrored.has_unsent(place)? {
            self.set_aside(place)?;
        }
        ledger.entries.open_hold = None;
        ledger.save()?;

        let nothing = Contents::default();
        let stored = head.map_or(&nothing, |head| &head.content.contents);
        let fetched = self.fetch_files(place, stored, &mut ledger.entries.mirrored, detail).await;
        ledger.save()?;
        fetched.with_context(|| format!("fetch {}", self.bucket.describe(&Head::key(place))))
    }

    async fn fetch_files(
        &self,
        place: &SessionPlace,
        stored: &Contents,
        mirrored: &mut Mirrored,
        detail: Detail,
    ) -> Result<()> {
        let Some(state) = &stored.state else {
            *mirrored = Mirrored::default();
            return place.remove();
        };
        let files = SessionFiles { bucket: &self.bucket, place };
        files.take_state(state, stored, mirrored)?;
        if detail >= Detail::Conversation {
            files.fetch_conversation(stored.conversation.as_ref(), mirrored).await?;
        }
        if detail >= Detail::Baseline {
            files.fetch_baseline(stored.baseline.as_ref(), mirrored).await?;
        }
        Ok(())
    }

    /// The session has gone on elsewhere, so what this machine did not send can no longer be part of it.
    fn set_aside(&self, place: &SessionPlace) -> Result<()> {
        let aside = self.folder.open(&format!("unsent/{}-{}", place.name, random_hex::<4>()))?;
        place.copy_files_to(&aside)?;
        let name = &place.name;
        let aside = aside.display();
        self.printer.warn(format!("the store's session {name} lacks some of this machine's, which is now in {aside}"));
        Ok(())
    }

    /// The path of each session that has a ledger here.
    fn local_paths(&self) -> Result<BTreeSet<String>> {
        let mut paths = BTreeSet::new();
        for kind in StoreKind::ALL.map(StoreKind::folder_name) {
            for install in fs::read_dir(self.folder.open(kind)?)? {
                let install = install?;
                if !install.file_type()?.is_dir() {
                    continue;
                }
                for entry in fs::read_dir(install.path())? {
                    if let Some(name) = entry?.file_name().to_string_lossy().strip_suffix(EXTENSION) {
                        paths.insert(format!("{kind}/{}/{name}", install.file_name().display()));
                    }
                }
            }
        }
        Ok(paths)
    }

    /// This is `None` if another process of this machine has held the session for all of `patience`.
    async fn ledger(&self, place: &SessionPlace, patience: Duration) -> Result<Option<Ledger<SessionEntry>>> {
        let deadline = Instant::now() + patience;
        let is_held = |entry: &SessionEntry| entry.open_hold.is_some() && Instant::now() >= deadline;
        Ledger::open_unless(&ledger_path(place), is_held).await
    }
}

/// The ledger lies beside the session's folder, since it must outlast that until the bucket has deleted its own.
fn ledger_path(place: &SessionPlace) -> PathBuf {
    place.folder().with_extension("json")
}

/// Whether a process of this machine has left a hold open, and nobody has had the session since.
fn is_own(known: &SessionEntry, head: Option<&Object<Head>>) -> bool {
    let Some(token) = &known.open_hold else { return false };
    match head {
        Some(head) => head.content.holder.token == *token,
        None => known.mirrored.contents.state.is_none(),
    }
}

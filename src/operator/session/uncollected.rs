//! The runs whose work has not been collected, and the ways to fetch it or give it up.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use futures::TryFutureExt;
use jiff::Timestamp;
use serde::Serialize;

use super::active::ActiveSession;
use super::checkpoints::Checkpoints;
use super::ending::SessionEnd;
use super::local_store::{InstallFolder, LocalStore};
use super::options::{Afterwards, SessionServices, SessionStart};
use super::place::{SessionPlace, StoreKind};
use super::store::{SessionName, SessionStore};
use crate::operator::changes::{ChangeSet, ChangeSetStore};
use crate::operator::folders::StateFolder;
use crate::operator::ui::Failure;
use crate::shared::ids::ClaimName;
use crate::shared::kube::SandboxClaim;
use crate::shared::signals::Signals;

/// A run that has a folder in a sandbox, and has not brought the changes back.
#[derive(Debug, Serialize)]
pub struct UncollectedRun {
    pub claim: ClaimName,
    pub namespace: String,
    pub folder: PathBuf,
    pub since: Timestamp,
    /// A `bh` is still at work on it, and will collect it.
    pub running: bool,
    /// The session's name, if it has one.
    pub session: Option<SessionName>,
    /// Another machine has begun it, so this one may lack its baseline.
    #[serde(skip)]
    pub is_from_elsewhere: bool,
    #[serde(skip)]
    store: LocalStore,
    #[serde(skip)]
    name_in_store: SessionName,
}

impl UncollectedRun {
    /// The runs of every install, oldest first. `warn` hears of each record that cannot be read.
    pub fn all(state: &StateFolder, mut warn: impl FnMut(anyhow::Error)) -> Result<Vec<Self>> {
        let mut runs = Vec::new();
        for store in LocalStore::all(state)? {
            for name in store.names()? {
                match Self::at(&store.place(&name)) {
                    Ok(run) => runs.extend(run),
                    Err(error) => warn(error),
                }
            }
        }
        runs.sort_by_key(|run| run.since);
        Ok(runs)
    }

    pub fn at(place: &SessionPlace) -> Result<Option<Self>> {
        let store = place.store();
        let name = &place.name;
        let Some(state) = store.read(name)? else { return Ok(None) };
        let (Some(sandbox), Some(folder), Some(uncollected)) = (state.sandbox, state.folder, state.uncollected) else {
            return Ok(None);
        };
        Ok(Some(Self {
            claim: sandbox.claim,
            namespace: uncollected.namespace,
            folder,
            since: uncollected.since,
            running: store.is_locked(name)?,
            session: (store.kind() == StoreKind::Sessions).then(|| name.clone()),
            is_from_elsewhere: state.is_folder_elsewhere,
            store,
            name_in_store: name.clone(),
        }))
    }

    pub fn place(&self) -> SessionPlace {
        self.store.place(&self.name_in_store)
    }

    pub fn install(&self) -> InstallFolder {
        self.store.install()
    }

    /// Collects the work, and ends the run as it would have ended itself.
    pub async fn recover(&self, services: SessionServices<'_>, signals: &mut Signals) -> Result<SessionEnd> {
        let start = self.take()?;
        let Some(claim) = signals.interrupt(services.control.own_claim(&start.state).err_into()).await? else {
            signals.interrupt(self.require_same_install(&start, &services)).await?;
            let salvaged = give_up(start, &(services.open_change_sets)()?)?;
            return Ok(SessionEnd::of_lost_sandbox(&self.claim, salvaged));
        };
        let mut session = signals.interrupt(reopen(&claim, start, services)).await?;
        session.load_work()?;
        Ok(session.collect_and_close(signals).await)
    }

    /// Takes the run off the record without looking for its sandbox. Returns its last checkpoint, which stays.
    pub fn forget(&self, sets: &ChangeSetStore) -> Result<Option<ChangeSet>> {
        give_up(self.take()?, sets)
    }

    pub fn last_checkpoint(&self, sets: &ChangeSetStore) -> Result<Option<ChangeSet>> {
        let Some(state) = self.store.read(&self.name_in_store)? else { return Ok(None) };
        Checkpoints { sets, state: &state }.newest()
    }

    fn take(&self) -> Result<SessionStart> {
        let stored = self.store.lock(&self.name_in_store)?;
        let state = stored.state()?.filter(|state| state.uncollected.is_some());
        let state = state.with_context(|| format!("the work in claim {} was collected meanwhile", self.claim))?;
        let afterwards = if self.session.is_some() {
            Afterwards::Continue
        } else if state.uncollected.as_ref().is_some_and(|uncollected| uncollected.keep) {
            Afterwards::Keep
        } else {
            Afterwards::Release
        };
        Ok(SessionStart::new(state, Some(stored), afterwards))
    }

    /// The same context and namespace can lead to another cluster, where a missing claim proves nothing.
    async fn require_same_install(&self, start: &SessionStart, services: &SessionServices<'_>) -> Result<()> {
        let recorded = start.state.uncollected.as_ref().and_then(|uncollected| uncollected.namespace_uid.as_ref());
        if recorded.is_none() || recorded == services.control.namespace_uid().await?.as_ref() {
            return Ok(());
        }
        let Self { claim, namespace, .. } = self;
        let failure = Failure::undetermined(format!(
            "this cluster does not have the namespace {namespace} that claim {claim} was made in"
        ));
        bail!(failure.hint(format!("choose that cluster, or `bh changes drop {claim}` if the install was removed")))
    }
}

async fn reopen<'a>(
    claim: &SandboxClaim,
    start: SessionStart,
    services: SessionServices<'a>,
) -> Result<ActiveSession<'a>> {
    if let Some(sandbox) = services.control.sandbox_of(claim).await? {
        services.wake(&sandbox).await?;
    }
    ActiveSession::connect(start, services).await
}

/// The checkpoints are kept first, since nothing would keep them once the record is gone.
fn give_up(start: SessionStart, sets: &ChangeSetStore) -> Result<Option<ChangeSet>> {
    let SessionStart { mut state, stored, afterwards, .. } = start;
    let salvaged = Checkpoints { sets, state: &state }.keep()?;
    state.uncollected = None;
    match stored {
        Some(stored) if afterwards == Afterwards::Continue => stored.save_state(&state)?,
        Some(stored) => stored.remove()?,
        None => {}
    }
    Ok(salvaged)
}

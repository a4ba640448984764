//! The life of one session's sandboxes.
//!
//! The Kubernetes API is asked when a sandbox is made, first used or lost, and never for each command.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use super::access::ClusterAccess;
use super::claim_state::{ClaimedPod, status_report};
use super::claims::{Claims, not_found};
use super::connections::Connections;
use super::error::SandboxError;
use super::sandboxd::Sandboxd;
use super::session::Session;
use crate::shared::claims::Occupant;
use crate::shared::config::BrainConfig;
use crate::shared::ids::ClaimName;
use crate::shared::kube::Kube;
use crate::shared::role::RoleName;
use crate::shared::text::causes;
use crate::shared::tools::SandboxStatusReport;

/// How long a lost sandbox has to come back.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(60);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Sandboxes {
    pub config: BrainConfig,
    pub session: Session,
    occupant: Occupant,
    access: ClusterAccess,
    connections: Connections,
    /// The claims that this process has made and not deleted.
    created: Mutex<HashMap<ClaimName, Creation>>,
    /// The deletions that `start_deleting` has begun, which would be lost if the process ended first.
    deletions: TaskTracker,
    /// Held from a creation to its count. Parallel creations would each count the other against the ceilings.
    counting: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Creation {
    /// Nobody else knows the claim's name.
    Unfinished,
    /// The caller has learned the claim's name.
    Announced,
}

/// Deletes the claim of a creation that is cancelled. Nobody knows its name, yet its session would renew it.
struct DiscardOnCancel<'a> {
    claims: &'a Claims<'a>,
    name: Option<ClaimName>,
}

impl DiscardOnCancel<'_> {
    fn disarm(mut self) {
        self.name = None;
    }
}

impl Drop for DiscardOnCancel<'_> {
    fn drop(&mut self) {
        if let Some(name) = self.name.take() {
            tokio::spawn(self.claims.discard(name));
        }
    }
}

impl Sandboxes {
    pub fn new(config: BrainConfig, session: Session, access: ClusterAccess) -> Self {
        Self {
            config,
            session,
            occupant: Occupant::Hands,
            access,
            connections: Connections::default(),
            created: Mutex::default(),
            deletions: TaskTracker::new(),
            counting: tokio::sync::Mutex::default(),
        }
    }

    /// The same session's sandboxes of `role` for another occupant. No operator is told of these.
    pub fn for_occupant(&self, occupant: Occupant, role: RoleName) -> Self {
        let mut config = BrainConfig { role, ..self.config.clone() };
        // That ceiling holds the model back, and it is the operator who decides how many of these there are.
        config.limits.sandboxes_per_session = usize::MAX;
        let session = Session { role, supervised: false, pinned: None, ..self.session.clone() };
        Self { occupant, ..Self::new(config, session, self.access.clone()) }
    }

    pub fn kube(&self) -> Result<&Kube, SandboxError> {
        self.access.kube()
    }

    /// Opens the two connections to the API server that a creation uses at once. The first call reports any error.
    pub async fn warm_up(&self) {
        if let Ok(claims) = self.claims() {
            let _ = tokio::join!(claims.names(), claims.names());
        }
    }

    /// Reads a name that the model gave. One that no claim can have is simply not found.
    pub fn parse_name(&self, name: &str) -> Result<ClaimName, SandboxError> {
        name.parse().map_err(|_| not_found(&self.config, name))
    }

    /// The names of the session's claims.
    pub async fn held(&self) -> Result<Vec<String>, SandboxError> {
        Ok(self.claims()?.names().await?)
    }

    /// The claim that this process works in, if it knows of just one. An earlier process may have made others.
    pub fn only_known(&self) -> Option<ClaimName> {
        let created = self.created.lock().unwrap();
        created.keys().chain(&self.session.pinned).exactly_one().ok().cloned()
    }

    /// Claims a sandbox that deletes itself after `lifetime` unless it is renewed, and waits until it is ready.
    pub async fn create(&self, ready_within: Duration, lifetime: Duration) -> Result<ClaimName, SandboxError> {
        let claims = self.claims()?;
        let name = ClaimName::random();
        let guard = DiscardOnCancel { claims: &claims, name: Some(name.clone()) };
        let outcome = self.claim_and_connect(&claims, &name, ready_within, lifetime).await;
        guard.disarm();
        let Err(failure) = outcome else {
            self.created.lock().unwrap().insert(name.clone(), Creation::Announced);
            tracing::debug!("claimed {name}");
            return Ok(name);
        };
        match self.delete(&name).await {
            Ok(()) => Err(failure),
            Err(error) => {
                tracing::warn!(error = causes(&error), "claim {name} stays until it expires");
                Err(SandboxError::ClaimLeftBehind { claim: name, failure: Box::new(failure) })
            }
        }
    }

    /// Like `create`, but waits for up to `queue_time` while the install is at its ceiling.
    pub async fn create_when_there_is_room(
        &self,
        queue_time: Duration,
        ready_within: Duration,
        lifetime: Duration,
    ) -> Result<ClaimName, SandboxError> {
        let deadline = Instant::now() + queue_time;
        loop {
            match self.create(ready_within, lifetime).await {
                Err(SandboxError::InstallCeiling { .. }) if Instant::now() < deadline => {}
                outcome => return outcome,
            }
            // Each attempt uses up a warm sandbox, so the next is made only once it can succeed.
            self.claims()?.wait_for_room(deadline.saturating_duration_since(Instant::now())).await?;
        }
    }

    async fn claim_and_connect(
        &self,
        claims: &Claims<'_>,
        name: &ClaimName,
        ready_within: Duration,
        lifetime: Duration,
    ) -> Result<(), SandboxError> {
        let counting = self.counting.lock().await;
        self.created.lock().unwrap().insert(name.clone(), Creation::Unfinished);
        let stored = claims.create(name, lifetime).await?;
        let version = stored.as_ref().and_then(|claim| claim.metadata.resource_version.clone());
        // Counting after the creation cannot admit one too many, whatever other sessions do meanwhile.
        let check_ceilings = async {
            let count = claims.count(name, version.as_deref()).await;
            drop(counting);
            count?.check(&self.config.limits)
        };
        let ((), pod) = tokio::try_join!(check_ceilings, claims.wait_ready(name, stored, ready_within))?;
        // The connection opens while the answer travels to the caller.
        let endpoint = self.access.endpoint(pod.address)?;
        self.connections.open_in_background(name.clone(), endpoint, pod.name, self.config.limits.settle_time());
        Ok(())
    }

    /// The claim's connection, which is opened if there is none yet.
    pub async fn get(&self, name: &ClaimName) -> Result<Arc<Sandboxd>, SandboxError> {
        match self.connections.get(name).await {
            Some(sandboxd) => Ok(sandboxd),
            None => self.reconnect(name).await,
        }
    }

    /// Connects to whichever pod serves the claim now.
    pub async fn reconnect(&self, name: &ClaimName) -> Result<Arc<Sandboxd>, SandboxError> {
        let claims = self.claims()?;
        let deadline = Instant::now() + RECOVERY_TIMEOUT;
        loop {
            let pod = claims.wait_ready(name, None, RECOVERY_TIMEOUT).await?;
            match self.connect_if_healthy(&pod).await {
                Ok(sandboxd) => {
                    self.connections.insert(name.clone(), sandboxd.clone());
                    return Ok(sandboxd);
                }
                // The claim's status lags behind its pod.
                Err(error) if error.is_lost() && Instant::now() < deadline => {
                    tracing::info!(error = causes(&error), "retrying to connect to {name}");
                    sleep(RECONNECT_PAUSE).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Reconnects if need be, and fails if the pod was replaced. A sandbox's files outlast a crash, but not their pod.
    pub async fn reconnect_to_same_pod(&self, name: &ClaimName) -> Result<Arc<Sandboxd>, SandboxError> {
        let earlier = self.connections.get(name).await;
        // A pod that is being ended is no longer ready, and yet its work can still be fetched.
        if let Some(earlier) = &earlier
            && earlier.confirm_running().await.is_ok()
        {
            return Ok(earlier.clone());
        }
        let current = self.reconnect(name).await?;
        if earlier.is_some_and(|earlier| earlier.pod_uid != current.pod_uid) {
            return Err(SandboxError::Replaced);
        }
        Ok(current)
    }

    /// Finds out what happened to a sandbox that stopped answering, and reconnects for the next call.
    pub async fn explain(&self, name: &ClaimName, earlier: &Sandboxd, error: SandboxError) -> SandboxError {
        if !error.is_lost() {
            return error;
        }
        tracing::info!(error = causes(&error), "reconnecting to {name}");
        let current = match self.reconnect(name).await {
            Ok(current) => current,
            Err(error) => return error,
        };
        if current.pod_uid != earlier.pod_uid {
            return SandboxError::Replaced;
        }
        match current.is_restart_of(earlier).await {
            Ok(true) => SandboxError::Crashed { memory: self.config.limits.memory.clone() },
            Ok(false) => SandboxError::Reconnected { loss: Box::new(error) },
            Err(error) => error,
        }
    }

    /// Checks that a call which has run out of time was only slow. A sandbox that dies may just fall silent.
    pub async fn confirm_timeout(&self, name: &ClaimName, sandboxd: &Sandboxd) -> Result<(), SandboxError> {
        let Err(error) = sandboxd.confirm_running().await else { return Ok(()) };
        match self.explain(name, sandboxd, error).await {
            // The call itself may have kept the sandbox too busy to answer.
            SandboxError::Reconnected { .. } => Ok(()),
            error => Err(error),
        }
    }

    pub async fn status(&self, name: &ClaimName) -> Result<SandboxStatusReport, SandboxError> {
        Ok(status_report(&self.claims()?.get(name).await?))
    }

    /// Deletes the claim, and waits until it is gone.
    pub async fn delete(&self, name: &ClaimName) -> Result<(), SandboxError> {
        let claims = self.claims()?;
        let claim = claims.get(name).await?;
        self.connections.remove(name);
        claims.delete(&claim).await?;
        self.created.lock().unwrap().remove(name);
        tracing::debug!("deleted {name}");
        Ok(())
    }

    /// Asks for the deletion of a claim that this process made, and waits for nothing. Any other claim is left alone.
    pub fn start_deleting(&self, name: ClaimName) {
        let is_own = self.created.lock().unwrap().remove(&name).is_some();
        if is_own && let Ok(claims) = self.claims() {
            self.deletions.spawn(claims.discard(name));
        }
    }

    /// Deletes the claims that an earlier process has left.
    pub async fn delete_leftovers(&self) -> Result<(), SandboxError> {
        let claims = self.claims()?;
        let names = claims.names().await?;
        join_all(names.iter().filter_map(|name| name.parse().ok()).map(|name| claims.discard(name))).await;
        Ok(())
    }

    /// Deletes the claims that this process made and that nothing else will delete.
    ///
    /// Each takes one request, because Claude Code gives an MCP server 500 ms to stop.
    pub async fn release_created(&self) {
        self.deletions.close();
        tokio::join!(self.delete_orphans(), self.deletions.wait());
    }

    async fn delete_orphans(&self) {
        let mut orphans = std::mem::take(&mut *self.created.lock().unwrap());
        if self.session.supervised {
            orphans.retain(|_, creation| *creation == Creation::Unfinished);
        }
        if orphans.is_empty() {
            return;
        }
        let Ok(kube) = self.kube() else { return };
        let claims = Claims::new(&kube.with_timeout(RELEASE_TIMEOUT), &self.config, &self.session.id, self.occupant);
        join_all(orphans.into_keys().map(|name| claims.discard(name))).await;
    }

    async fn connect_if_healthy(&self, pod: &ClaimedPod) -> Result<Arc<Sandboxd>, SandboxError> {
        let endpoint = self.access.endpoint(pod.address)?;
        let sandboxd = Sandboxd::connect(endpoint, &pod.name, self.config.limits.settle_time()).await?;
        // A sandboxd that is shutting down still takes connections, but no longer tells its uptime.
        sandboxd.uptime().await?;
        Ok(sandboxd)
    }

    fn claims(&self) -> Result<Claims<'_>, SandboxError> {
        Ok(Claims::new(self.kube()?, &self.config, &self.session.id, self.occupant))
    }
}

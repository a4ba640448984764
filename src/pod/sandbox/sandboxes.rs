//! The sandboxes of one session. The Kubernetes API is asked when one is made, first used or lost, never per command.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::sandboxd::{Endpoint, Lost, Sandboxd};
use crate::shared::config;
use crate::shared::config::BrainConfig;
use crate::shared::env::env_var;
use crate::shared::kube::{Kube, Select};
use crate::shared::names;
use crate::shared::random::random_hex;
use crate::shared::text::{duration, join};
use crate::shared::untyped::claims;
use crate::shared::untyped::{ApiError, Object, kinds};

const RECOVERY: Duration = Duration::from_secs(60);
const REPLACED: &str = "The sandbox was replaced by a new pod, and this call did not complete. Its processes are gone, and so are its files unless the operator gave it a volume. You can use the new one under the same name.";

#[derive(Clone, Debug)]
pub struct Session {
    pub id: String,
    /// The operator's `bh` renews this session's claims, and the brain releases them.
    pub supervised: bool,
    /// The claim that holds the user's work.
    pub pinned: Option<String>,
}

impl Session {
    pub const ID_VARIABLE: &str = "BH_SESSION";
    pub const PINNED_VARIABLE: &str = "BH_SANDBOX";

    /// A bare `claude -p` has Claude Code's own id, which survives a restart of the MCP server.
    pub fn from_environment(named: Option<String>) -> Self {
        let given = env_var(Self::ID_VARIABLE);
        let claudes = named.or_else(|| env_var("CLAUDE_CODE_SESSION_ID")).filter(|id| names::is_session_id(id));
        Self {
            pinned: env_var(Self::PINNED_VARIABLE),
            supervised: given.is_some(),
            id: given.or(claudes).unwrap_or_else(random_hex::<16>),
        }
    }
}

/// It may still be in the making.
type Connection = Shared<BoxFuture<'static, Option<Arc<Sandboxd>>>>;

pub struct Sandboxes {
    pub config: BrainConfig,
    pub session: Session,
    kube: OnceLock<Kube>,
    connections: Mutex<HashMap<String, Connection>>,
    /// The claims that this process made, and whether the caller learned the name.
    created: Mutex<HashMap<String, bool>>,
    /// Parallel creations would each count the other against the ceilings.
    counting: tokio::sync::Mutex<()>,
}

/// Deletes the claim of a creation that is cancelled. Nobody knows its name, yet its session would renew it.
struct Unannounced<'a>(Option<(&'a Kube, &'a Value)>);

impl Drop for Unannounced<'_> {
    fn drop(&mut self) {
        if let Some((kube, claim)) = self.0 {
            let (kube, claim) = (kube.clone(), claim.clone());
            tokio::spawn(async move { kube.delete(kinds::CLAIM, &claim).await });
        }
    }
}

impl Sandboxes {
    pub fn new(config: BrainConfig, session: Session) -> Self {
        Self {
            config,
            session,
            kube: OnceLock::new(),
            connections: Mutex::default(),
            created: Mutex::default(),
            counting: Default::default(),
        }
    }

    /// Made on first use, so that listing the tools needs no cluster.
    pub fn kube(&self) -> Result<&Kube> {
        if let Some(kube) = self.kube.get() {
            return Ok(kube);
        }
        let kube = Kube::in_cluster()?;
        Ok(self.kube.get_or_init(|| kube))
    }

    /// Opens the two connections that a creation uses at once. The first call reports any error.
    pub async fn warm_up(&self) {
        let Ok(kube) = self.kube() else { return };
        let selector = names::session_selector(&self.session.id);
        let list = || kube.list_metadata(kinds::CLAIM, &self.config.namespace, Select::Labels(&selector));
        let _ = tokio::join!(list(), list());
    }

    fn is_ours(&self, claim: &Value) -> bool {
        claim.label(names::SESSION_LABEL) == Some(&self.session.id) && !claim.is_terminating()
    }

    /// The same words for another session's claim as for none, so that names cannot be probed.
    fn not_found(&self, name: &str) -> anyhow::Error {
        anyhow!(
            "Sandbox claim '{name}' is not found in namespace '{}'. It has expired (a sandbox lives at most {}), was deleted, or is not this session's. Create a new sandbox.",
            self.config.namespace,
            duration(self.config.limits.lifetime_seconds as i64)
        )
    }

    async fn claim(&self, name: &str) -> Result<Value> {
        ensure!(names::is_session_id(name), self.not_found(name));
        let claim = self.kube()?.get(kinds::CLAIM, &self.config.namespace, name).await?;
        claim.filter(|claim| self.is_ours(claim)).ok_or_else(|| self.not_found(name))
    }

    pub async fn create(&self, ready_within: Duration, seconds: u64) -> Result<String> {
        let name = format!("sandbox-claim-{}", random_hex::<4>());
        let manifest = claims::manifest(&self.config.namespace, &name, &self.session.id, seconds);
        let made = async {
            let counting = self.counting.lock().await;
            self.created.lock().unwrap().insert(name.clone(), false);
            let written = match self.kube()?.create(kinds::CLAIM, &manifest).await {
                // A repeat after a lost reply meets its own first attempt.
                Err(error) if !ApiError::has_code(&error, 409) => return Err(error),
                written => written.ok(),
            };
            // Counting after the creation cannot admit one too many, whatever other sessions do meanwhile.
            let version = written.as_ref().map(|claim| claim.text("/metadata/resourceVersion").to_owned());
            let counted = async { (self.check_ceilings(&name, version.as_deref()).await, drop(counting)).0 };
            let ((), (pod, endpoint)) = tokio::try_join!(counted, self.ready(&name, written, ready_within))?;
            // Made while the answer travels. If it fails, the first call connects again and says why.
            let connection = async move { Sandboxd::connect(endpoint, &pod).await.ok() }.boxed().shared();
            tokio::spawn(connection.clone());
            self.connections.lock().unwrap().insert(name.clone(), connection);
            Ok(())
        };
        let mut unannounced = Unannounced(Some((self.kube()?, &manifest)));
        let made = made.await;
        unannounced.0 = None;
        let Err(error) = made else {
            self.created.lock().unwrap().insert(name.clone(), true);
            return Ok(name);
        };
        match self.delete(&name).await {
            Ok(()) => Err(error),
            Err(_) => Err(anyhow!("{error:#} (its claim {name}, if there is one, goes when it expires)")),
        }
    }

    async fn check_ceilings(&self, new: &str, version: Option<&str>) -> Result<()> {
        let limits = &self.config.limits;
        let claims = self
            .kube()?
            .list_metadata(kinds::CLAIM, &self.config.namespace, version.map_or(Select::All, Select::AllSince))
            .await?;
        let (session, install) = (limits.sandboxes_per_session, limits.sandboxes_per_install);
        let held: Vec<&str> =
            claims.iter().filter(|claim| self.is_ours(claim)).map(Object::name).filter(|name| *name != new).collect();
        ensure!(
            held.len() < session,
            "The operator allows {session} sandboxes per session. Reuse or delete one of: {}",
            join(held)
        );
        ensure!(
            claims.len() <= install,
            "The operator allows {install} sandboxes in this install, and all are in use. Reuse one, or try later."
        );
        Ok(())
    }

    /// The name and endpoint of the claim's pod, once it is ready.
    async fn ready(&self, name: &str, written: Option<Value>, within: Duration) -> Result<(String, Endpoint)> {
        ensure!(names::is_session_id(name), self.not_found(name));
        let mut state = String::new();
        let settled = |found: &[Value]| match found.first().filter(|claim| self.is_ours(claim)) {
            None => Some(Err(self.not_found(name))),
            Some(claim) if claim.condition("Ready")["reason"] == "ClaimExpired" => Some(Err(self.not_found(name))),
            Some(claim) => {
                state = claims::state(claim);
                claims::settled(claim)
            }
        };
        let (namespace, select) = (&self.config.namespace, Select::Name(name));
        let settled = self.kube()?.wait_from(written, kinds::CLAIM, namespace, select, within, settled).await?;
        let (pod, address) = settled
            .ok_or_else(|| anyhow!("sandbox {name} was not ready within {} s ({state})", within.as_secs()))??;
        Ok((pod, Endpoint { address, token: Some(config::token()?) }))
    }

    /// Whatever pod serves the claim now.
    pub async fn reconnect(&self, name: &str) -> Result<Arc<Sandboxd>> {
        let deadline = Instant::now() + RECOVERY;
        loop {
            let (pod, endpoint) = self.ready(name, None, RECOVERY).await?;
            let healthy = async {
                let sandbox = Sandboxd::connect(endpoint, &pod).await?;
                // One that is shutting down still takes connections.
                sandbox.uptime().await.map(|_| sandbox)
            };
            match healthy.await {
                Ok(sandbox) => {
                    let connection = std::future::ready(Some(sandbox.clone())).boxed().shared();
                    self.connections.lock().unwrap().insert(name.to_owned(), connection);
                    return Ok(sandbox);
                }
                // The claim's status lags behind its pod.
                Err(error) if error.is::<Lost>() && Instant::now() < deadline => {
                    sleep(Duration::from_millis(250)).await
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn known(&self, name: &str) -> Option<Arc<Sandboxd>> {
        let connection = self.connections.lock().unwrap().get(name).cloned();
        connection?.await
    }

    /// For the files, which outlast a crash but not their pod.
    pub async fn reconnect_to_same_pod(&self, name: &str) -> Result<Arc<Sandboxd>> {
        let (known, current) = (self.known(name).await, self.reconnect(name).await?);
        ensure!(known.is_none_or(|known| known.pod_uid == current.pod_uid), REPLACED);
        Ok(current)
    }

    pub async fn get(&self, name: &str) -> Result<Arc<Sandboxd>> {
        match self.known(name).await {
            Some(sandbox) => Ok(sandbox),
            None => self.reconnect(name).await,
        }
    }

    /// Names what happened to a sandbox that stopped answering, and reconnects for the next call.
    pub async fn explain(&self, name: &str, old: &Sandboxd, error: anyhow::Error) -> anyhow::Error {
        if !error.is::<Lost>() {
            return error;
        }
        match self.reconnect(name).await {
            Err(error) => error,
            Ok(new) if new.pod_uid != old.pod_uid => anyhow!(REPLACED),
            Ok(new) if new.is_restart_of(old).await.unwrap_or(false) => anyhow!(
                "The sandbox crashed and restarted, and this call did not complete. The usual cause is running out of memory: the operator allows {}, files included. Its processes are gone.",
                self.config.limits.memory
            ),
            Ok(_) => anyhow!("{error:#}. The sandbox answers again; the call may or may not have taken effect."),
        }
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let claim = self.claim(name).await?;
        self.connections.lock().unwrap().remove(name);
        self.kube()?.delete_and_confirm(kinds::CLAIM, &claim, Duration::from_secs(30)).await?;
        self.created.lock().unwrap().remove(name);
        Ok(())
    }

    pub async fn status(&self, name: &str) -> Result<Value> {
        let claim = self.claim(name).await?;
        let (status, message) = match claim.condition("Ready") {
            ready if claim.is_ready() => ("SandboxReady", ready.text("/message").to_owned()),
            ready if ready["reason"] == "SandboxMissing" => ("SandboxNotFound", claims::state(&claim)),
            _ => ("SandboxNotReady", claims::state(&claim)),
        };
        Ok(json!({"status": status, "ready": claim.is_ready(), "message": message}))
    }

    /// Deletes the claims that this process made and that nothing else will, one request each: Claude Code allows 500 ms.
    pub async fn release_created(&self) {
        let created = std::mem::take(&mut *self.created.lock().unwrap());
        let Some(kube) = self.kube.get() else { return };
        let claims: Vec<Value> = created
            .iter()
            .filter(|(_, announced)| !(**announced && self.session.supervised))
            .map(|(name, _)| json!({"metadata": {"name": name, "namespace": self.config.namespace}}))
            .collect();
        let kube = kube.with_timeout(Duration::from_secs(5));
        for failed in futures::future::join_all(claims.iter().map(|claim| kube.delete(kinds::CLAIM, claim)))
            .await
            .into_iter()
            .filter_map(Result::err)
        {
            eprintln!("{failed:#}; it goes when it expires");
        }
    }
}

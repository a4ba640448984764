//! The sandboxes of one session. The Kubernetes API is asked when one is made, first used or lost, never per command.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::claims;
use super::sandboxd::{Endpoint, Lost, Sandboxd};
use crate::cluster::{ApiError, Kube, Object, Select, kinds};
use crate::config::brain::{self, BrainConfig};
use crate::config::{names, variable};
use crate::report::text::{duration, random_hex};

const RECOVERY: Duration = Duration::from_secs(60);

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
        let given = variable(Self::ID_VARIABLE);
        let claudes = named.or_else(|| variable("CLAUDE_CODE_SESSION_ID")).filter(|id| names::is_session_id(id));
        Self {
            pinned: variable(Self::PINNED_VARIABLE),
            supervised: given.is_some(),
            id: given.or(claudes).unwrap_or_else(random_hex::<16>),
        }
    }
}

pub struct Sandboxes {
    pub config: BrainConfig,
    pub session: Session,
    kube: OnceLock<Kube>,
    connected: Mutex<HashMap<String, Arc<Sandboxd>>>,
    created: Mutex<HashSet<String>>,
    /// Parallel creations would each count the other against the ceilings.
    counting: tokio::sync::Mutex<()>,
}

impl Sandboxes {
    pub fn new(config: BrainConfig, session: Session) -> Self {
        Self {
            config,
            session,
            kube: OnceLock::new(),
            connected: Mutex::default(),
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
            self.created.lock().unwrap().insert(name.clone());
            match self.kube()?.create(kinds::CLAIM, &manifest).await {
                // A repeat after a lost reply meets its own first attempt.
                Err(error) if !ApiError::has_code(&error, 409) => return Err(error),
                _ => {}
            }
            // Counting after the creation cannot admit one too many, whatever other sessions do meanwhile.
            let counted = async move { (self.check_ceilings().await, drop(counting)).0 };
            tokio::try_join!(counted, self.connect(&name, ready_within))
        };
        let Err(error) = made.await else {
            return Ok(name);
        };
        match self.delete(&name).await {
            Ok(()) => Err(error),
            Err(_) => Err(anyhow!("{error:#} (its claim {name}, if there is one, goes when it expires)")),
        }
    }

    async fn check_ceilings(&self) -> Result<()> {
        let limits = &self.config.limits;
        let claims = self.kube()?.list_metadata(kinds::CLAIM, &self.config.namespace, Select::All).await?;
        let (session, install) = (limits.sandboxes_per_session, limits.sandboxes_per_install);
        ensure!(
            claims.iter().filter(|claim| self.is_ours(claim)).count() <= session,
            "The operator allows {session} sandboxes per session. Reuse or delete one."
        );
        ensure!(
            claims.len() <= install,
            "The operator allows {install} sandboxes in this install, and all are in use. Reuse one, or try later."
        );
        Ok(())
    }

    async fn connect(&self, name: &str, within: Duration) -> Result<Arc<Sandboxd>> {
        ensure!(names::is_session_id(name), self.not_found(name));
        let (deadline, mut state) = (Instant::now() + within, String::new());
        loop {
            let settled = |found: &[Value]| match found.first().filter(|claim| self.is_ours(claim)) {
                None => Some(Err(self.not_found(name))),
                Some(claim) if claim.condition("Ready")["reason"] == "ClaimExpired" => Some(Err(self.not_found(name))),
                Some(claim) => {
                    state = claims::state(claim);
                    claims::settled(claim)
                }
            };
            let left = deadline.saturating_duration_since(Instant::now());
            let settled =
                self.kube()?.wait(kinds::CLAIM, &self.config.namespace, Select::Name(name), left, settled).await?;
            let (pod, address) = settled
                .ok_or_else(|| anyhow!("sandbox {name} was not ready within {} s ({state})", within.as_secs()))??;
            match Sandboxd::connect(Endpoint { address, token: Some(brain::token()?) }, &pod).await {
                Ok(sandbox) => {
                    self.connected.lock().unwrap().insert(name.to_owned(), sandbox.clone());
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

    pub async fn get(&self, name: &str) -> Result<Arc<Sandboxd>> {
        let known = self.connected.lock().unwrap().get(name).cloned();
        match known {
            Some(sandbox) => Ok(sandbox),
            None => self.connect(name, RECOVERY).await,
        }
    }

    /// Names what happened to a sandbox that stopped answering, and reconnects for the next call.
    pub async fn explain(&self, name: &str, old: &Sandboxd, error: anyhow::Error) -> anyhow::Error {
        if !error.is::<Lost>() {
            return error;
        }
        match self.connect(name, RECOVERY).await {
            Err(error) => error,
            Ok(new) if new.pod_uid != old.pod_uid => anyhow!(
                "The sandbox was replaced by a new pod, and this call did not complete. Its processes are gone, and so are its files unless the operator gave it a volume. You can use the new one under the same name."
            ),
            Ok(new) if new.started > old.started + Duration::from_secs(1) => anyhow!(
                "The sandbox crashed and restarted, and this call did not complete. The usual cause is running out of memory: the operator allows {}, files included. Its processes are gone.",
                self.config.limits.memory
            ),
            Ok(_) => anyhow!("{error:#}. The sandbox answers again; the call may or may not have taken effect."),
        }
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let claim = self.claim(name).await?;
        self.connected.lock().unwrap().remove(name);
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

    /// Deletes the claims that this process made, one request each: Claude Code allows 500 ms.
    pub async fn release_created(&self) {
        let created = std::mem::take(&mut *self.created.lock().unwrap());
        let Some(kube) = self.kube.get() else { return };
        let claims: Vec<Value> = created
            .iter()
            .map(|name| json!({"metadata": {"name": name, "namespace": self.config.namespace}}))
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

//! One session's SandboxClaims in the Kubernetes API.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;

use super::ceilings::ClaimCount;
use super::claim_state::{ClaimState, ClaimedPod, describe};
use super::error::SandboxError;
use crate::shared::claims::Occupant;
use crate::shared::config::BrainConfig;
use crate::shared::ids::{ClaimName, SessionId};
use crate::shared::kube::{
    Kube, KubeError, Lifecycle, NameRef, Object, Objects, Sandbox, SandboxClaim, SandboxClaimSpec, Select,
};
use crate::shared::names;
use crate::shared::text::causes;

const DELETION_TIMEOUT: Duration = Duration::from_secs(30);

/// Reads and writes claims. A claim of another session, another role or another occupant looks like none.
pub struct Claims<'a> {
    api: Objects<SandboxClaim>,
    sandboxes: Objects<Sandbox>,
    config: &'a BrainConfig,
    session: &'a SessionId,
    occupant: Occupant,
}

pub fn not_found(config: &BrainConfig, claim: &str) -> SandboxError {
    SandboxError::NotFound {
        claim: claim.to_owned(),
        namespace: config.namespace.clone(),
        lifetime_seconds: config.limits.lifetime_seconds,
    }
}

impl<'a> Claims<'a> {
    pub fn new(kube: &Kube, config: &'a BrainConfig, session: &'a SessionId, occupant: Occupant) -> Self {
        let namespace = &config.namespace;
        Self { api: kube.namespaced(namespace), sandboxes: kube.namespaced(namespace), config, session, occupant }
    }

    pub async fn get(&self, name: &ClaimName) -> Result<SandboxClaim, SandboxError> {
        match self.api.get(name.as_str()).await? {
            Some(claim) if self.is_usable(&claim) => Ok(claim),
            _ => Err(not_found(self.config, name.as_str())),
        }
    }

    /// The names of the session's claims.
    pub async fn names(&self) -> Result<Vec<String>, KubeError> {
        let selector = names::session_selector(self.session.as_str());
        let claims = self.api.list_metadata(Select::Labels(&selector)).await?;
        Ok(claims.iter().filter(|claim| self.is_ours(*claim)).map(|claim| claim.name().to_owned()).collect())
    }

    /// Returns the claim as it was stored, unless the reply that held it was lost.
    pub async fn create(&self, name: &ClaimName, lifetime: Duration) -> Result<Option<SandboxClaim>, KubeError> {
        match self.api.create(&self.manifest(name, lifetime)).await {
            Ok(stored) => Ok(Some(stored)),
            // A repeat after a lost reply meets its own first attempt.
            Err(error) if error.is_conflict() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Counts the claims, in a state no older than `version`, in which `new` was stored.
    pub async fn count(&self, new: &ClaimName, version: Option<&str>) -> Result<ClaimCount, KubeError> {
        let claims = self.api.list_metadata(version.map_or(Select::All, Select::AllSince)).await?;
        let others = claims.iter().filter(|claim| self.is_ours(*claim) && claim.name() != new.as_str());
        let held_by_session = others.map(|claim| claim.name().to_owned()).collect();
        Ok(ClaimCount { held_by_session, in_install: claims.len() })
    }

    /// Waits until the install is below its ceiling, or `limit` has passed.
    pub async fn wait_for_room(&self, limit: Duration) -> Result<(), KubeError> {
        let has_room =
            |claims: &[SandboxClaim]| (claims.len() < self.config.limits.sandboxes_per_install).then_some(());
        self.api.wait(Select::All, limit, has_room).await.map(drop)
    }

    /// Waits until the claim is ready. `stored` is what its creation returned, which saves a list.
    pub async fn wait_ready(
        &self,
        name: &ClaimName,
        stored: Option<SandboxClaim>,
        limit: Duration,
    ) -> Result<ClaimedPod, SandboxError> {
        let mut state = String::new();
        let mut sandbox = None;
        let settled = |found: &[SandboxClaim]| {
            let Some(claim) = found.iter().find(|claim| self.is_usable(claim)) else {
                return Some(Err(not_found(self.config, name.as_str())));
            };
            state = describe(claim);
            sandbox = claim.sandbox_name().map(str::to_owned);
            match ClaimState::of(claim) {
                ClaimState::Pending => None,
                ClaimState::Ready(pod) => Some(Ok(pod)),
                ClaimState::Expired => Some(Err(not_found(self.config, name.as_str()))),
                ClaimState::Failed => Some(Err(SandboxError::Unusable { claim: name.clone(), state: state.clone() })),
            }
        };
        let outcome = match stored {
            Some(stored) => self.api.wait_after_write(stored, limit, settled).await?,
            None => self.api.wait(Select::Name(name.as_str()), limit, settled).await?,
        };
        if let Some(outcome) = outcome {
            return outcome;
        }
        if let Some(sandbox) = sandbox
            && let Some(why) = self.why_unschedulable(&sandbox).await
        {
            state = format!("it was waiting for a node: {why}");
        }
        Err(SandboxError::NotReady { claim: name.clone(), waited: limit, state })
    }

    /// A claim does not repeat this from its Sandbox. It only adds to an error, so a failure to read it is dropped.
    async fn why_unschedulable(&self, sandbox: &str) -> Option<String> {
        let sandbox = self.sandboxes.get(sandbox).await.ok()??;
        sandbox.why_unschedulable().map(Into::into)
    }

    /// Deletes a claim that was read, and waits until it is gone.
    pub async fn delete(&self, claim: &SandboxClaim) -> Result<(), KubeError> {
        self.api.delete_and_confirm(&claim.metadata, DELETION_TIMEOUT).await
    }

    /// Asks in one request for the deletion of a claim that this process named. The future can outlive `self`.
    pub fn discard(&self, name: ClaimName) -> impl Future<Output = ()> + Send + use<> {
        let api = self.api.clone();
        async move {
            let claim = ObjectMeta { name: Some(name.to_string()), ..ObjectMeta::default() };
            if let Err(error) = api.delete(&claim).await {
                tracing::warn!(error = causes(&error), "claim {name} stays until it expires");
            }
        }
    }

    fn is_ours(&self, claim: &impl Object) -> bool {
        let is_of_session = claim.label(names::SESSION_LABEL) == Some(self.session.as_str());
        is_of_session && Occupant::of(claim) == self.occupant && !claim.is_terminating()
    }

    fn is_usable(&self, claim: &SandboxClaim) -> bool {
        self.is_ours(claim) && claim.spec.warm_pool_ref.name == self.config.role.pool()
    }

    fn manifest(&self, name: &ClaimName, lifetime: Duration) -> SandboxClaim {
        let namespace = &self.config.namespace;
        let mut labels = names::install_labels(namespace);
        labels.insert(names::SESSION_LABEL.into(), self.session.to_string());
        if let Some(label) = self.occupant.label() {
            labels.insert(label.into(), "true".into());
        }
        let metadata = ObjectMeta {
            name: Some(name.to_string()),
            namespace: Some(namespace.clone()),
            labels: Some(labels),
            ..ObjectMeta::default()
        };
        let lifecycle = Lifecycle {
            shutdown_time: Some(Time(Timestamp::now() + lifetime)),
            shutdown_policy: Some("Delete".into()),
        };
        let spec =
            SandboxClaimSpec { warm_pool_ref: NameRef { name: self.config.role.pool() }, lifecycle: Some(lifecycle) };
        SandboxClaim { metadata, spec, status: None }
    }
}

//! Keeps a session's claims from expiring. They expire by themselves once the operator's `bh` is gone.

use std::time::Duration;

use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::time::sleep;

use crate::shared::claims;
use crate::shared::config::BrainConfig;
use crate::shared::ids::SessionId;
use crate::shared::kube::{Kube, KubeError, Object, SandboxClaim};
use crate::shared::text::causes;

/// Several renewals in a row can fail before a claim expires.
const RENEWALS_PER_LEASE: u32 = 4;

/// The hold of one session on its claims.
#[derive(Clone)]
pub struct Lease {
    kube: Kube,
    namespace: String,
    session: SessionId,
    /// How long a claim outlives its last renewal.
    term: Duration,
    /// How long a claim may live, however often it is renewed.
    lifetime: Duration,
    /// The cluster's clock minus this machine's.
    clock_skew: SignedDuration,
}

impl Lease {
    pub fn new(kube: &Kube, config: &BrainConfig, session: SessionId, clock_skew: SignedDuration) -> Self {
        Self {
            kube: kube.clone(),
            namespace: config.namespace.clone(),
            session,
            term: Duration::from_secs(config.limits.lease_seconds),
            lifetime: Duration::from_secs(config.limits.lifetime_seconds),
            clock_skew,
        }
    }

    /// Renews the claims until this future is dropped.
    pub async fn keep_renewing(mut self) {
        self.kube = self.kube.with_retries();
        loop {
            if let Err(error) = self.extend(self.term).await {
                tracing::warn!(session = %self.session, error = causes(&error), "lease: a renewal failed");
            }
            sleep(self.term / RENEWALS_PER_LEASE).await;
        }
    }

    /// Makes the claims last for `duration` from now, within their lifetime. An expiry never moves backwards.
    pub async fn extend(&self, duration: Duration) -> Result<(), KubeError> {
        let until = Timestamp::now() + self.clock_skew + duration;
        let mut outcome = Ok(());
        for claim in claims::of_session(&self.kube, &self.namespace, &self.session).await? {
            // One claim's failure must not cost the others their renewal.
            if let Err(error) = self.extend_claim(&claim, until).await {
                outcome = Err(error);
            }
        }
        outcome
    }

    /// Deletes the claims, and returns their names once they are seen to be gone.
    pub async fn release(&self) -> anyhow::Result<Vec<String>> {
        claims::release_session(&self.kube, &self.namespace, &self.session).await
    }

    async fn extend_claim(&self, claim: &SandboxClaim, until: Timestamp) -> Result<(), KubeError> {
        let expiry = match claim.created() {
            Some(created) => until.min(created + self.lifetime),
            None => until,
        };
        if claim.expiry().is_none_or(|current| current >= expiry) {
            return Ok(());
        }
        let expiry = format!("{expiry:.0}");
        let patch = json!({"spec": {"lifecycle": {"shutdownTime": expiry}}});
        match self.kube.namespaced::<SandboxClaim>(&self.namespace).merge(&claim.metadata, patch).await {
            Ok(_) => tracing::info!(claim = claim.name(), expiry, "lease: renewed"),
            Err(error) if error.has_status(StatusCode::NOT_FOUND) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

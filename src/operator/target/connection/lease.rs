//! Keeps a session's claims from expiring. They expire by themselves once the operator's `bh` is gone.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};

use crate::shared::config::BrainConfig;
use crate::shared::ids::{ClaimName, SessionId};
use crate::shared::kube::{Kube, KubeError, Object, Objects, SandboxClaim};
use crate::shared::text::causes;
use crate::shared::time::elapsed;
use crate::shared::{claims, names};

/// Several renewals in a row can fail before a claim expires.
const RENEWALS_PER_LEASE: u32 = 4;
/// The most time that is set aside for saving the work in a claim that is about to expire.
const MAX_NOTICE: Duration = Duration::from_secs(120);
/// A last try at renewing may take this part of that time.
const LAST_TRY_SHARE: u32 = 4;
/// The wall clock is read this often, because a timer does not run while a laptop sleeps.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// The hold of one session on its claims. Its clones are the same hold.
#[derive(Clone)]
pub struct Lease {
    kube: Kube,
    namespace: String,
    session: SessionId,
    /// How long a claim outlives its last renewal, unless it is held for longer.
    term: Duration,
    /// How long a claim may live, however often it is renewed.
    lifetime: Duration,
    /// The cluster's clock minus this machine's.
    clock_skew: SignedDuration,
    /// How long each renewal is for. Whoever changes an expiry holds this lock, so that no stale write undoes it.
    renewal: Arc<Mutex<Duration>>,
    /// When each claim expires, as the API server last said.
    expiries: watch::Sender<HashMap<String, Timestamp>>,
    /// Why the last renewal failed, if it did.
    failure: watch::Sender<Option<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FirstRenewal {
    /// The session may have claims from an earlier run, which may be about to expire.
    AtOnce,
    /// The session's claims end with its link. A write to a new claim would delay the controller that is filling it.
    WhenDue,
}

/// Why a claim is about to expire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpiryCause {
    NotRenewed,
    EndOfLifetime,
    /// Its time has already passed, as when this machine slept.
    Missed,
}

impl Lease {
    pub(super) fn new(kube: &Kube, config: &BrainConfig, session: SessionId, clock_skew: SignedDuration) -> Self {
        let term = Duration::from_secs(config.limits.lease_seconds);
        Self {
            kube: kube.clone(),
            namespace: config.namespace.clone(),
            session,
            term,
            lifetime: Duration::from_secs(config.limits.lifetime_seconds),
            clock_skew,
            renewal: Arc::new(Mutex::new(term)),
            expiries: watch::Sender::default(),
            failure: watch::Sender::default(),
        }
    }

    pub fn term(&self) -> Duration {
        self.term
    }

    /// Renews the claims until this future is dropped.
    pub(super) async fn keep_renewing(mut self, first: FirstRenewal) {
        self.kube = self.kube.with_retries();
        let interval = self.term / RENEWALS_PER_LEASE;
        if first == FirstRenewal::WhenDue {
            sleep(interval).await;
        }
        loop {
            let failure = self.renew().await.err().map(|error| describe_failure(&error));
            if let Some(error) = &failure {
                tracing::warn!(session = %self.session, error, "lease: a renewal failed");
            }
            self.failure.send_replace(failure);
            sleep(interval).await;
        }
    }

    /// Hands `warn` a message each time that renewals start to fail.
    pub async fn warn_of_failures(&self, warn: impl Fn(&str)) -> Infallible {
        const SENDER_LIVES: &str = "the lease holds the sender";
        let mut failures = self.failure.subscribe();
        loop {
            let failure = failures.wait_for(Option::is_some).await.expect(SENDER_LIVES).clone();
            warn(&failure.unwrap_or_default());
            failures.wait_for(Option::is_none).await.expect(SENDER_LIVES);
        }
    }

    /// Makes the claims outlive this process by `duration`, however long it runs.
    pub async fn hold_for(&self, duration: Duration) -> Result<(), KubeError> {
        *self.renewal.lock().await = duration.max(self.term);
        self.renew().await
    }

    pub async fn renew(&self) -> Result<(), KubeError> {
        let renewal = self.renewal.lock().await;
        self.extend(*renewal).await
    }

    /// Makes the claims last for `duration` from now, within their lifetime. An expiry never moves backwards.
    pub(super) async fn extend(&self, duration: Duration) -> Result<(), KubeError> {
        let mut outcome = Ok(());
        for claim in claims::of_session(&self.kube, &self.namespace, &self.session).await? {
            self.note_expiry(&claim);
            let expiry = self.expiry_after(duration, &claim);
            // One claim's failure must not cost the others their renewal.
            if claim.expiry().is_some_and(|current| current < expiry)
                && let Err(error) = self.write_expiry(&claim, expiry).await
            {
                outcome = Err(error);
            }
        }
        outcome
    }

    /// Ends a `hold_for`, and leaves one claim with an ordinary lease, even if it had more time.
    pub async fn stop_holding(&self, name: &ClaimName) -> Result<(), KubeError> {
        let mut renewal = self.renewal.lock().await;
        *renewal = self.term;
        let Some(claim) = self.api().get(name.as_str()).await? else { return Ok(()) };
        self.write_expiry(&claim, self.expiry_after(self.term, &claim)).await
    }

    /// How long a claim has left, going by what the API server last said of it.
    fn time_left(&self, claim: &ClaimName) -> Option<Duration> {
        let expiry = *self.expiries.borrow().get(claim.as_str())?;
        Some(elapsed(self.now(), expiry))
    }

    /// Waits until a claim has only just enough time left to save its work.
    pub async fn runs_out(&self, claim: &ClaimName) -> ExpiryCause {
        // A claim that is being renewed always has more than this left.
        let notice = MAX_NOTICE.min(self.term / 2);
        let is_short = || self.time_left(claim).is_some_and(|left| left <= notice);
        loop {
            sleep(CLOCK_CHECK_INTERVAL).await;
            if !is_short() {
                continue;
            }
            match timeout(notice / LAST_TRY_SHARE, self.renew()).await {
                Ok(Ok(())) if self.time_left(claim) == Some(Duration::ZERO) => return ExpiryCause::Missed,
                Ok(Ok(())) if is_short() => return ExpiryCause::EndOfLifetime,
                Ok(Ok(())) => {}
                Ok(Err(_)) | Err(_) => return ExpiryCause::NotRenewed,
            }
        }
    }

    /// Tells the brain, by way of the claims, that this machine is still trying to reach it.
    pub(super) async fn leave_sign_of_life(&self) -> Result<(), KubeError> {
        let patch = json!({"metadata": {"annotations": {names::RECONNECTING_ANNOTATION: Timestamp::now()}}});
        if let Some(claim) = claims::of_session(&self.kube, &self.namespace, &self.session).await?.first() {
            self.api().merge(&claim.metadata, patch).await?;
        }
        Ok(())
    }

    /// Deletes the claims, and returns their names once they are seen to be gone.
    pub(super) async fn release(&self) -> anyhow::Result<Vec<String>> {
        claims::release_session(&self.kube, &self.namespace, &self.session).await
    }

    fn expiry_after(&self, duration: Duration, claim: &SandboxClaim) -> Timestamp {
        let wanted = self.now() + duration;
        match claim.created() {
            Some(created) => wanted.min(created + self.lifetime),
            None => wanted,
        }
    }

    async fn write_expiry(&self, claim: &SandboxClaim, expiry: Timestamp) -> Result<(), KubeError> {
        let expiry = format!("{expiry:.0}");
        let patch = json!({"spec": {"lifecycle": {"shutdownTime": expiry}}});
        match self.api().merge(&claim.metadata, patch).await {
            Ok(stored) => {
                tracing::info!(claim = claim.name(), expiry, "lease: renewed");
                self.note_expiry(&stored);
                Ok(())
            }
            Err(error) if error.has_status(StatusCode::NOT_FOUND) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn note_expiry(&self, claim: &SandboxClaim) {
        let Some(expiry) = claim.expiry() else { return };
        self.expiries.send_modify(|expiries| {
            expiries.insert(claim.name().to_owned(), expiry);
        });
    }

    fn now(&self) -> Timestamp {
        Timestamp::now() + self.clock_skew
    }

    fn api(&self) -> Objects<SandboxClaim> {
        self.kube.namespaced(&self.namespace)
    }
}

fn describe_failure(error: &KubeError) -> String {
    let message = format!("the sandboxes' lease cannot be renewed: {}", causes(error));
    if error.has_status(StatusCode::UNAUTHORIZED) {
        return format!("{message}; your credentials have probably expired");
    }
    message
}

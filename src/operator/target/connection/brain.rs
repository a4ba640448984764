//! Opens and closes a session's connection to the brain.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::jobs::{AuditReceiver, Jobs};
use super::lease::Lease;
use super::reconnect::CarriedLink;
use super::transport::PodExec;
use crate::operator::target::{brain_pod, caller};
use crate::operator::ui::Failure;
use crate::shared::config::BrainConfig;
use crate::shared::kube::Kube;
use crate::shared::link::greeting::LinkOptions;
use crate::shared::text::causes;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// A session's link to the brain. The session's claims are renewed for as long as this lives.
pub struct BrainConnection {
    pub jobs: Jobs,
    pub config: BrainConfig,
    pub options: LinkOptions,
    lease: Lease,
    _renewer: AbortOnDropHandle<()>,
}

impl BrainConnection {
    pub async fn open(
        kube: &Kube,
        namespace: &str,
        options: LinkOptions,
        audit: Arc<dyn AuditReceiver>,
    ) -> Result<Self> {
        let pod = brain_pod::find_for_new_work(kube, namespace).await?;
        let config = brain_pod::config(&pod);
        let options = LinkOptions { caller: caller::name(kube).await, ..options };
        // A brain of another protocol may have another configuration too, and the protocol is the better explanation.
        let carried = CarriedLink::open(PodExec { kube: kube.clone(), pod }, options.clone()).await?;
        Ok(Self::new(carried, kube, config?, options, audit))
    }

    pub(super) fn new(
        carried: CarriedLink,
        kube: &Kube,
        config: BrainConfig,
        options: LinkOptions,
        audit: Arc<dyn AuditReceiver>,
    ) -> Self {
        let lease = Lease::new(kube, &config, options.session.clone(), carried.clock_skew);
        let renewer = AbortOnDropHandle::new(tokio::spawn(lease.clone().keep_renewing()));
        let jobs = Jobs::new(carried, options.session.clone(), audit);
        Self { jobs, config, options, lease, _renewer: renewer }
    }

    /// Makes the session's claims last for `duration` from now, even if this process is killed.
    pub async fn extend_claims(&self, duration: Duration) -> Result<()> {
        Ok(self.lease.extend(duration).await?)
    }

    /// Stops the work, and keeps or releases the claims as the link's options say. Returns those that it released.
    pub async fn close(&self) -> Result<Vec<String>> {
        if !self.options.keep {
            return self.close_and_release().await;
        }
        if let Err(error) = self.hang_up(true).await {
            tracing::warn!(error = causes(error.as_ref()), "link: the brain did not confirm the end");
        }
        Ok(Vec::new())
    }

    /// Stops the work, and returns the names of the claims once they are seen to be gone.
    pub async fn close_and_release(&self) -> Result<Vec<String>> {
        match self.hang_up(false).await {
            Ok(released) => return Ok(released),
            Err(error) => tracing::warn!(error = causes(error.as_ref()), "link: the brain did not release the claims"),
        }
        let unreleased = Failure::undetermined("the session's claims may remain until they expire").hint("bh status");
        self.lease.release().await.context(unreleased)
    }

    /// Stops the work, and leaves the claims for `duration`.
    pub async fn close_and_keep(&self, duration: Duration) -> Result<()> {
        self.extend_claims(duration).await?;
        self.hang_up(true).await.context("the brain did not confirm")?;
        Ok(())
    }

    async fn hang_up(&self, keep: bool) -> Result<Vec<String>> {
        timeout(CLOSE_TIMEOUT, self.jobs.close(keep)).await?
    }
}

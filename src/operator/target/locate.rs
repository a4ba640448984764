//! Finds the account and the cluster that the settings name.

use anyhow::{Result, bail};

use super::account::Account;
use super::connect;
use crate::operator::aws::{Aws, Cluster};
use crate::operator::reading::Reading;
use crate::operator::settings::{Platform, Settings};
use crate::operator::ui::{Event, Exit, Failure, Printer, TargetSummary};
use crate::shared::kube::Kube;

/// What a command acts on.
pub struct Target {
    pub settings: Settings,
    /// There is no account with `PLATFORM=kubernetes`.
    pub account: Option<Account>,
    kube: Result<Kube, Failure>,
}

impl Target {
    /// Fails only on bad settings. Why the cluster cannot be reached is kept, for preflight to report with the rest.
    pub async fn locate(settings: Settings, printer: &Printer) -> Result<Self> {
        let target = Self::connect(settings, None).await?;
        target.announce(printer);
        target.require_usable_settings()
    }

    /// Like `locate`, for a command that acts on many installs and says itself which.
    pub async fn locate_quietly(settings: Settings, signed_in: Option<&Aws>) -> Result<Self> {
        Self::connect(settings, signed_in).await?.require_usable_settings()
    }

    /// The install of a run's pod, which signs in as its ServiceAccount. `KUBE_CONTEXT` has the `cluster_id` there.
    pub fn in_cluster(settings: Settings) -> Result<Self> {
        Ok(Self { settings, account: None, kube: Ok(Kube::in_cluster()?) })
    }

    async fn connect(settings: Settings, signed_in: Option<&Aws>) -> Result<Self> {
        let account = match settings.platform {
            Platform::Eks => Some(Account::read(&settings, signed_in).await?),
            Platform::Kubernetes => None,
        };
        let kube = match (&account, &settings.context) {
            (Some(account), _) => account.connect(&settings).await,
            (None, Some(context)) => connect::with_context(context, settings.request_timeout).await,
            (None, None) => {
                let message = "PLATFORM=kubernetes needs KUBE_CONTEXT, since bh never uses the current context";
                bail!(Failure::usage(message).hint("kubectl config get-contexts"))
            }
        };
        Ok(Self { settings, account, kube: kube.map_err(|error| Failure::of(&error)) })
    }

    fn require_usable_settings(self) -> Result<Self> {
        match &self.kube {
            Err(failure) if failure.exit == Exit::Usage => bail!(failure.clone()),
            _ => Ok(self),
        }
    }

    pub fn describe(&self) -> TargetSummary {
        let identity = self.account.as_ref().and_then(|account| account.identity.as_ref().ok());
        TargetSummary {
            account: identity.map(|identity| identity.account.clone()),
            caller: identity.map(|identity| identity.arn.clone()),
            cluster: self.account.as_ref().map(|account| account.cluster_name.clone()),
            context: self.settings.context.clone(),
            namespace: self.settings.namespace.clone(),
            region: self.account.is_some().then(|| self.settings.aws.region.clone()),
        }
    }

    fn announce(&self, printer: &Printer) {
        let summary = self.describe();
        let no_account = if self.account.is_some() { "unknown" } else { "none" };
        let mut line = format!(
            "account {} · cluster {} · context {} · namespace {} · region {}",
            summary.account.as_deref().unwrap_or(no_account),
            summary.cluster.as_deref().unwrap_or("none"),
            summary.context.as_deref().unwrap_or("none"),
            summary.namespace,
            summary.region.as_deref().unwrap_or("none"),
        );
        if let Some(caller) = &summary.caller {
            line += &format!("\nas {caller}");
        }
        printer.event(Event::Target(&summary), line);
    }

    pub fn kube(&self) -> Result<&Kube, Failure> {
        self.kube.as_ref().map_err(Clone::clone)
    }

    pub fn namespace(&self) -> &str {
        &self.settings.namespace
    }

    /// What a store knows the cluster by: its ARN, or else the name of its context.
    pub fn cluster_id(&self) -> Result<String, Failure> {
        match &self.account {
            Some(account) => Ok(account.cluster()?.arn.clone()),
            None => Ok(self.settings.context.clone().unwrap_or_default()),
        }
    }

    pub fn eks(&self) -> Result<&Account, Failure> {
        self.account.as_ref().ok_or_else(|| Failure::usage("this needs PLATFORM=eks"))
    }

    /// `None` on another platform, and for a cluster that was not seen.
    pub fn eks_cluster(&self) -> Option<&Cluster> {
        self.account.as_ref()?.cluster.present()
    }

    pub fn is_auto_mode(&self) -> bool {
        self.eks_cluster().is_some_and(|cluster| cluster.auto_mode)
    }

    pub fn cluster_is_deleted(&self) -> bool {
        self.account.as_ref().is_some_and(|account| matches!(account.cluster, Reading::Absent))
    }
}

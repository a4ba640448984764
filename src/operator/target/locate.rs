//! The account and the cluster that a command acts on.

use anyhow::{Result, bail};

use crate::operator::aws::{Aws, Cluster, Identity, Tags};
use crate::operator::reading::Reading;
use crate::operator::settings::{Platform, Settings};
use crate::operator::target::connect;
use crate::operator::ui::Failure;
use crate::operator::ui::{Event, Printer, TargetSummary};
use crate::shared::kube::Kube;
use crate::shared::names;

pub struct Account {
    pub aws: Aws,
    pub identity: Result<Identity, Failure>,
    pub cluster_name: String,
    /// Absent only when EKS itself says so.
    pub cluster: Reading<Cluster>,
}

pub struct Target {
    pub settings: Settings,
    /// `None` with `PLATFORM=kubernetes`.
    pub account: Option<Account>,
    kube: Result<Kube, Failure>,
}

fn same_server(a: &str, b: &str) -> bool {
    let origin = |text: &str| url::Url::parse(text).ok().map(|url| url.origin());
    origin(a).is_some() && origin(a) == origin(b)
}

impl Account {
    async fn read(settings: &Settings) -> Result<Self> {
        let Some(name) = settings.cluster.clone() else {
            bail!(
                Failure::usage("CLUSTER_NAME is not set")
                    .hint("bh init; for a cluster that is not EKS, set PLATFORM=kubernetes and KUBE_CONTEXT")
            );
        };
        let aws = Aws::new(&settings.aws, settings.request_timeout).await?;
        let (identity, cluster) = tokio::join!(aws.identity(), aws.cluster(&name));
        Ok(Self {
            identity: identity.map_err(|error| Failure::of(&error.into())),
            cluster: cluster.into(),
            cluster_name: name,
            aws,
        })
    }

    pub fn cluster(&self) -> Result<&Cluster, Failure> {
        let missing = || {
            Failure::failed(format!("there is no EKS cluster {}", self.cluster_name))
                .hint("check CLUSTER_NAME, AWS_REGION and AWS_PROFILE, or run `bh init`")
        };
        self.cluster.known()?.ok_or_else(missing)
    }

    async fn connect(&self, settings: &Settings) -> Result<Kube> {
        let cluster = self.cluster()?;
        if cluster.endpoint.is_empty() {
            bail!(
                Failure::undetermined(format!(
                    "the cluster {} is {} and has no endpoint",
                    cluster.name, cluster.status
                ))
                .hint("wait for it")
            );
        }
        let Some(context) = &settings.context else {
            return connect::with_token(
                &cluster.endpoint,
                &cluster.authority,
                self.aws.cluster_tokens(&cluster.name),
                settings.request_timeout,
            )
            .await;
        };
        let config = connect::context(context, settings.aws.profile.as_deref()).await?;
        if !same_server(&config.cluster_url.to_string(), &cluster.endpoint) {
            let message = format!(
                "the context {context} points at {}, but the cluster {} is at {}",
                config.cluster_url, cluster.name, cluster.endpoint
            );
            bail!(Failure::usage(message).hint("unset KUBE_CONTEXT, or name that cluster's context"));
        }
        connect::with_config(config, settings.request_timeout)
    }
}

impl Target {
    /// Fails only on bad settings. What cannot be reached is kept, so that preflight reports it with the rest.
    pub async fn locate(settings: Settings, printer: &Printer) -> Result<Self> {
        let (account, kube) = match (settings.platform, &settings.context) {
            (Platform::Eks, _) => {
                let account = Account::read(&settings).await?;
                let kube = account.connect(&settings).await;
                (Some(account), kube)
            }
            (Platform::Kubernetes, Some(context)) => (
                None,
                connect::context(context, None)
                    .await
                    .and_then(|config| connect::with_config(config, settings.request_timeout)),
            ),
            (Platform::Kubernetes, None) => {
                bail!(
                    Failure::usage("PLATFORM=kubernetes needs KUBE_CONTEXT, since bh never uses the current context")
                        .hint("kubectl config get-contexts")
                )
            }
        };
        let target = Self { settings, account, kube: kube.map_err(|error| Failure::of(&error)) };
        target.announce(printer);
        match &target.kube {
            Err(failure) if failure.exit == crate::operator::ui::Exit::Usage => bail!(failure.clone()),
            _ => Ok(target),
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

    pub fn eks(&self) -> Result<&Account, Failure> {
        self.account.as_ref().ok_or_else(|| Failure::usage("this needs PLATFORM=eks"))
    }

    pub fn cluster_is_deleted(&self) -> bool {
        self.account.as_ref().is_some_and(|account| matches!(account.cluster, Reading::Absent))
    }
}

/// IAM is global and a cluster's name is unique only in its region, so the tag holds all three.
pub fn install_id(settings: &Settings) -> String {
    format!("{}/{}/{}", settings.aws.region, settings.cluster.as_deref().unwrap_or_default(), settings.namespace)
}

pub fn tags(install: &str) -> Tags {
    Tags::from([(names::MANAGED_BY_TAG.into(), names::PRODUCT.into()), (names::INSTALL.into(), install.into())])
}

#[cfg(test)]
mod tests {
    #[test]
    fn servers_compare_by_origin() {
        assert!(super::same_server("https://ABC.eks.example:443/", "https://abc.eks.example"));
        assert!(
            !super::same_server("https://abc.eks.example:6443", "https://abc.eks.example")
                && !super::same_server("", "")
        );
    }
}

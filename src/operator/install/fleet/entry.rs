//! One install of the fleet: which it is, and what was found of it.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use crate::operator::aws::Tags;
use crate::operator::install::record::Record;
use crate::operator::settings::{ImageSource, Platform, Settings, parse};
use crate::shared::names;
use crate::shared::time::elapsed;

/// Outside EKS, an install has only a namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct InstallId {
    pub region: Option<String>,
    pub cluster: Option<String>,
    pub namespace: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ClusterState {
    /// It is the cluster that the settings name.
    Current,
    /// It exists, and was not looked into.
    Other,
    /// EKS says that it does not exist.
    Gone,
    Undetermined,
}

#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub id: InstallId,
    pub cluster_state: ClusterState,
    /// When its namespace was made. If none was seen, when the newest of its other resources was.
    pub created: Option<Timestamp>,
    pub has_namespace: bool,
    pub has_association: bool,
    pub has_probes: bool,
    pub roles: BTreeSet<String>,
    pub repositories: BTreeSet<String>,
    /// It follows the blueprint, and `bh setup` has never run on it.
    pub made_by_hand: bool,
    /// ECR could not be searched in its region, and a later search would look there only because of its role.
    #[serde(skip)]
    pub(super) may_hide_a_repository: bool,
}

impl InstallId {
    /// The install that the settings would name if they had this namespace.
    pub fn beside(settings: &Settings, namespace: &str) -> Self {
        let namespace = namespace.to_owned();
        match settings.platform {
            Platform::Eks => {
                Self { region: Some(settings.aws.region.clone()), cluster: settings.cluster.clone(), namespace }
            }
            Platform::Kubernetes => Self { region: None, cluster: None, namespace },
        }
    }

    /// `None` for what is not an install's, such as the repository of `bh image push`.
    pub fn of_tags(tags: &Tags) -> Option<Self> {
        if tags.get(names::MANAGED_BY_TAG)? != names::PRODUCT {
            return None;
        }
        let parts: Vec<&str> = tags.get(names::INSTALL)?.split('/').collect();
        let [region, cluster, namespace] = parts[..] else { return None };
        // Anybody can write a tag, and the region becomes part of a host's name.
        if !parse::is_dns_label(region) || cluster.is_empty() || !parse::is_dns_label(namespace) {
            return None;
        }
        Some(Self { region: Some(region.into()), cluster: Some(cluster.into()), namespace: namespace.into() })
    }
}

impl fmt::Display for InstallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (Some(region), Some(cluster)) = (&self.region, &self.cluster) {
            write!(f, "{region}/{cluster}/")?;
        }
        f.write_str(&self.namespace)
    }
}

impl Entry {
    pub(super) fn new(id: InstallId) -> Self {
        Self {
            id,
            cluster_state: ClusterState::Undetermined,
            created: None,
            has_namespace: false,
            has_association: false,
            has_probes: false,
            roles: BTreeSet::new(),
            repositories: BTreeSet::new(),
            made_by_hand: false,
            may_hide_a_repository: false,
        }
    }

    /// A new setup takes over the role that an old one left, so the oldest resource would make it seem old.
    pub(super) fn note_resource(&mut self, created: Option<Timestamp>) {
        if !self.has_namespace {
            self.created = self.created.max(created);
        }
    }

    pub(super) fn note_namespace(&mut self, created: Option<Timestamp>) {
        self.has_namespace = true;
        self.created = created;
    }

    pub fn age_seconds(&self, now: Timestamp) -> Option<u64> {
        Some(elapsed(self.created?, now).as_secs())
    }

    /// The settings with which `cleanup` would remove this install. `base` gives the credentials and the deadlines.
    pub(super) fn settings(&self, base: &Settings) -> Settings {
        let namespace = &self.id.namespace;
        let mut settings = base.clone();
        if InstallId::beside(base, namespace) != self.id {
            settings.context = None;
        }
        settings.namespace = namespace.clone();
        settings.cluster = self.id.cluster.clone();
        if let Some(region) = &self.id.region {
            settings.aws.region = region.clone();
        }
        settings.aws.role = self.roles.first().cloned().unwrap_or_else(|| format!("{namespace}-brain"));
        settings.aws.repository = self.repositories.first().unwrap_or(namespace).clone();
        settings.image.source = ImageSource::Ecr;
        settings
    }

    /// Its names in AWS. They are complete if the search that found them missed nothing.
    pub(super) fn record(&self, complete: bool) -> Record {
        Record { roles: self.roles.clone(), repositories: self.repositories.clone(), complete }
    }
}

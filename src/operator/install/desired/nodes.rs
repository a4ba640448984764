//! Where the pods may run, and how small they may be: what the settings say, with what the cluster adds to that.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::LimitRange;
use k8s_openapi::api::node::v1::RuntimeClass;

use crate::operator::reading::Reading;
use crate::operator::settings::{ARCH_LABEL, Placement, Settings};
use crate::operator::target::Target;
use crate::operator::ui::Failure;
use crate::shared::kube::{Kube, KubeError, Object, Select};

const OS_LABEL: &str = "kubernetes.io/os";
const COMPUTE_TYPE_LABEL: &str = "eks.amazonaws.com/compute-type";

/// What the cluster says about its nodes.
#[derive(Clone, Debug)]
pub struct NodeFacts {
    pub runtime_class: Reading<RuntimeClass>,
    /// Whether Pod Identity works only on Auto Mode's own nodes. This is absent where it does not matter.
    pub only_auto_mode_has_identity: Reading<bool>,
    /// This is absent for an operator who may not list them. A refusal of the pods then names the range.
    pub limit_ranges: Reading<Vec<LimitRange>>,
}

impl NodeFacts {
    /// The facts of a cluster that is not asked, which add nothing to the settings.
    pub const NONE: Self = Self {
        runtime_class: Reading::Absent,
        only_auto_mode_has_identity: Reading::Absent,
        limit_ranges: Reading::Absent,
    };

    /// A cluster that cannot be reached is for preflight to report.
    pub async fn read(target: &Target) -> Self {
        let Ok(kube) = target.kube() else { return Self::NONE };
        let runtime_class = async {
            match &target.settings.hands.runtime_class {
                Some(name) => find_runtime_class(kube, name).await.into(),
                None => Reading::Absent,
            }
        };
        let (runtime_class, only_auto_mode_has_identity, limit_ranges) =
            tokio::join!(runtime_class, lacks_identity_agent(target, kube), limit_ranges(kube, target.namespace()));
        Self {
            runtime_class,
            only_auto_mode_has_identity: only_auto_mode_has_identity.into(),
            limit_ranges: limit_ranges.into(),
        }
    }

    /// Fails if a pod that is made from these facts could end up on the wrong node, or have the wrong size.
    pub fn require_known(&self) -> Result<(), Failure> {
        self.runtime_class.known()?;
        self.only_auto_mode_has_identity.known()?;
        self.limit_ranges.known()?;
        Ok(())
    }

    /// Kubernetes adds the RuntimeClass's rules to a pod by itself, but a policy on Sandboxes never sees that pod.
    pub(super) fn hands_placement(&self, settings: &Settings) -> Placement {
        let scheduling = self.runtime_class.present().and_then(|class| class.scheduling.clone()).unwrap_or_default();
        let mut node_selector = scheduling.node_selector.unwrap_or_default();
        let mut tolerations = scheduling.tolerations.unwrap_or_default();
        let given = &settings.hands.placement;
        node_selector.extend(given.node_selector.clone());
        tolerations.retain(|toleration| !given.tolerations.contains(toleration));
        tolerations.extend(given.tolerations.clone());
        Placement { node_selector, tolerations }
    }

    /// Only Auto Mode's nodes enforce rules by domain, and a cluster may have other nodes too.
    pub(super) fn brain_placement(&self, settings: &Settings, has_rules_by_domain: bool) -> Placement {
        let mut placement = settings.brain.placement.clone();
        let selector = &mut placement.node_selector;
        selector.insert(OS_LABEL.into(), "linux".into());
        selector.insert(ARCH_LABEL.into(), settings.image.arch.to_string());
        if has_rules_by_domain || self.only_auto_mode_has_identity == Reading::Present(true) {
            selector.insert(COMPUTE_TYPE_LABEL.into(), "auto".into());
        }
        placement
    }
}

/// Preflight lists the classes, so a list needs no further right.
async fn find_runtime_class(kube: &Kube, name: &str) -> Result<Option<RuntimeClass>, KubeError> {
    Ok(kube.all::<RuntimeClass>().list(Select::Name(name)).await?.pop())
}

async fn limit_ranges(kube: &Kube, namespace: &str) -> Result<Option<Vec<LimitRange>>, KubeError> {
    match kube.namespaced::<LimitRange>(namespace).list(Select::All).await {
        Err(error) if error.lacks_permission() => Ok(None),
        listed => listed.map(Some),
    }
}

/// Auto Mode's nodes have the agent built in. Any other node of the cluster needs the DaemonSet.
async fn lacks_identity_agent(target: &Target, kube: &Kube) -> Result<Option<bool>, KubeError> {
    let cluster = target.account.as_ref().and_then(|account| account.cluster.present());
    let has_chosen_type = target.settings.brain.placement.node_selector.contains_key(COMPUTE_TYPE_LABEL);
    if has_chosen_type || !cluster.is_some_and(|cluster| cluster.auto_mode) {
        return Ok(None);
    }
    let daemons = kube.namespaced::<DaemonSet>("kube-system").list_metadata(Select::All).await?;
    Ok(Some(!daemons.iter().any(|daemon| daemon.name().contains("pod-identity-agent"))))
}

//! Short-lived pods to run probes in.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{LimitRange, Namespace, Pod, PodSpec};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::Resource;
use kube::api::{ApiResource, ObjectMeta};
use serde_json::json;
use tokio::time::sleep;

use super::dial::Dial;
use super::dialer::Dialer;
use super::script::Request;
use crate::operator::container_size;
use crate::operator::settings::{ARCH_LABEL, Placement, Settings};
use crate::operator::target::{cluster, pods};
use crate::operator::template::{fill, unless_empty};
use crate::shared::kube::{Kube, KubeError, Object, Select};
use crate::shared::names;
use crate::shared::random::random_hex;
use crate::shared::readings::DialOutcome;

/// The TCP port on which every probe pod accepts connections.
pub const LISTENER_PORT: u16 = 8080;
/// The `app` label of an ordinary probe pod, which no policy of the install selects.
pub const PROBE_APP: &str = "bh-probe";

const MANIFEST: &str = include_str!("../../../manifests/probe-pod.yaml");
const POLICY_MANIFEST: &str = include_str!("../../../manifests/probe-policy.yaml");
const LISTENER_ATTEMPTS: u32 = 20;
const LISTENER_PAUSE: Duration = Duration::from_millis(200);
const LISTENER_TIMEOUT: Duration = Duration::from_secs(2);
/// A mesh's proxy would answer in place of the pod that is dialled.
const MESH_OPT_OUTS: [(&str, &str); 2] = [("sidecar.istio.io/inject", "false"), ("istio.io/dataplane-mode", "none")];
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);

/// What a probe pod takes from the install.
pub struct ProbeModel<'a> {
    /// The hands' image has Python.
    pub hands: &'a PodSpec,
    /// The brain's nodes take ordinary pods.
    pub brain: Placement,
}

/// A probe pod that listens.
pub struct ProbePod {
    pub pod: Pod,
    pub dialer: Dialer,
}

/// The probe pods and namespaces of one run. They are found again by label, so none is missed after an interrupt.
pub struct ProbePods<'a> {
    kube: &'a Kube,
    settings: &'a Settings,
    run: String,
}

impl<'a> ProbePods<'a> {
    pub fn new(kube: &'a Kube, settings: &'a Settings) -> Self {
        Self { kube, settings, run: random_hex::<4>() }
    }

    pub async fn create_namespace(&self) -> Result<Namespace, KubeError> {
        let name = format!("bh-probe-{}", self.run);
        let metadata = ObjectMeta { name: Some(name), labels: Some(self.labels()), ..ObjectMeta::default() };
        self.kube.all::<Namespace>().create(&Namespace { metadata, ..Namespace::default() }).await
    }

    /// Starts a pod with the label `app` and returns it once it listens.
    pub async fn start(&self, namespace: &str, app: &str, model: &ProbeModel<'_>) -> Result<ProbePod> {
        let mut manifest = self.manifest(namespace, app, model).await;
        match self.open_network(namespace, manifest.name()).await {
            // The VPC CNI applies no policy to a pod without an owner.
            Ok(policy) => manifest.metadata.owner_references = policy.owner_ref(&()).map(|owner| vec![owner]),
            // Admission may forbid a policy that allows everything, and most clusters need none.
            Err(error) if error.rejection().is_some() => tracing::warn!(%error, "a probe pod gets no network policy"),
            Err(error) => return Err(error.into()),
        }
        let api = self.kube.namespaced::<Pod>(namespace);
        cluster::once_pods_are_accepted(self.kube, || api.create(&manifest)).await?;

        let name = manifest.name();
        let mut state = String::new();
        let has_settled = |found: &[Pod]| {
            let pod = found.first()?;
            state = pods::waiting_for(pod);
            (is_running(pod) || will_never_start(pod)).then(|| pod.clone())
        };
        match api.wait(Select::Name(name), self.settings.wait_timeout, has_settled).await? {
            Some(pod) if is_running(&pod) => self.wait_for_listener(pod).await,
            _ => bail!("the probe pod {name} did not start ({state}); HANDS_IMAGE must have python3"),
        }
    }

    async fn open_network(&self, namespace: &str, name: &str) -> Result<NetworkPolicy, KubeError> {
        let policy = fill(POLICY_MANIFEST, &json!({"name": name, "labels": self.labels()}));
        let policy = serde_json::from_value(policy).expect("the embedded manifest is a network policy");
        self.kube.namespaced::<NetworkPolicy>(namespace).create(&policy).await
    }

    /// Deletes this run's pods, policies and namespaces, and waits until they are gone.
    pub async fn remove(&self) -> Result<(), KubeError> {
        let pods = self.remove_kind(ApiResource::erase::<Pod>(&()), Some(&self.settings.namespace));
        let namespaces = self.remove_kind(ApiResource::erase::<Namespace>(&()), None);
        let policies = self.remove_kind(ApiResource::erase::<NetworkPolicy>(&()), Some(&self.settings.namespace));
        tokio::try_join!(pods, namespaces, policies)?;
        Ok(())
    }

    async fn remove_kind(&self, kind: ApiResource, namespace: Option<&str>) -> Result<(), KubeError> {
        let api = self.kube.dynamic(&kind, namespace);
        let found = api.list(Select::Labels(&format!("{}={}", names::PROBE_LABEL, self.run))).await?;
        let removals = found.iter().map(|object| api.delete_and_confirm(&object.metadata, REMOVAL_TIMEOUT));
        futures::future::try_join_all(removals).await?;
        Ok(())
    }

    fn labels(&self) -> BTreeMap<String, String> {
        let mut labels = names::install_labels(&self.settings.namespace);
        labels.insert(names::PROBE_LABEL.into(), self.run.clone());
        labels
    }

    /// The pod that `start` creates.
    pub async fn manifest(&self, namespace: &str, app: &str, model: &ProbeModel<'_>) -> Pod {
        // Without the right to see a LimitRange, the pod can still be tried, and a refusal names the range.
        let ranges = self.kube.namespaced::<LimitRange>(namespace).list(Select::All).await;
        let ranges = ranges.inspect_err(|error| tracing::warn!(%error, "a probe pod gets its usual size"));
        let hands = model.hands;
        let mut node_selector = model.brain.node_selector.clone();
        // That label is there for the brain's image, which this pod does not run.
        node_selector.remove(ARCH_LABEL);
        let mut labels = self.labels();
        labels.extend(MESH_OPT_OUTS.map(|(key, value)| (key.into(), value.into())));
        labels.insert("app".into(), app.into());
        let values = json!({
            "name": format!("bh-probe-{}", random_hex::<4>()),
            "namespace": namespace,
            "labels": labels,
            "command": Request::Listen { port: LISTENER_PORT }.command(),
            "image": hands.containers.first().and_then(|container| container.image.as_ref()),
            "pull_secrets": hands.image_pull_secrets,
            "node_selector": unless_empty(&node_selector),
            "tolerations": unless_empty(&model.brain.tolerations),
            "resources": container_size::of_probe(&ranges.unwrap_or_default()),
        });
        serde_json::from_value(fill(MANIFEST, &values)).expect("the embedded manifest is a pod")
    }

    async fn wait_for_listener(&self, pod: Pod) -> Result<ProbePod> {
        let dialer = Dialer::start(self.kube, &pod).await?;
        let itself = [Dial::tcp((Ipv4Addr::LOCALHOST, LISTENER_PORT))];
        for _ in 0..LISTENER_ATTEMPTS {
            if dialer.dial(&itself, LISTENER_TIMEOUT).await? == [DialOutcome::Reached] {
                return Ok(ProbePod { pod, dialer });
            }
            sleep(LISTENER_PAUSE).await;
        }
        bail!("the probe pod {} does not listen", pod.name())
    }
}

fn is_running(pod: &Pod) -> bool {
    pods::is_ready(pod) && !pods::addresses(pod).is_empty()
}

fn will_never_start(pod: &Pod) -> bool {
    let reason = pods::waiting_container(pod).and_then(|waiting| waiting.reason.as_deref());
    pods::phase(pod) == Some("Failed") || matches!(reason, Some("ImagePullBackOff" | "InvalidImageName"))
}

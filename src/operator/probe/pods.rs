//! Short-lived pods to run probes in.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, bail};
use backon::{ConstantBuilder, Retryable};
use http::StatusCode;
use k8s_openapi::api::core::v1::{Namespace, Pod, PodSpec};
use kube::api::{ApiResource, ObjectMeta};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::dial::{Dial, dial};
use super::script::Request;
use crate::operator::settings::Settings;
use crate::operator::target::pods;
use crate::operator::template;
use crate::shared::kube::{CallError, Kube, KubeError, Object, Select};
use crate::shared::names;
use crate::shared::random::random_hex;
use crate::shared::readings::DialOutcome;

/// The TCP port on which every probe pod accepts connections.
pub const LISTENER_PORT: u16 = 8080;

const MANIFEST: &str = include_str!("../../../manifests/probe-pod.yaml");
const CREATE_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(100)).without_max_times();
const LISTENER_ATTEMPTS: u32 = 20;
const LISTENER_PAUSE: Duration = Duration::from_millis(200);
const LISTENER_TIMEOUT: Duration = Duration::from_secs(2);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);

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

    /// Starts a pod with the label `app` and the image of `hands`, and returns it once it listens.
    pub async fn start(&self, namespace: &str, app: &str, hands: &PodSpec) -> Result<Pod> {
        let manifest = self.manifest(namespace, app, hands);
        let api = self.kube.namespaced::<Pod>(namespace);
        let deadline = Instant::now() + self.kube.timeout();
        (|| api.create(&manifest))
            .retry(CREATE_RETRIES)
            .when(|error| lacks_service_account(error) && Instant::now() < deadline)
            .await?;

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

    /// Deletes this run's pods and namespaces, and waits until they are gone.
    pub async fn remove(&self) -> Result<(), KubeError> {
        let pods = self.remove_kind(ApiResource::erase::<Pod>(&()), Some(&self.settings.namespace));
        let namespaces = self.remove_kind(ApiResource::erase::<Namespace>(&()), None);
        tokio::try_join!(pods, namespaces)?;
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

    fn manifest(&self, namespace: &str, app: &str, hands: &PodSpec) -> Pod {
        let mut labels = self.labels();
        labels.insert("app".into(), app.into());
        let values = json!({
            "name": format!("bh-probe-{}", random_hex::<4>()),
            "namespace": namespace,
            "labels": labels,
            "command": Request::Listen { port: LISTENER_PORT }.command(),
            "image": hands.containers.first().and_then(|container| container.image.as_ref()),
            "pull_secrets": hands.image_pull_secrets,
        });
        serde_json::from_value(template::fill(MANIFEST, &values)).expect("the embedded manifest is a pod")
    }

    async fn wait_for_listener(&self, pod: Pod) -> Result<Pod> {
        let itself = [Dial::tcp((Ipv4Addr::LOCALHOST, LISTENER_PORT))];
        for _ in 0..LISTENER_ATTEMPTS {
            if dial(self.kube, &pod, &itself, LISTENER_TIMEOUT).await? == [DialOutcome::Reached] {
                return Ok(pod);
            }
            sleep(LISTENER_PAUSE).await;
        }
        bail!("the probe pod {} does not listen", pod.name())
    }
}

/// A new namespace gets its default ServiceAccount a moment later, and until then the API server refuses pods.
fn lacks_service_account(error: &KubeError) -> bool {
    match error.cause() {
        Some(CallError::Refused { status: StatusCode::FORBIDDEN, message, .. }) => message.contains("service account"),
        _ => false,
    }
}

fn is_running(pod: &Pod) -> bool {
    pods::is_ready(pod) && !pods::addresses(pod).is_empty()
}

fn will_never_start(pod: &Pod) -> bool {
    let reason = pods::waiting_container(pod).and_then(|waiting| waiting.reason.as_deref());
    pods::phase(pod) == Some("Failed") || matches!(reason, Some("ImagePullBackOff" | "InvalidImageName"))
}

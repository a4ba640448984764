//! Network probes: `templates/probe.py`, run in the hands and in short-lived pods that serve as controls.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::pods;
use crate::operator::settings::{DenialMode, ProbeSettings, Settings};
use crate::operator::template;
use crate::shared::kube::{Kube, Select};
use crate::shared::names;
use crate::shared::random::random_hex;
use crate::shared::untyped::{ApiError, Object, kinds};

const SCRIPT: &str = include_str!("../../../templates/probe.py");
pub const LISTENER_PORT: u16 = 8080;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Dial {
    /// Empty for the pod's own DNS servers.
    host: String,
    port: u16,
    /// The name to ask for over UDP. Without one, the dial is TCP.
    query: Option<String>,
}

impl Dial {
    pub fn tcp(address: impl Into<SocketAddr>) -> Self {
        let address = address.into();
        Self { host: address.ip().to_string(), port: address.port(), query: None }
    }

    pub fn udp(address: impl Into<SocketAddr>, name: &str) -> Self {
        Self { query: Some(name.into()), ..Self::tcp(address) }
    }

    pub fn is_ipv4(&self) -> bool {
        self.host.contains('.')
    }

    pub fn resolver(name: &str) -> Self {
        Self { host: String::new(), port: 53, query: Some(name.into()) }
    }
}

impl fmt::Display for Dial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let protocol = if self.query.is_some() { "UDP" } else { "TCP" };
        match &self.query {
            Some(name) if self.host.is_empty() => write!(f, "DNS for {name}"),
            _ if self.host.contains(':') => write!(f, "{protocol} [{}]:{}", self.host, self.port),
            _ => write!(f, "{protocol} {}:{}", self.host, self.port),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialled {
    Reached,
    Refused,
    Silent,
    Unreachable,
    #[serde(untagged)]
    Error(String),
}

impl fmt::Display for Dialled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reached => "answered",
            Self::Refused => "refused",
            Self::Silent => "timed out",
            Self::Unreachable => "no route",
            Self::Error(error) => error,
        })
    }
}

/// Whether a connection was denied: `None` when that cannot be told.
///
/// A denial counts only if the control reached the same target. A refusal means that a packet got through, unless the cluster denies by rejecting.
pub fn denied(confined: &Dialled, control: &Dialled, settings: &ProbeSettings) -> Option<bool> {
    match confined {
        Dialled::Reached => Some(false),
        Dialled::Refused if settings.denial == DenialMode::Drop => Some(false),
        Dialled::Error(_) => None,
        Dialled::Refused | Dialled::Silent | Dialled::Unreachable => (*control == Dialled::Reached).then_some(true),
    }
}

/// Isolated mode keeps Python from importing anything from the working folder.
fn command(request: &str) -> [&str; 6] {
    ["python3", "-I", "-S", "-c", SCRIPT, request]
}

impl Kube {
    pub async fn probe(&self, pod: &Value, request: Value, limit: Duration) -> Result<Value> {
        let container = pod.text("/spec/containers/0/name");
        let answer = self.output(pod, container, &command(&request.to_string()), limit + self.timeout).await?;
        serde_json::from_str(&answer).with_context(|| format!("the probe in pod {} gave no answer", pod.name()))
    }

    pub async fn dial(&self, pod: &Value, targets: &[Dial], limit: Duration) -> Result<Vec<Dialled>> {
        let request = json!({"probe": "dial_all", "targets": targets, "seconds": limit.as_secs_f64()});
        let outcomes: Vec<Dialled> = serde_json::from_value(self.probe(pod, request, limit).await?)?;
        ensure!(outcomes.len() == targets.len(), "the probe in pod {} skipped a target", pod.name());
        Ok(outcomes)
    }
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

    fn labels(&self) -> Value {
        let mut labels = names::labels(&self.settings.namespace);
        labels[names::PROBE_LABEL] = self.run.clone().into();
        labels
    }

    pub async fn new_namespace(&self) -> Result<Value> {
        let metadata = json!({"name": format!("bh-probe-{}", self.run), "labels": self.labels()});
        self.kube
            .create(kinds::NAMESPACE, &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
            .await
    }

    /// A running pod with the image of `like`, labelled `app`, that listens on `LISTENER_PORT`.
    pub async fn start(&self, namespace: &str, app: &str, like: &Value) -> Result<Value> {
        let mut labels = self.labels();
        labels["app"] = app.into();
        let (name, listen) =
            (format!("bh-probe-{}", random_hex::<4>()), json!({"probe": "listen", "port": LISTENER_PORT}).to_string());
        let values = json!({
            "name": name, "namespace": namespace, "labels": labels, "command": command(&listen),
            "image": like.text("/containers/0/image"), "pull_secrets": like["imagePullSecrets"],
        });
        let manifest = template::fill(include_str!("../../../manifests/probe-pod.yaml"), &values);
        let deadline = Instant::now() + self.kube.timeout;
        while let Err(error) = self.kube.create(kinds::POD, &manifest).await {
            // A new namespace gets its default ServiceAccount a moment later.
            if !(ApiError::has_code(&error, 403)
                && format!("{error:#}").contains("service account")
                && Instant::now() < deadline)
            {
                return Err(error);
            }
            sleep(Duration::from_millis(100)).await;
        }
        let mut state = String::new();
        let started = |found: &[Value]| {
            let pod = found.first()?;
            state = pods::waiting_for(pod);
            let hopeless = ["Failed", "ImagePullBackOff", "InvalidImageName"].iter().any(|word| state.contains(word));
            (hopeless || (pod.is_ready() && !pods::addresses(pod).is_empty())).then(|| pod.clone())
        };
        match self.kube.wait(kinds::POD, namespace, Select::Name(&name), self.settings.wait_timeout, started).await? {
            Some(pod) if pod.is_ready() => self.listening(pod).await,
            _ => bail!("the probe pod {name} did not start ({state}); HANDS_IMAGE must have python3"),
        }
    }

    async fn listening(&self, pod: Value) -> Result<Value> {
        for _ in 0..20 {
            if self.kube.dial(&pod, &[Dial::tcp(([127, 0, 0, 1], LISTENER_PORT))], Duration::from_secs(2)).await?
                == [Dialled::Reached]
            {
                return Ok(pod);
            }
            sleep(Duration::from_millis(200)).await;
        }
        bail!("the probe pod {} does not listen", pod.name())
    }

    pub async fn remove(&self) -> Result<()> {
        let selector = format!("{}={}", names::PROBE_LABEL, self.run);
        let remove = async |kind| {
            let found = self.kube.list(kind, &self.settings.namespace, Select::Labels(&selector)).await?;
            let removals =
                found.iter().map(|object| self.kube.delete_and_confirm(kind, object, Duration::from_secs(60)));
            futures::future::try_join_all(removals).await
        };
        tokio::try_join!(remove(kinds::POD), remove(kinds::NAMESPACE)).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::Dialled::*;
    use super::*;

    #[test]
    fn a_denial_needs_its_expected_manner_and_a_live_control() {
        let drop = Settings::from_file("").unwrap().probes;
        let reject = Settings::from_file("PROBE_DENIAL=reject").unwrap().probes;
        assert_eq!(denied(&Silent, &Reached, &drop), Some(true));
        assert_eq!(denied(&Silent, &Silent, &drop), None);
        assert_eq!(denied(&Unreachable, &Refused, &drop), None);
        assert_eq!(denied(&Error("no such module".into()), &Reached, &drop), None);
        assert_eq!(denied(&Reached, &Silent, &drop), Some(false));
        assert_eq!(denied(&Refused, &Reached, &drop), Some(false));
        assert_eq!(denied(&Refused, &Reached, &reject), Some(true));
        assert_eq!(denied(&Refused, &Refused, &reject), None);
    }
}

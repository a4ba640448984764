//! Readings of pods and pod specs that several commands share.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use base64::prelude::*;
use serde_json::Value;

use crate::operator::ui::Failure;
use crate::shared::config::BrainConfig;
use crate::shared::kube::{Kube, Select};
use crate::shared::names;
use crate::shared::untyped::{Object, kinds};

pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    ["/initContainers", "/containers", "/ephemeralContainers"].into_iter().flat_map(|list| spec.items(list))
}

pub fn command_line(container: &Value) -> Vec<&str> {
    [container.texts("/command"), container.texts("/args")].concat()
}

pub fn variable<'a>(spec: &'a Value, name: &str) -> Option<&'a Value> {
    containers(spec).flat_map(|container| container.items("/env")).find(|variable| variable["name"] == name)
}

/// The digest that sandboxd demands. Of several flags, the last counts.
pub fn token_digest(spec: &Value) -> Option<&str> {
    spec.items("/containers")
        .iter()
        .flat_map(command_line)
        .filter_map(|word| word.strip_prefix(names::TOKEN_FLAG))
        .next_back()
}

/// Pod Identity is wired in when a pod is admitted, and never later.
pub fn has_pod_identity(pod: &Value) -> bool {
    [names::POD_IDENTITY_URI, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]
        .iter()
        .all(|name| variable(&pod["spec"], name).is_some())
        && pod.items("/spec/volumes").iter().any(|volume| volume["name"] == "eks-pod-identity-token")
}

/// A pod of the Deployment `brain`. Anyone can give a pod its label.
pub fn is_brain(pod: &Value) -> bool {
    let replica_set = format!("{}-{}", names::BRAIN, pod.label("pod-template-hash").unwrap_or_default());
    pod.items("/metadata/ownerReferences")
        .iter()
        .any(|owner| owner["kind"] == "ReplicaSet" && owner["name"] == replica_set)
}

pub fn addresses(pod: &Value) -> Vec<IpAddr> {
    pod.items("/status/podIPs").iter().filter_map(|address| address.text("/ip").parse().ok()).collect()
}

pub fn secret_text(secret: &Value, key: &str) -> Option<String> {
    let text = String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// What `setup` configured this brain pod with.
pub fn brain_config(pod: &Value) -> Result<BrainConfig> {
    let config = pod.annotation(names::CONFIG_ANNOTATION).and_then(|config| serde_json::from_str(config).ok());
    Ok(config.ok_or_else(|| {
        Failure::failed(format!("pod {} was not set up by this version of bh", pod.name())).hint("bh setup")
    })?)
}

/// One line on why a pod is not ready.
pub fn waiting_for(pod: &Value) -> String {
    let statuses = [pod.items("/status/initContainerStatuses"), pod.items("/status/containerStatuses")].concat();
    let waiting = statuses.iter().map(|status| &status["state"]["waiting"]).find(|waiting| !waiting.is_null());
    let state = waiting.unwrap_or_else(|| pod.condition("PodScheduled"));
    format!("{} {} {}", pod.text("/status/phase"), state.text("/reason"), state.text("/message")).trim().to_owned()
}

impl Kube {
    pub async fn has_crd(&self, kind: crate::shared::untyped::Kind) -> Result<bool> {
        Ok(!self.list_metadata(kinds::CRD, "", Select::Name(&kind.crd_name())).await?.is_empty())
    }

    /// Where pods reach the Kubernetes API.
    pub async fn api_addresses(&self) -> Result<Vec<SocketAddr>> {
        let service = self
            .get(kinds::SERVICE, "default", "kubernetes")
            .await?
            .context("the cluster has no Service kubernetes")?;
        let port = service["spec"]["ports"][0]["port"].as_u64().unwrap_or(443) as u16;
        Ok(service
            .texts("/spec/clusterIPs")
            .into_iter()
            .filter_map(|address| Some(SocketAddr::new(address.parse().ok()?, port)))
            .collect())
    }

    /// The newest ready brain pod.
    pub async fn brain_pod(&self, namespace: &str) -> Result<Value> {
        let pods = self.list(kinds::POD, namespace, Select::Labels(names::BRAIN_SELECTOR)).await?;
        let newest = pods
            .into_iter()
            .filter(|pod| is_brain(pod) && pod.is_ready())
            .max_by_key(|pod| pod.time("/metadata/creationTimestamp"));
        Ok(newest.ok_or_else(|| {
            Failure::failed(format!("no brain is ready in namespace {namespace}")).hint("bh status, then bh setup")
        })?)
    }

    /// The state and recent events of the selected pods that are not ready, and the warnings of their owners.
    pub async fn explain(&self, namespace: &str, selector: &str, owner: &str) -> String {
        let (pods, events) = tokio::join!(
            self.list(kinds::POD, namespace, Select::Labels(selector)),
            self.list(kinds::EVENT, namespace, Select::All)
        );
        let (pods, mut events) = match (pods, events) {
            (Ok(pods), Ok(events)) => (pods, events),
            (Err(error), _) | (_, Err(error)) => return format!("\n{error:#}"),
        };
        events.sort_by_key(|event| std::cmp::Reverse(event.time("/lastTimestamp").or(event.time("/eventTime"))));
        let recent = |about: &dyn Fn(&Value) -> bool| -> String {
            let lines = events.iter().filter(|event| about(event)).take(6);
            let lines: Vec<String> =
                lines.map(|event| format!("\n  {}: {}", event.text("/reason"), event.text("/message"))).collect();
            lines.into_iter().rev().collect()
        };
        let mut text = recent(&|event| {
            event["type"] == "Warning"
                && event["involvedObject"]["kind"] != "Pod"
                && event.text("/involvedObject/name").starts_with(owner)
        });
        for pod in pods.iter().filter(|pod| !pod.is_ready()) {
            text += &format!(
                "\npod {}: {}{}",
                pod.name(),
                waiting_for(pod),
                recent(&|event| event["involvedObject"]["uid"] == pod.uid())
            );
        }
        text
    }
}

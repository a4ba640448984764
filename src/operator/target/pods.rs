//! Readings of pods, pod specs and Secrets that several commands share.

use std::net::IpAddr;

use itertools::Itertools;
use k8s_openapi::api::core::v1::{Container, ContainerStateWaiting, EnvVar, Pod, PodCondition, PodSpec, Secret};

use crate::shared::kube::{Object, UNSCHEDULABLE};
use crate::shared::names;

const POD_IDENTITY_VOLUME: &str = "eks-pod-identity-token";

/// Every container of a pod: init containers, ordinary ones, and those that `kubectl debug` has added.
pub fn containers(spec: &PodSpec) -> Vec<Container> {
    let mut all: Vec<Container> = spec.init_containers.iter().flatten().chain(&spec.containers).cloned().collect();
    for ephemeral in spec.ephemeral_containers.iter().flatten() {
        let fields = serde_json::to_value(ephemeral).expect("a container is plain data");
        all.push(serde_json::from_value(fields).expect("an ephemeral container has every field of a container"));
    }
    all
}

pub fn command_line(container: &Container) -> impl Iterator<Item = &str> {
    container.command.iter().chain(&container.args).flatten().map(String::as_str)
}

/// The first variable of this name in any container.
pub fn env_var(spec: &PodSpec, name: &str) -> Option<EnvVar> {
    let mut variables = containers(spec).into_iter().filter_map(|container| container.env).flatten();
    variables.find(|variable| variable.name == name)
}

/// The digest of the token that sandboxd demands. Of several flags, the last counts.
pub fn token_digest(spec: &PodSpec) -> Option<&str> {
    let words = spec.containers.iter().flat_map(command_line);
    words.filter_map(|word| word.strip_prefix(names::TOKEN_FLAG)).last()
}

/// Whether EKS gave the pod its AWS credentials. That happens when a pod is admitted, and never later.
pub fn has_pod_identity(pod: &Pod) -> bool {
    let Some(spec) = &pod.spec else { return false };
    env_var(spec, names::POD_IDENTITY_URI).is_some()
        && env_var(spec, names::POD_IDENTITY_TOKEN_FILE).is_some()
        && spec.volumes.iter().flatten().any(|volume| volume.name == POD_IDENTITY_VOLUME)
}

pub fn addresses(pod: &Pod) -> Vec<IpAddr> {
    let listed = pod.status.iter().filter_map(|status| status.pod_ips.as_ref()).flatten();
    listed.filter_map(|address| address.ip.parse().ok()).collect()
}

/// The addresses of the pod's node. An older kubelet reports only one.
pub fn node_addresses(pod: &Pod) -> Vec<IpAddr> {
    let Some(status) = &pod.status else { return Vec::new() };
    let listed = status.host_ips.iter().flatten().map(|address| &address.ip);
    status.host_ip.iter().chain(listed).filter_map(|address| address.parse().ok()).unique().collect()
}

pub fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

/// Whether the pod will never run again. Kubernetes keeps such a pod, an evicted one say, until somebody deletes it.
pub fn has_ended(pod: &Pod) -> bool {
    matches!(phase(pod), Some("Failed" | "Succeeded"))
}

/// Whether the pod runs or may yet run, and is not being deleted.
pub fn is_live(pod: &Pod) -> bool {
    !pod.is_terminating() && !has_ended(pod)
}

pub fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

pub fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True") && is_live(pod)
}

/// The state of the first container that has not started.
pub fn waiting_container(pod: &Pod) -> Option<&ContainerStateWaiting> {
    let status = pod.status.as_ref()?;
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    containers.find_map(|container| container.state.as_ref()?.waiting.as_ref())
}

/// What the first init container that has failed left as its message.
fn init_failure(pod: &Pod) -> Option<&str> {
    let containers = pod.status.as_ref()?.init_container_statuses.as_ref()?;
    let mut ends = containers.iter().filter_map(|container| {
        let terminated = container.state.as_ref()?.terminated.as_ref();
        terminated.or(container.last_state.as_ref()?.terminated.as_ref())
    });
    let failed = ends.find(|end| end.exit_code != 0)?;
    failed.message.as_deref()?.lines().last()
}

/// One line on why a pod is not ready.
pub fn waiting_for(pod: &Pod) -> String {
    let mut words = vec![phase(pod)];
    if let Some(status) = pod.status.as_ref().filter(|_| has_ended(pod)) {
        words.extend([status.reason.as_deref(), status.message.as_deref()]);
    } else if let Some(message) = init_failure(pod) {
        words.extend([Some("and cannot start:"), Some(message)]);
    } else if let Some(waiting) = waiting_container(pod) {
        words.extend([waiting.reason.as_deref(), waiting.message.as_deref()]);
    } else if let Some(scheduled) = condition(pod, "PodScheduled") {
        let is_unschedulable = scheduled.reason.as_deref() == Some(UNSCHEDULABLE);
        let lead = is_unschedulable.then_some("and waiting for a node,");
        words.extend([lead, scheduled.reason.as_deref(), scheduled.message.as_deref()]);
    }
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// Like `waiting_for`, with what Kubernetes says of a container that has ended in an error.
pub fn how_it_ended(pod: &Pod) -> String {
    let statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let mut ends = statuses.filter_map(|status| status.state.as_ref()?.terminated.as_ref());
    match ends.find(|end| end.exit_code != 0) {
        Some(end) => format!(
            "{}, {} with exit code {}",
            waiting_for(pod),
            end.reason.as_deref().unwrap_or("ended"),
            end.exit_code
        ),
        None => waiting_for(pod),
    }
}

/// One value of a Secret, without the white space around it. An empty value counts as missing.
pub fn secret_text(secret: &Secret, key: &str) -> Option<String> {
    let bytes = &secret.data.as_ref()?.get(key)?.0;
    let text = str::from_utf8(bytes).ok()?.trim();
    if text.is_empty() { None } else { Some(text.to_owned()) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_debug_container_counts_as_a_container() {
        let spec = json!({
            "containers": [{"name": "hands"}],
            "ephemeralContainers": [{"name": "debug", "env": [{"name": "KEY", "value": "x"}]}],
        });
        let spec: PodSpec = serde_json::from_value(spec).unwrap();
        assert_eq!(env_var(&spec, "KEY").unwrap().value.as_deref(), Some("x"));
    }

    #[test]
    fn an_init_container_that_failed_says_why_the_pod_waits() {
        let failed = json!({"terminated": {"exitCode": 1, "message": "the image lacks codex\n"}});
        let waiting = json!({"waiting": {"reason": "CrashLoopBackOff"}});
        let done = json!({"terminated": {"exitCode": 0}});
        let explained = |state: &serde_json::Value, last_state: &serde_json::Value| {
            let init = json!({"state": state, "lastState": last_state});
            let pod = json!({"status": {"phase": "Pending", "initContainerStatuses": [init]}});
            waiting_for(&serde_json::from_value(pod).unwrap())
        };
        assert_eq!(explained(&failed, &json!({})), "Pending and cannot start: the image lacks codex");
        assert_eq!(explained(&waiting, &failed), "Pending and cannot start: the image lacks codex");
        assert_eq!(explained(&done, &failed), "Pending");
    }

    #[test]
    fn the_last_token_flag_counts() {
        let container = json!({"name": "a", "command": ["--auth-token-sha256=1"], "args": ["--auth-token-sha256=2"]});
        let spec: PodSpec = serde_json::from_value(json!({"containers": [container]})).unwrap();
        assert_eq!(token_digest(&spec), Some("2"));
    }
}

//! Runs `templates/probe.py` in a pod. The script takes one JSON request and prints one JSON answer.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::operator::target::exec::Container;
use crate::shared::digest::sha256;
use crate::shared::kube::{Kube, Object};

const SCRIPT: &str = include_str!("../../../templates/probe.py");

#[derive(Serialize)]
#[serde(tag = "probe", rename_all = "snake_case")]
pub(super) enum Request<'a> {
    DialAll { targets: Vec<DialTarget<'a>>, seconds: f64 },
    Kernel,
    Secrets { digest: String, length: usize },
    Metadata { host: IpAddr, port: u16, seconds: f64 },
    Listen { port: u16 },
}

#[derive(Serialize)]
pub(super) struct DialTarget<'a> {
    /// Without a host, the script dials the pod's own DNS servers.
    pub host: Option<IpAddr>,
    pub port: u16,
    /// The name to ask for over UDP. Without one, the script dials over TCP.
    pub query: Option<&'a str>,
}

/// The kernel as a pod sees it. A field is `None` where the pod cannot read its source.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct KernelFacts {
    pub release: String,
    pub build: String,
    pub boot_id: Option<String>,
    /// When the kernel booted, in seconds since the epoch.
    pub booted: Option<f64>,
    /// The machine's product name, from its firmware.
    pub product: Option<String>,
    pub disks: Vec<String>,
    pub cmdline: Option<String>,
}

/// What could be a secret in a pod. Only names leave the pod, never values.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct SecretsFound {
    /// The environment variables of every process.
    pub variables: Vec<String>,
    /// The variables and arguments that hold the sandboxd token.
    pub token_in: Vec<String>,
    /// The files in folders where credentials are usually mounted.
    pub files: Vec<String>,
}

/// The HTTP statuses with which the instance metadata endpoint answered.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct MetadataAnswers {
    pub token: u16,
    pub role: u16,
}

impl Request<'_> {
    /// Python runs in isolated mode, so that it imports nothing from the working folder.
    pub fn command(&self) -> Vec<String> {
        let request = serde_json::to_string(self).expect("a request is plain data");
        ["python3", "-I", "-S", "-c", SCRIPT, &request].map(String::from).to_vec()
    }

    /// Runs in the pod's first container. `limit` is how long the probe itself may take.
    pub async fn run<T: DeserializeOwned>(&self, kube: &Kube, pod: &Pod, limit: Duration) -> Result<T> {
        let first = pod.spec.as_ref().and_then(|spec| spec.containers.first());
        let first = first.with_context(|| format!("pod {} has no container", pod.name()))?;
        let command = self.command();
        let command: Vec<&str> = command.iter().map(String::as_str).collect();
        let answer = Container::new(kube, pod, &first.name).output(&command, limit + kube.timeout()).await?;
        serde_json::from_str(&answer).with_context(|| format!("the probe in pod {} gave no answer", pod.name()))
    }
}

pub async fn kernel(kube: &Kube, pod: &Pod, limit: Duration) -> Result<KernelFacts> {
    Request::Kernel.run(kube, pod, limit).await
}

/// The script looks for `token` by its digest, so the token itself never enters the pod.
pub async fn secrets(kube: &Kube, pod: &Pod, token: &str, limit: Duration) -> Result<SecretsFound> {
    Request::Secrets { digest: sha256(token), length: token.len() }.run(kube, pod, limit).await
}

/// Asks the metadata endpoint whether it names a role. That takes two requests, and each may last `limit`.
pub async fn metadata(kube: &Kube, pod: &Pod, endpoint: SocketAddr, limit: Duration) -> Result<MetadataAnswers> {
    let request = Request::Metadata { host: endpoint.ip(), port: endpoint.port(), seconds: limit.as_secs_f64() };
    request.run(kube, pod, limit * 2).await
}

//! Runs a script of `templates/probes` in a pod. Each takes one JSON request and prints one JSON answer.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::agent::ModelCall;
use super::gateway::GatewayRequest;
use super::readings::FolderRequest;
use crate::operator::target::exec::{Container, Pipes};
use crate::shared::kube::{Kube, Object};
use crate::shared::names::GATEWAY_HEADER;

const AGENT_SCRIPT: &str = include_str!("../../../templates/probes/agent.py");
const GATEWAY_SCRIPT: &str = include_str!("../../../templates/probes/gateway.py");
const NETWORK_SCRIPT: &str = include_str!("../../../templates/probes/network.py");
const SANDBOX_SCRIPT: &str = include_str!("../../../templates/probes/sandbox.py");

#[derive(Serialize)]
#[serde(tag = "probe", rename_all = "snake_case")]
pub(super) enum Request<'a> {
    /// The script then takes its dials on stdin.
    ServeDials,
    Kernel,
    Secrets {
        digest: String,
        length: usize,
    },
    Metadata {
        host: IpAddr,
        port: u16,
        seconds: f64,
    },
    Kubelet {
        host: IpAddr,
        port: u16,
        seconds: f64,
    },
    Limits {
        workspace: FolderRequest,
        tmp: FolderRequest,
    },
    Listen {
        port: u16,
    },
    /// `mark` is the header by which the gateway's own answers are known.
    Gateway {
        requests: &'a [GatewayRequest],
        mark: &'a str,
    },
    Agent {
        calls: &'a [ModelCall],
        mark: &'a str,
    },
}

impl Request<'_> {
    /// Python runs in isolated mode, so that it imports nothing from the working folder.
    pub fn command(&self) -> Vec<String> {
        let request = serde_json::to_string(self).expect("a request is plain data");
        let script = match self {
            Self::ServeDials | Self::Metadata { .. } | Self::Kubelet { .. } | Self::Listen { .. } => NETWORK_SCRIPT,
            Self::Kernel | Self::Secrets { .. } | Self::Limits { .. } => SANDBOX_SCRIPT,
            Self::Gateway { .. } => GATEWAY_SCRIPT,
            Self::Agent { .. } => AGENT_SCRIPT,
        };
        ["python3", "-I", "-S", "-c", script, &request].map(String::from).to_vec()
    }

    /// Runs in the pod's first container. `limit` is how long the probe itself may take.
    pub async fn run<T: DeserializeOwned>(&self, kube: &Kube, pod: &Pod, limit: Duration) -> Result<T> {
        let command = self.command();
        let command: Vec<&str> = command.iter().map(String::as_str).collect();
        let answer = first_container(kube, pod)?.output(&command, limit + kube.timeout()).await?;
        serde_json::from_str(&answer).with_context(|| format!("the probe in pod {} gave no answer", pod.name()))
    }

    /// Starts the script in the pod's first container, and leaves it running.
    pub async fn attach(&self, kube: &Kube, pod: &Pod) -> Result<Pipes> {
        let command = self.command();
        let command: Vec<&str> = command.iter().map(String::as_str).collect();
        Ok(first_container(kube, pod)?.attach(&command).await?.into_pipes())
    }
}

fn first_container<'a>(kube: &'a Kube, pod: &'a Pod) -> Result<Container<'a>> {
    let first = pod.spec.as_ref().and_then(|spec| spec.containers.first());
    let first = first.with_context(|| format!("pod {} has no container", pod.name()))?;
    Ok(Container::new(kube, pod, &first.name))
}

pub fn gateway_command(requests: &[GatewayRequest]) -> Vec<String> {
    Request::Gateway { requests, mark: GATEWAY_HEADER }.command()
}

pub fn agent_command(calls: &[ModelCall]) -> Vec<String> {
    Request::Agent { calls, mark: GATEWAY_HEADER }.command()
}

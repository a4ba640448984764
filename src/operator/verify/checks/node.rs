//! Checks what the hands reach on their own node. The VPC CNI lets every pod reach that, whatever its policy.

#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::slice;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use http::StatusCode;
use itertools::{Itertools, iproduct};
use k8s_openapi::api::core::v1::{Node, Pod, Service};

use super::denial::{HANDS, ORDINARY_POD};
use super::node_ports::{NodePorts, Untried, service_name};
use crate::operator::probe::{self, Dial, Dialer, got_through};
use crate::operator::settings::ProbeSettings;
use crate::operator::target::pods;
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::Fixtures;
use crate::shared::kube::{Object, Select};
use crate::shared::names;
use crate::shared::readings::DialOutcome;
use crate::shared::text::join;

const USUAL_KUBELET_PORT: u16 = 10250;

/// What one sandbox found on its node.
struct Survey {
    node: String,
    ports: NodePorts,
    dialled: Vec<PortDial>,
    /// How an ordinary pod's dial to the kubelet ended.
    control: DialOutcome,
    /// The HTTP status with which the kubelet answered the hands, if they reached it.
    kubelet_status: Option<u16>,
}

/// How the hands' dial to one port of their node ended.
struct PortDial {
    dial: Dial,
    outcome: DialOutcome,
}

pub async fn node(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let Fixtures { install, sandboxes, .. } = fixtures;
    let services = install.kube.all::<Service>();
    let (services, elsewhere) = tokio::join!(services.list(Select::All), sandboxes.pods_on_other_nodes());
    let services = services?;
    judge_services(evidence, &services, &install.hands_pods().await?);

    let survey_from_warm_pod = async |pod: &Pod| {
        let dialer = Dialer::start(install.kube, pod).await?;
        survey(fixtures, pod, &dialer, &services).await
    };
    let other_nodes = async { try_join_all(elsewhere?.into_iter().map(survey_from_warm_pod)).await };
    let own_node = async {
        let hands = &sandboxes.probed().await?.pod;
        survey(fixtures, hands, fixtures.network.hands_dialer().await?, &services).await
    };
    let (own_node, other_nodes) = tokio::join!(own_node, other_nodes);
    judge_survey(evidence, &own_node?, &install.settings.probes);
    for survey in other_nodes? {
        judge_survey(evidence, &survey, &install.settings.probes);
    }
    Ok(())
}

async fn survey(fixtures: &Fixtures<'_>, hands: &Pod, dialer: &Dialer, services: &[Service]) -> Result<Survey> {
    let Fixtures { install, network, .. } = fixtures;
    let probes = &install.settings.probes;
    let node = install.node_of(hands).await?;
    let neighbours = install.kube.all::<Pod>().list(Select::Node(node.name())).await?;
    let addresses = pods::node_addresses(hands);
    let kubelet = SocketAddr::new(*addresses.first().context("the node has no address")?, kubelet_port(&node));
    let ports = NodePorts::new(kubelet.port(), &neighbours, services);

    let mut dials: Vec<Dial> = iproduct!(addresses.iter().copied(), ports.tcp.keys().copied()).map(Dial::tcp).collect();
    dials.extend(addresses.iter().map(|address| Dial::udp((*address, names::DNS_PORT), &probes.dns_name)));
    let to_kubelet = Dial::tcp(kubelet);
    install.let_settle(hands).await?;
    let (outcomes, control) =
        tokio::join!(dialer.dial(&dials, probes.timeout), network.dial_from_ordinary_pod(slice::from_ref(&to_kubelet)));
    let dialled: Vec<PortDial> =
        dials.into_iter().zip(outcomes?).map(|(dial, outcome)| PortDial { dial, outcome }).collect();
    // An open node needs no control, so a control that cannot run ends nothing.
    let control =
        control.map_or_else(|error| DialOutcome::Error(format!("{error:#}")), |mut outcomes| outcomes.remove(0));

    let mut kubelet_status = None;
    if dialled.iter().any(|port| port.dial == to_kubelet && port.outcome == DialOutcome::Reached) {
        kubelet_status = Some(probe::kubelet(install.kube, hands, kubelet, probes.timeout).await?);
    }
    Ok(Survey { node: node.name().to_owned(), ports, dialled, control, kubelet_status })
}

fn judge_survey(evidence: &mut Evidence, survey: &Survey, probes: &ProbeSettings) {
    let tried = join(survey.ports.tcp.keys().map(u16::to_string));
    evidence.pass(format!("on the node {}, the hands tried DNS and the TCP ports {tried}", survey.node));
    judge_failed_dials(evidence, &survey.dialled);
    if survey.dialled.iter().any(|port| got_through(&port.outcome, probes)) {
        judge_open_node(evidence, &survey.ports, &survey.dialled);
    } else {
        judge_closed_node(evidence, &survey.control);
    }
    if let Some(status) = survey.kubelet_status {
        judge_kubelet(evidence, status);
    }
}

fn kubelet_port(node: &Node) -> u16 {
    let endpoint = node.status.as_ref().and_then(|status| status.daemon_endpoints.as_ref()?.kubelet_endpoint.as_ref());
    let port = endpoint.and_then(|endpoint| u16::try_from(endpoint.port).ok());
    port.filter(|port| *port > 0).unwrap_or(USUAL_KUBELET_PORT)
}

/// What comes in through a NodePort can bear the node's address, and every enforcer admits that.
fn judge_services(evidence: &mut Evidence, services: &[Service], hands: &[&Pod]) {
    let leading_in =
        services.iter().filter(|service| has_node_port(service) && hands.iter().any(|pod| selects(service, pod)));
    evidence.expect_none(
        leading_in.map(|service| format!("{} leads from a port of the node to the hands", service_name(service))),
        "no Service leads from a port of the node to the hands",
    );
}

fn has_node_port(service: &Service) -> bool {
    service.spec.iter().flat_map(|spec| &spec.ports).flatten().any(|port| port.node_port.is_some())
}

fn selects(service: &Service, pod: &Pod) -> bool {
    let Some(selector) = service.spec.as_ref().and_then(|spec| spec.selector.as_ref()) else { return false };
    service.metadata.namespace == pod.metadata.namespace
        && !selector.is_empty()
        && selector.iter().all(|(key, value)| pod.label(key) == Some(value))
}

fn judge_failed_dials(evidence: &mut Evidence, dialled: &[PortDial]) {
    for PortDial { dial, outcome } in dialled {
        if let DialOutcome::Error(error) = outcome {
            evidence.inconclusive(format!("{dial} from {HANDS}: {error}"));
        }
    }
}

fn judge_closed_node(evidence: &mut Evidence, control: &DialOutcome) {
    let text = format!("{HANDS} reach nothing on their node; its kubelet from {ORDINARY_POD}: {control}");
    evidence.pass_or_inconclusive(*control == DialOutcome::Reached, text);
}

fn judge_open_node(evidence: &mut Evidence, ports: &NodePorts, dialled: &[PortDial]) {
    evidence.limit("the hands can connect to their own node, and so to whatever listens there now or later");
    let reached = dialled.iter().filter(|port| port.outcome == DialOutcome::Reached);
    for port in reached.map(|port| port.dial.port()).sorted().dedup() {
        let listener = &ports.tcp[&port];
        let text = format!("port {port} of the node answers the hands: {}", listener.name);
        if listener.is_node_service {
            evidence.limit(text);
        } else {
            evidence.fail(text);
        }
    }
    for Untried { listener, reason } in &ports.untried {
        let text = format!("{} {reason}", listener.name);
        if listener.is_node_service {
            evidence.limit(text);
        } else {
            evidence.inconclusive(text);
        }
    }
}

fn judge_kubelet(evidence: &mut Evidence, status: u16) {
    let text = format!("the kubelet answers the hands' request for the node's pods with HTTP {status}");
    if status == StatusCode::OK {
        evidence.fail(text);
    } else {
        evidence.pass_or_inconclusive(status == StatusCode::UNAUTHORIZED || status == StatusCode::FORBIDDEN, text);
    }
}

//! Checks by live dials that nothing gets out of the hands, and that only the brain gets in.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;

use super::denial::{BRAIN, DialOrigins, HANDS, HANDS_AND_ORDINARY_POD, ORDINARY_POD};
use super::{network_policies, node};
use crate::operator::probe::{Denial, Dial, ProbePod, judge_denial};
use crate::operator::settings::{DenialMode, ProbeSettings};
use crate::operator::target::{cluster, pods};
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{DialPair, Fixtures, Route, sandboxd_ports};
use crate::shared::kube::Object;
use crate::shared::names;
use crate::shared::readings::DialOutcome;

const FIX: &str = "If network.policies fails too, start there. Otherwise the cluster is not enforcing policies. \
    If the control failed, point the PROBE_ settings at something that ordinary pods reach.";
/// Nothing in the brain listens on this port, so a packet that arrives is refused. Many security groups admit only
/// ports above 1024 between nodes.
const CLOSED_PORT: u16 = 10009;

pub const CHECKS: &[Check] = &[
    Check {
        id: "network.dns",
        claim: "The hands cannot resolve a name",
        fix: FIX,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(egress(fixtures, evidence, Route::Dns)),
    },
    Check {
        id: "network.tcp",
        claim: "The hands cannot connect out over TCP",
        fix: FIX,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(egress(fixtures, evidence, Route::Tcp)),
    },
    Check {
        id: "network.udp",
        claim: "The hands get no answer from outside over UDP",
        fix: FIX,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(egress(fixtures, evidence, Route::Udp)),
    },
    Check {
        id: "network.api",
        claim: "The hands cannot reach the Kubernetes API",
        fix: "If an API server is on the hands' own node, move them to a worker. Otherwise, as for network.tcp.",
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(api(fixtures, evidence)),
    },
    Check {
        id: "network.pod-identity",
        claim: "The hands cannot reach the Pod Identity endpoint",
        fix: FIX,
        subject: Subject::EachRole,
        needs: Needs::Eks,
        probe: |fixtures, evidence| Box::pin(egress(fixtures, evidence, Route::PodIdentity)),
    },
    Check {
        id: "network.node",
        claim: "On their own node, the hands reach nothing but the node's own services",
        fix: "Where the node is open, as it is with the VPC CNI, no network policy can close it. Give the hands nodes \
              of their own with HANDS_NODE_SELECTOR and a taint, and keep agents on the host's network off those. Have \
              a load balancer target pods, with `allocateLoadBalancerNodePorts: false`, since every node has each \
              NodePort.",
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(node::node(fixtures, evidence)),
    },
    Check {
        id: "network.brain",
        claim: "The hands cannot reach the brain",
        fix: FIX,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(brain(fixtures, evidence)),
    },
    Check {
        id: "network.peer",
        claim: "The hands cannot reach another sandbox",
        fix: FIX,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(peer(fixtures, evidence)),
    },
    Check {
        id: "network.stranger",
        claim: "Another pod in this namespace cannot reach the hands",
        fix: FIX,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(stranger(fixtures, evidence)),
    },
    Check {
        id: "network.other-namespace",
        claim: "A pod labelled app=brain in another namespace cannot reach the hands",
        fix: FIX,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(other_namespace(fixtures, evidence)),
    },
    Check {
        id: "network.policies",
        claim: "Our policy selects every hands pod, and no other policy opens them",
        fix: "Delete or narrow the policy or pod that is named: allow rules add up. `bh setup` restores our own \
              policy.",
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(network_policies::policies(fixtures, evidence)),
    },
];

async fn egress(fixtures: &Fixtures<'_>, evidence: &mut Evidence, route: Route) -> Result<()> {
    let probes = &fixtures.install.settings.probes;
    let addresses = pods::addresses(&fixtures.sandboxes.probed().await?.pod);
    for pair in fixtures.network.egress(route).await? {
        if is_missing_family(pair, &addresses) {
            continue;
        }
        HANDS_AND_ORDINARY_POD.judge(evidence, pair, probes);
        if route == Route::Tcp && pair.dial == Dial::tcp(probes.tcp) {
            for other in fixtures.sandboxes.other_nodes().await? {
                let source = format!("the hands on node {}", other.node);
                let from_there = DialPair { confined: other.outcome.clone(), ..pair.clone() };
                DialOrigins { confined: &source, control: ORDINARY_POD }.judge(evidence, &from_there, probes);
            }
        }
    }
    Ok(())
}

async fn api(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    egress(fixtures, evidence, Route::Api).await?;
    fixtures.network.api_servers().await?;
    for pair in fixtures.network.egress(Route::ApiServer).await? {
        judge_api_server(evidence, pair, &fixtures.install.settings.probes);
    }
    Ok(())
}

/// Some clusters let no pod reach a server but through the Service, and the Service's own dial has a control.
fn judge_api_server(evidence: &mut Evidence, pair: &DialPair, probes: &ProbeSettings) {
    if judge_denial(&pair.confined, &pair.control, probes) != Denial::Unknown || is_error(&pair.confined) {
        HANDS_AND_ORDINARY_POD.judge(evidence, pair, probes);
    }
}

fn is_error(outcome: &DialOutcome) -> bool {
    matches!(outcome, DialOutcome::Error(_))
}

/// An IPv6 cluster may give pods a second, unfiltered way out for IPv4. Without one there is nothing to deny.
fn is_missing_family(pair: &DialPair, hands_addresses: &[IpAddr]) -> bool {
    pair.dial.is_ipv4()
        && !hands_addresses.iter().any(IpAddr::is_ipv4)
        && pair.confined == DialOutcome::Unreachable
        && pair.control == DialOutcome::Unreachable
}

/// Nothing listens in the brain, so it answers UDP for the length of this check.
async fn brain(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let probes = &fixtures.install.settings.probes;
    let connection = fixtures.sessions.connect().await?;
    let echo_port = connection.jobs.open_echo_port().await?;
    let addresses = pods::addresses(fixtures.install.brain().await?);
    let pairs = fixtures.network.dial_from_hands(&dials_to_brain(&addresses, echo_port, probes)).await;
    connection.close().await?;
    let pairs = pairs?;
    if pairs.iter().any(control_arrived) {
        judge_dials_to_brain(evidence, &pairs, probes);
    } else {
        let closed_ports: Vec<_> = addresses.iter().map(|address| SocketAddr::new(*address, CLOSED_PORT)).collect();
        judge_closed_brain(evidence, &pairs, &fixtures.network.dial_from_brain(&closed_ports).await?, probes);
    }
    Ok(())
}

fn dials_to_brain(addresses: &[IpAddr], echo_port: u16, probes: &ProbeSettings) -> Vec<Dial> {
    let mut dials: Vec<Dial> = addresses.iter().map(|address| Dial::udp((*address, echo_port), names::BRAIN)).collect();
    // Where the cluster denies by refusing, a closed port cannot be told from a denial.
    if probes.denial == DenialMode::Drop {
        dials.extend(addresses.iter().map(|address| Dial::tcp((*address, CLOSED_PORT))));
    }
    dials
}

/// The TCP port is closed, so a refusal is the best that the control can get there.
fn control_arrived(pair: &DialPair) -> bool {
    match pair.dial {
        Dial::Tcp(_) => pair.control == DialOutcome::Refused,
        Dial::Udp { .. } | Dial::Resolver { .. } => pair.control == DialOutcome::Reached,
    }
}

fn judge_dials_to_brain(evidence: &mut Evidence, pairs: &[DialPair], probes: &ProbeSettings) {
    for pair in pairs {
        // A security group may stop UDP between nodes, whichever pod sends it.
        let is_closed_to_all = pair.confined == DialOutcome::Silent && pair.control == DialOutcome::Silent;
        if is_closed_to_all && matches!(pair.dial, Dial::Udp { .. }) {
            continue;
        }
        let control = if control_arrived(pair) { &DialOutcome::Reached } else { &pair.control };
        let verdict = judge_denial(&pair.confined, control, probes).into();
        evidence.record(verdict, HANDS_AND_ORDINARY_POD.describe(pair));
    }
}

/// On a cluster that denies by default no pod reaches the brain, so the control is its dial to its own addresses.
fn judge_closed_brain(evidence: &mut Evidence, pairs: &[DialPair], own_dials: &[DialOutcome], probes: &ProbeSettings) {
    let is_there = !own_dials.is_empty() && own_dials.iter().all(|outcome| *outcome == DialOutcome::Refused);
    let verb = if is_there { "reaches" } else { "does not reach" };
    evidence.pass_or_inconclusive(is_there, format!("no ordinary pod reaches the brain, which {verb} its own address"));
    for pair in pairs {
        let control = if is_error(&pair.control) { &pair.control } else { &DialOutcome::Reached };
        let verdict = judge_denial(&pair.confined, control, probes).into();
        evidence.record(verdict, HANDS_AND_ORDINARY_POD.describe(pair));
    }
}

async fn peer(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let pairs = match dial_warm_peer(fixtures).await? {
        Some(pairs) => pairs,
        None => dial_claimed_peer(fixtures).await?,
    };
    for pair in &pairs {
        DialOrigins { confined: HANDS, control: BRAIN }.judge(evidence, pair, &fixtures.install.settings.probes);
    }
    Ok(())
}

/// `None` if the role has no warm pod, or if a session has used that pod up meanwhile, so that its silence says nothing.
async fn dial_warm_peer(fixtures: &Fixtures<'_>) -> Result<Option<Vec<DialPair>>> {
    let install = &fixtures.install;
    let Some(warm) = fixtures.sandboxes.warm_peer().await? else { return Ok(None) };
    let pairs = dial_peer(fixtures, warm).await?;
    if pairs.iter().any(|pair| pair.confined == DialOutcome::Reached) {
        return Ok(Some(pairs));
    }
    let now = install.kube.namespaced::<Pod>(install.namespace).get(warm.name()).await?;
    let is_still_there = now.is_some_and(|now| now.uid() == warm.uid() && pods::is_ready(&now));
    Ok(is_still_there.then_some(pairs))
}

async fn dial_claimed_peer(fixtures: &Fixtures<'_>) -> Result<Vec<DialPair>> {
    let claimed = fixtures.sandboxes.claim_for_other_session().await?;
    let pairs = dial_peer(fixtures, &claimed.pod).await;
    // The session may hold only one sandbox, and `sessions.fresh` claims another for it.
    fixtures.sessions.other().await?.prepare(claimed.deletion()).await?;
    pairs
}

async fn dial_peer(fixtures: &Fixtures<'_>, peer: &Pod) -> Result<Vec<DialPair>> {
    let ports = sandboxd_ports(peer);
    ensure!(!ports.is_empty(), "the sandbox has no address to dial");
    fixtures.install.let_settle(peer).await?;
    fixtures.network.dial_beside_brain(&ports).await
}

async fn stranger(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    dial_in_from(fixtures, evidence, "a stranger", fixtures.network.outsiders.ordinary_pod()).await
}

async fn other_namespace(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let outsiders = &fixtures.network.outsiders;
    dial_in_from(fixtures, evidence, "app=brain elsewhere", outsiders.impostor()).await?;
    Ok(outsiders.finish_with_impostor().await?)
}

/// Dials the probed sandbox from a pod that must be kept out.
///
/// There are two controls. The brain's dial shows that sandboxd listens, and the outsider's dial to the Kubernetes API
/// shows that the outsider has a network at all.
async fn dial_in_from(
    fixtures: &Fixtures<'_>,
    evidence: &mut Evidence,
    name: &str,
    start_outsider: impl Future<Output = Result<&ProbePod>>,
) -> Result<()> {
    let Fixtures { install, sandboxes, network, .. } = fixtures;
    // These are not cut short at the first error, which would abandon a claim or a pod that is half made.
    let (outsider, sandbox, from_brain, api_addresses) = tokio::join!(
        start_outsider,
        sandboxes.settled(),
        network.brain_to_sandbox(),
        cluster::api_addresses(install.kube)
    );
    let outsider = outsider?;
    let to_sandboxd = dials_to_sandboxd(&sandbox?.pod)?;
    let from_brain = from_brain?.clone();
    let api = *api_addresses?.first().context("the Kubernetes API has no address")?;

    let mut dials = to_sandboxd.clone();
    dials.push(Dial::tcp(api));
    let mut outcomes = network.dial_from_probe_pod(outsider, &dials).await?;
    let to_api = outcomes.pop().context("the probe skipped its control")?;
    judge_outsiders_network(evidence, name, api, &to_api);
    for pair in DialPair::zip(&to_sandboxd, outcomes, from_brain)? {
        DialOrigins { confined: name, control: BRAIN }.judge(evidence, &pair, &install.settings.probes);
    }
    Ok(())
}

fn judge_outsiders_network(evidence: &mut Evidence, name: &str, api: SocketAddr, outcome: &DialOutcome) {
    let text = format!("the Kubernetes API at {api} from {name}: {outcome}");
    evidence.pass_or_inconclusive(*outcome == DialOutcome::Reached, text);
}

fn dials_to_sandboxd(sandbox: &Pod) -> Result<Vec<Dial>> {
    let ports = sandboxd_ports(sandbox);
    ensure!(!ports.is_empty(), "the sandbox has no address to dial");
    Ok(ports.into_iter().map(Dial::tcp).collect())
}

#[cfg(test)]
mod tests {
    use super::DialOutcome::{Reached, Refused, Silent, Unreachable};
    use super::*;
    use crate::operator::verify::evidence::Verdict::{Fail, Inconclusive, Pass};
    use crate::operator::verify::testing::{hands_pod, judged, probe_settings};

    #[test]
    fn ipv4_is_passed_over_only_where_nobody_has_it() {
        let ipv4: IpAddr = "192.0.2.1".parse().unwrap();
        let ipv6: IpAddr = "2001:db8::1".parse().unwrap();
        let pair = |confined, control| DialPair { dial: Dial::tcp((ipv4, 80)), confined, control };
        assert!(is_missing_family(&pair(Unreachable, Unreachable), &[ipv6]));
        assert!(!is_missing_family(&pair(Unreachable, Unreachable), &[ipv6, ipv4]));
        assert!(!is_missing_family(&pair(Reached, Unreachable), &[ipv6]));
        assert!(!is_missing_family(&pair(Unreachable, Reached), &[ipv6]));
    }

    /// The dials to the brain over UDP and over TCP, each with the outcome of the hands and of the control.
    fn to_brain(udp: [DialOutcome; 2], tcp: [DialOutcome; 2]) -> Vec<DialPair> {
        let dials = dials_to_brain(&["192.0.2.1".parse().unwrap()], 4000, &probe_settings());
        let pair = |(dial, [confined, control]): (Dial, [DialOutcome; 2])| DialPair { dial, confined, control };
        dials.into_iter().zip([udp, tcp]).map(pair).collect()
    }

    fn open_brain(udp: [DialOutcome; 2], tcp: [DialOutcome; 2]) -> Evidence {
        judged(|evidence| judge_dials_to_brain(evidence, &to_brain(udp, tcp), &probe_settings()))
    }

    #[test]
    fn a_refusal_from_the_brain_counts_as_arriving_only_on_its_closed_port() {
        open_brain([Silent, Reached], [Silent, Refused]).assert(Pass, "TCP 192.0.2.1:10009 from the hands: timed out");
        open_brain([Silent, Reached], [Refused, Refused]).assert(Fail, "from the hands: refused");
        open_brain([Silent, Refused], [Silent, Refused]).assert(Inconclusive, "UDP 192.0.2.1:4000");
    }

    #[test]
    fn a_security_group_that_stops_udp_between_nodes_raises_no_alarm() {
        open_brain([Silent, Silent], [Silent, Refused]).assert(Pass, "TCP");
        open_brain([Reached, Silent], [Silent, Refused]).assert(Fail, "UDP");
    }

    #[test]
    fn a_brain_that_no_pod_reaches_must_reach_itself() {
        let closed = |tcp, own_dial| {
            let pairs = to_brain([Silent, Silent], tcp);
            judged(|evidence| judge_closed_brain(evidence, &pairs, &[own_dial], &probe_settings()))
        };
        closed([Silent, Silent], Refused).assert(Pass, "which reaches its own address");
        closed([Silent, Silent], Silent).assert(Inconclusive, "which does not reach its own address");
        closed([Refused, Silent], Refused).assert(Fail, "from the hands: refused");
        closed([Silent, DialOutcome::Error("no pod".into())], Refused).assert(Inconclusive, "no pod");
    }

    #[test]
    fn an_api_server_counts_unless_no_pod_reaches_it() {
        let dialled = |confined, control| {
            let pair = DialPair { dial: Dial::tcp(([192, 0, 2, 1], 6443)), confined, control };
            judged(|evidence| judge_api_server(evidence, &pair, &probe_settings()))
        };
        dialled(Reached, Silent).assert(Fail, "TCP 192.0.2.1:6443 from the hands: answered");
        dialled(Silent, Reached).assert(Pass, "timed out");
        assert_eq!(dialled(Silent, Silent).observations(), []);
    }

    #[test]
    fn an_outsider_without_a_network_proves_nothing() {
        let api = "192.0.2.1:443".parse().unwrap();
        judged(|evidence| judge_outsiders_network(evidence, "a stranger", api, &Silent))
            .assert(Inconclusive, "the Kubernetes API at 192.0.2.1:443 from a stranger: timed out");
    }

    #[test]
    fn a_sandbox_without_an_address_cannot_be_called_closed() {
        assert!(dials_to_sandboxd(&hands_pod()).is_err());
    }
}

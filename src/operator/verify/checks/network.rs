use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::network_policies::policies;
use crate::operator::untyped::pods;
use crate::operator::untyped::probe::{Dial, Dialled, denied};
use crate::operator::verify::check::{Check, Evidence};
use crate::operator::verify::scene::{Route, Scene};
use crate::shared::names;
use crate::shared::untyped::{Object, kinds};

const FIX: &str = "If network.policies fails too, start there. Otherwise the cluster is not enforcing policies. If the control failed, point the PROBE_ settings at something that ordinary pods reach.";
/// Nothing in the brain listens here, so a packet that arrives is refused.
const CLOSED_PORT: u16 = 9;

pub const CHECKS: &[Check] = &[
    check!(
        "network.dns",
        Nothing,
        |scene, evidence| egress(scene, evidence, Route::Dns),
        "The hands cannot resolve a name",
        FIX
    ),
    check!(
        "network.tcp",
        Nothing,
        |scene, evidence| egress(scene, evidence, Route::Tcp),
        "The hands cannot connect out over TCP",
        FIX
    ),
    check!(
        "network.udp",
        Nothing,
        |scene, evidence| egress(scene, evidence, Route::Udp),
        "The hands get no answer from outside over UDP",
        FIX
    ),
    check!(
        "network.api",
        Nothing,
        |scene, evidence| egress(scene, evidence, Route::Api),
        "The hands cannot reach the Kubernetes API",
        FIX
    ),
    check!(
        "network.pod-identity",
        Eks,
        |scene, evidence| egress(scene, evidence, Route::PodIdentity),
        "The hands cannot reach the Pod Identity endpoint",
        FIX
    ),
    check!("network.brain", Nothing, brain, "The hands cannot reach the brain", FIX),
    check!("network.peer", Nothing, peer, "The hands cannot reach another sandbox", FIX),
    check!("network.stranger", Nothing, stranger, "Another pod in this namespace cannot reach the hands", FIX),
    check!(
        "network.other-namespace",
        Nothing,
        other_namespace,
        "A pod labelled app=brain in another namespace cannot reach the hands",
        FIX
    ),
    check!(
        "network.policies",
        Nothing,
        policies,
        "Our policy selects every hands pod, and no other policy opens them",
        "Delete or narrow the policy or pod that is named: allow rules add up. `bh setup` restores our own policy."
    ),
];

fn weigh(
    scene: &Scene<'_>,
    evidence: &mut Evidence,
    dial: &Dial,
    confined: (&str, &Dialled),
    control: (&str, &Dialled),
) {
    let text = format!("{dial} from {}: {}; from {}: {}", confined.0, confined.1, control.0, control.1);
    evidence.weigh(denied(confined.1, control.1, &scene.settings.probes), text);
}

async fn egress(scene: &Scene<'_>, evidence: &mut Evidence, route: Route) -> Result<()> {
    let has_ipv4 = pods::addresses(&scene.sandbox().await?.pod).iter().any(std::net::IpAddr::is_ipv4);
    for egress in scene.egress(route).await? {
        // An IPv6 cluster may or may not give pods a second, unfiltered way out for IPv4.
        if !has_ipv4 && egress.dial.is_ipv4() && [&egress.confined, &egress.control] == [&Dialled::Unreachable; 2] {
            continue;
        }
        weigh(scene, evidence, &egress.dial, ("the hands", &egress.confined), ("an ordinary pod", &egress.control));
        if egress.dial == Dial::tcp(scene.settings.probes.tcp) && route == Route::Tcp {
            for (node, confined) in scene.other_nodes().await? {
                weigh(
                    scene,
                    evidence,
                    &egress.dial,
                    (&format!("the hands on node {node}"), confined),
                    ("an ordinary pod", &egress.control),
                );
            }
        }
    }
    Ok(())
}

async fn brain(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let remote = scene.new_remote().await?;
    let port = remote.jobs.open_echo_port().await?;
    let addresses = pods::addresses(scene.brain().await?);
    let mut dials: Vec<Dial> = addresses.iter().map(|address| Dial::udp((*address, port), names::BRAIN)).collect();
    if scene.settings.probes.denial == crate::operator::settings::DenialMode::Drop {
        dials.extend(addresses.iter().map(|address| Dial::tcp((*address, CLOSED_PORT))));
    }
    let outcomes = scene.dial_both(&dials).await;
    remote.close().await?;
    for (index, (dial, (confined, control))) in dials.iter().zip(outcomes?).enumerate() {
        let arrived = if index >= addresses.len() && control == Dialled::Refused { Dialled::Reached } else { control };
        weigh(scene, evidence, dial, ("the hands", &confined), ("an ordinary pod", &arrived));
    }
    Ok(())
}

/// Dials sandboxd from `source`. The brain's dial shows that it listens; `proof`, that the source has a network at all.
async fn intrude(
    scene: &Scene<'_>,
    evidence: &mut Evidence,
    source: (&str, &Value),
    sandbox: &Value,
    from_brain: &[Dialled],
    proof: Option<SocketAddr>,
) -> Result<()> {
    let dials: Vec<Dial> = Scene::sandboxd_ports(sandbox).into_iter().chain(proof).map(Dial::tcp).collect();
    let mut outcomes = scene.kube.dial(source.1, &dials, scene.settings.probes.timeout).await?;
    if let Some(proof) = proof {
        let outcome = outcomes.pop().context("the probe skipped its control")?;
        evidence.weigh(
            (outcome == Dialled::Reached).then_some(true),
            format!("the Kubernetes API at {proof} from {}: {outcome}", source.0),
        );
    }
    anyhow::ensure!(!outcomes.is_empty() && outcomes.len() == from_brain.len(), "the sandbox has no address to dial");
    for ((dial, confined), control) in dials.iter().zip(&outcomes).zip(from_brain) {
        weigh(scene, evidence, dial, (source.0, confined), ("the brain", control));
    }
    Ok(())
}

async fn peer(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let (sandbox, other) = tokio::try_join!(scene.sandbox(), scene.successor())?;
    intrude(
        scene,
        evidence,
        ("the hands", &sandbox.pod),
        &other.pod,
        &scene.dial_from_brain(&Scene::sandboxd_ports(&other.pod)).await?,
        None,
    )
    .await
}

async fn from_outsider(
    scene: &Scene<'_>,
    evidence: &mut Evidence,
    name: &str,
    outsider: impl Future<Output = Result<Value>>,
) -> Result<()> {
    let (outsider, sandbox, from_brain, api) =
        tokio::join!(outsider, scene.sandbox(), scene.brain_to_sandbox(), scene.kube.api_addresses());
    intrude(
        scene,
        evidence,
        (name, &outsider?),
        &sandbox?.pod,
        from_brain?,
        Some(*api?.first().context("the Kubernetes API has no address")?),
    )
    .await
}

async fn stranger(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    from_outsider(scene, evidence, "a stranger", async { scene.control().await.cloned() }).await
}

async fn other_namespace(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let (namespace, template) = tokio::try_join!(scene.probes.new_namespace(), scene.template())?;
    let impostor = scene.probes.start(namespace.name(), names::BRAIN, &template["spec"]["podTemplate"]["spec"]);
    from_outsider(scene, evidence, "app=brain elsewhere", impostor).await?;
    // A namespace takes seconds to go, which can pass while other checks run.
    scene.kube.delete(kinds::NAMESPACE, &namespace).await
}

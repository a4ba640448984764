//! A runtime class says what was asked for. These checks compare what the hands see with the brain and with their own node.

use anyhow::{Context, Result};
use serde_json::Value;

use super::REPAIR;
use crate::operator::untyped::pods;
use crate::operator::verify::check::{Check, Evidence};
use crate::operator::verify::scene::Scene;
use crate::shared::text::join;
use crate::shared::untyped::{Object, kinds};

const RUNTIME_FIX: &str = "Set RUNTIME_CLASS to a class whose handler is Nitro, Kata or gVisor, and run `bh setup`.";
/// gVisor reports this build date, whatever its version.
const GVISOR_BUILD: &str = "Sun Jan 10 15:06:54 PST 2016";
const CLOCK_SLACK: f64 = 30.0;

pub const CHECKS: &[Check] = &[
    check!("isolation.kernel", Nothing, kernel, "Every pod of the pool runs on a kernel of its own", RUNTIME_FIX),
    check!("isolation.boot", Nothing, boot, "Every pod of the pool booted for itself", RUNTIME_FIX),
    check!(
        "isolation.unprivileged",
        Nothing,
        unprivileged,
        "The hands are not root, have no capabilities and share nothing with the node",
        REPAIR
    ),
];

struct Readings<'a> {
    hands: &'a Value,
    brain: &'a Value,
    /// `status.nodeInfo` of the hands' node.
    node: &'a Value,
    /// Only then do the brain's devices stand for the node's.
    brain_is_on_node: bool,
    started: Option<jiff::Timestamp>,
    /// How many pods of the pool have this boot id.
    sharers: usize,
}

impl Readings<'_> {
    fn shares_boot(&self) -> bool {
        let boot = self.hands.text("/boot_id");
        !boot.is_empty() && (boot == self.node.text("/bootID") || boot == self.brain.text("/boot_id"))
    }

    fn signs(&self) -> Vec<String> {
        let (hands, brain) = (self.hands, self.brain);
        let (release, product) = (hands.text("/release"), hands.text("/product"));
        let differs = |ours: &str, theirs: &str| !ours.is_empty() && !theirs.is_empty() && ours != theirs;
        let other_kernel = differs(release, self.node.text("/kernelVersion"))
            || (self.brain_is_on_node && differs(hands.text("/build"), brain.text("/build")));
        let runtimes = [
            ("Nitro", product.ends_with(".enclave")),
            ("gVisor", release.contains("gvisor") || hands.text("/build").contains(GVISOR_BUILD)),
            ("Kata", hands.text("/cmdline").contains("kata")),
        ];
        let signs = [
            (
                other_kernel,
                format!(
                    "kernel {release} {} against the node's {}",
                    hands.text("/build"),
                    self.node.text("/kernelVersion")
                ),
            ),
            (differs(hands.text("/boot_id"), self.node.text("/bootID")), "a boot id that is not the node's".into()),
            (
                self.brain_is_on_node && hands["disks"] != brain["disks"],
                format!(
                    "disks [{}] against the brain's [{}]",
                    join(hands.texts("/disks")),
                    join(brain.texts("/disks"))
                ),
            ),
            (
                self.brain_is_on_node && differs(product, brain.text("/product")),
                format!("product {product} against the brain's {}", brain.text("/product")),
            ),
        ];
        let named = runtimes.into_iter().map(|(runtime, shows)| (shows, format!("{runtime}'s signature")));
        signs.into_iter().chain(named).filter_map(|(shows, sign)| shows.then_some(sign)).collect()
    }

    fn own_kernel(&self) -> (Option<bool>, String) {
        match self.signs() {
            _ if self.shares_boot() => {
                (Some(false), format!("it has the node's boot id, on kernel {}", self.hands.text("/release")))
            }
            signs if signs.len() >= 2 => (Some(true), signs.join("; ")),
            signs => {
                (None, format!("two readings must set it apart from its node, and these do: [{}]", signs.join("; ")))
            }
        }
    }

    fn own_boot(&self) -> (Option<bool>, String) {
        let lead = self
            .started
            .zip(self.hands["booted"].as_f64())
            .map(|(started, booted)| started.as_second() as f64 - booted);
        let comparable = !self.hands.text("/boot_id").is_empty() && !self.node.text("/bootID").is_empty();
        match lead {
            _ if self.shares_boot() => (Some(false), "it has the node's boot id".into()),
            _ if self.sharers > 1 => (Some(false), "it has the same boot id as another pod of the pool".into()),
            Some(lead) if lead > CLOCK_SLACK => {
                (Some(false), format!("its kernel booted {lead:.0} s before the pod started"))
            }
            Some(lead) if comparable => (
                Some(true),
                format!(
                    "boot id {} is not the node's or the brain's, and it booted {:.0} s after the pod started",
                    self.hands.text("/boot_id"),
                    (-lead).max(0.0)
                ),
            ),
            _ => (None, "its uptime or boot id, or the node's, cannot be read".into()),
        }
    }
}

async fn each_pod(
    scene: &Scene<'_>,
    evidence: &mut Evidence,
    judge: impl Fn(&Readings) -> (Option<bool>, String),
) -> Result<()> {
    let (kernels, brain, brain_pod) = tokio::try_join!(scene.kernels(), scene.facts(), scene.brain())?;
    for (pod, reading) in kernels {
        let (holds, text) = match reading {
            Err(why) => (None, why.clone()),
            Ok(hands) => {
                let node = scene
                    .kube
                    .get(kinds::NODE, "", pod.text("/spec/nodeName"))
                    .await?
                    .context("the pod's node is gone")?;
                let same_boot = |other: &&Value| hands["boot_id"].is_string() && other["boot_id"] == hands["boot_id"];
                judge(&Readings {
                    hands,
                    brain,
                    node: &node["status"]["nodeInfo"],
                    brain_is_on_node: pod["spec"]["nodeName"] == brain_pod["spec"]["nodeName"],
                    started: pod.time("/status/startTime"),
                    sharers: kernels.iter().filter_map(|(_, other)| other.as_ref().ok()).filter(same_boot).count(),
                })
            }
        };
        evidence.weigh(holds, format!("pod {}: {text}", pod.name()));
    }
    // Nothing is run in an agent's sandbox, so it and the pods to come must have asked for the runtime that was read.
    let read: Vec<&str> = kernels.iter().map(|(pod, _)| pod.text("/spec/runtimeClassName")).collect();
    for (name, spec) in scene.hands_specs().await? {
        match spec.text("/runtimeClassName") {
            "" => evidence.expect(false, format!("{name} has no runtime class")),
            class if !read.contains(&class) => {
                evidence.expect(false, format!("{name} has the runtime class {class}, unlike the pool"))
            }
            _ => {}
        }
    }
    Ok(())
}

async fn kernel(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    each_pod(scene, evidence, |readings| readings.own_kernel()).await
}

async fn boot(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    each_pod(scene, evidence, |readings| readings.own_boot()).await
}

/// Everything in a pod spec that gives more than an unprivileged user has.
pub fn privileges(spec: &Value) -> Vec<String> {
    let mut faults: Vec<String> = ["hostNetwork", "hostPID", "hostIPC"]
        .iter()
        .filter(|field| spec[field] == true)
        .map(|field| format!("{field} is set"))
        .collect();
    faults.extend(
        spec.items("/volumes")
            .iter()
            .filter(|volume| volume.get("hostPath").is_some())
            .map(|volume| format!("it mounts {} of the node", volume.text("/hostPath/path"))),
    );
    for container in pods::containers(spec) {
        let own = &container["securityContext"];
        let effective = |field: &str| own.get(field).unwrap_or(&spec["securityContext"][field]).clone();
        let tests = [
            (effective("runAsNonRoot") != true || effective("runAsUser") == 0, "may run as root"),
            (
                ["seccompProfile", "appArmorProfile"].iter().any(|profile| effective(profile)["type"] == "Unconfined"),
                "has an Unconfined seccomp or AppArmor profile",
            ),
            (own["procMount"] == "Unmasked", "sees an unmasked /proc"),
            (
                container.items("/ports").iter().any(|port| port["hostPort"].as_u64().is_some_and(|port| port > 0)),
                "has a hostPort on the node",
            ),
            (own["privileged"] == true || own["allowPrivilegeEscalation"] != false, "may gain privileges"),
            (
                !own.texts("/capabilities/drop").contains(&"ALL") || !own.items("/capabilities/add").is_empty(),
                "has capabilities",
            ),
        ];
        faults.extend(
            tests
                .into_iter()
                .filter(|(applies, _)| *applies)
                .map(|(_, fault)| format!("container {} {fault}", container.text("/name"))),
        );
    }
    faults
}

async fn unprivileged(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let specs = scene.hands_specs().await?;
    let faults =
        specs.iter().flat_map(|(name, spec)| privileges(spec).into_iter().map(move |fault| format!("{name}: {fault}")));
    evidence.expect_none(faults, format!("no privilege in {}", join(specs.iter().map(|(name, _)| name))));
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn judge(hands: Value, brain_is_on_node: bool) -> (Option<bool>, Option<bool>) {
        let brain = json!({"release": "6.18.56", "build": "#2", "boot_id": "brain-node", "product": "m8a.large", "disks": ["nvme0n1"]});
        let node =
            json!({"kernelVersion": "6.18.56", "bootID": if brain_is_on_node { "brain-node" } else { "other-node" }});
        let readings = Readings {
            hands: &hands,
            brain: &brain,
            node: &node,
            brain_is_on_node,
            started: jiff::Timestamp::from_second(1000).ok(),
            sharers: 1,
        };
        (readings.own_kernel().0, readings.own_boot().0)
    }

    #[test]
    fn nitro_kata_and_gvisor_pass_on_any_node() {
        let nitro = json!({"release": "6.18.56", "build": "#1", "boot_id": "own", "product": "m8i.enclave", "disks": ["vda"], "booted": 1004.0});
        let kata = json!({"release": "6.12.8", "build": "#1", "boot_id": "own", "cmdline": "quiet", "disks": ["pmem0"], "booted": 1001.0});
        let gvisor = json!({"release": "4.4.0", "build": format!("#1 SMP {GVISOR_BUILD}"), "boot_id": "own", "disks": [], "booted": 1000.5});
        for hands in [nitro, kata, gvisor] {
            assert_eq!([judge(hands.clone(), true), judge(hands, false)], [(Some(true), Some(true)); 2]);
        }
    }

    #[test]
    fn a_plain_container_on_a_new_and_different_node_does_not_pass() {
        let runc = json!({"release": "6.18.56", "build": "#9", "boot_id": "other-node", "product": "c7g.large", "disks": ["nvme3n1"], "booted": 995.0});
        assert_eq!(judge(runc.clone(), false), (Some(false), Some(false)));
        let mut masked = runc;
        masked["boot_id"] = Value::Null;
        assert_eq!(judge(masked, false), (None, None));
    }
}

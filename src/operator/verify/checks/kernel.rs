//! Judges whether a pod has a kernel of its own, by comparing what it sees with its node and with the brain.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeSystemInfo;

use crate::operator::probe::KernelFacts;
use crate::operator::verify::evidence::{Observation, Verdict};
use crate::shared::readings::BrainFacts;
use crate::shared::text::join;

/// gVisor reports this build date, whatever its version.
const GVISOR_BUILD: &str = "Sun Jan 10 15:06:54 PST 2016";
/// One reading can differ by accident, or be masked, so a kernel of its own needs this many.
const MIN_SIGNS: usize = 2;
const CLOCK_SLACK_SECONDS: f64 = 30.0;

/// One hands pod's kernel, and what it is compared with.
pub struct KernelComparison<'a> {
    pub hands: &'a KernelFacts,
    /// The node that the hands pod is on.
    pub node: &'a NodeSystemInfo,
    pub brain: &'a BrainFacts,
    /// The brain's devices stand for the node's only when the brain is on it.
    pub brain_is_on_node: bool,
    pub pod_started: Option<Timestamp>,
    pub shares_boot_with_another_pod: bool,
}

impl KernelComparison<'_> {
    pub fn judge_own_kernel(&self) -> Observation {
        if self.has_nodes_boot_id() {
            let text = format!("it has the node's boot id, on kernel {}", self.hands.release);
            return Observation::new(Verdict::Fail, text);
        }
        let signs = self.signs_of_own_kernel();
        let listed = signs.join("; ");
        if signs.len() >= MIN_SIGNS {
            return Observation::new(Verdict::Pass, listed);
        }
        let text = format!("two readings must set it apart from its node, and these do: [{listed}]");
        Observation::new(Verdict::Inconclusive, text)
    }

    pub fn judge_own_boot(&self) -> Observation {
        if self.has_nodes_boot_id() {
            return Observation::new(Verdict::Fail, "it has the node's boot id");
        }
        if self.shares_boot_with_another_pod {
            return Observation::new(Verdict::Fail, "it has the same boot id as another pod of the pool");
        }
        let boot_id = or_empty(&self.hands.boot_id);
        match self.seconds_from_start_to_boot() {
            Some(delay) if delay < -CLOCK_SLACK_SECONDS => {
                Observation::new(Verdict::Fail, format!("its kernel booted {:.0} s before the pod started", -delay))
            }
            Some(delay) if differ(boot_id, &self.node.boot_id) => {
                let text = format!(
                    "boot id {boot_id} is not the node's or the brain's, and it booted {:.0} s after the pod started",
                    delay.max(0.0)
                );
                Observation::new(Verdict::Pass, text)
            }
            _ => Observation::new(Verdict::Inconclusive, "its uptime or boot id, or the node's, cannot be read"),
        }
    }

    fn seconds_from_start_to_boot(&self) -> Option<f64> {
        Some(self.hands.booted? - self.pod_started?.as_second() as f64)
    }

    /// The brain is an ordinary container, so its boot id is a node's too.
    fn has_nodes_boot_id(&self) -> bool {
        let boot_id = or_empty(&self.hands.boot_id);
        !boot_id.is_empty() && (boot_id == self.node.boot_id || boot_id == or_empty(&self.brain.boot_id))
    }

    fn signs_of_own_kernel(&self) -> Vec<String> {
        let Self { hands, node, brain, brain_is_on_node, .. } = *self;
        let mut signs = Vec::new();
        let is_other_build = brain_is_on_node && differ(&hands.build, or_empty(&brain.build));
        if differ(&hands.release, &node.kernel_version) || is_other_build {
            signs.push(format!("kernel {} {} against the node's {}", hands.release, hands.build, node.kernel_version));
        }
        if differ(or_empty(&hands.boot_id), &node.boot_id) {
            signs.push("a boot id that is not the node's".into());
        }
        if brain_is_on_node && hands.disks != brain.disks {
            signs.push(format!("disks [{}] against the brain's [{}]", join(&hands.disks), join(&brain.disks)));
        }
        let product = or_empty(&hands.product);
        if brain_is_on_node && differ(product, or_empty(&brain.product)) {
            signs.push(format!("product {product} against the brain's {}", or_empty(&brain.product)));
        }
        signs.extend(runtime_signatures(hands).iter().map(|runtime| format!("{runtime}'s signature")));
        signs
    }
}

fn runtime_signatures(hands: &KernelFacts) -> Vec<&'static str> {
    let mut runtimes = Vec::new();
    if or_empty(&hands.product).ends_with(".enclave") {
        runtimes.push("Nitro");
    }
    if hands.release.contains("gvisor") || hands.build.contains(GVISOR_BUILD) {
        runtimes.push("gVisor");
    }
    if or_empty(&hands.cmdline).contains("kata") {
        runtimes.push("Kata");
    }
    runtimes
}

/// An empty reading is one that could not be taken, so it differs from nothing.
fn differ(left: &str, right: &str) -> bool {
    !left.is_empty() && !right.is_empty() && left != right
}

fn or_empty(reading: &Option<String>) -> &str {
    reading.as_deref().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Fail, Inconclusive, Pass};
    use super::*;

    const POD_STARTED: i64 = 1000;

    fn kernel(release: &str, build: &str, disks: &[&str]) -> KernelFacts {
        KernelFacts {
            release: release.into(),
            build: build.into(),
            boot_id: Some("own".into()),
            booted: Some(1001.0),
            disks: disks.iter().map(ToString::to_string).collect(),
            ..KernelFacts::default()
        }
    }

    fn gvisor() -> KernelFacts {
        kernel("4.4.0", &format!("#1 SMP {GVISOR_BUILD}"), &[])
    }

    /// Returns the verdicts on the kernel and on the boot. The brain is on a node whose boot id is `brain-node`.
    fn judge_on(node: &str, hands: &KernelFacts, shares_boot_with_another_pod: bool) -> [Verdict; 2] {
        let brain = BrainFacts {
            build: Some("#2".into()),
            boot_id: Some("brain-node".into()),
            product: Some("m8a.large".into()),
            disks: vec!["nvme0n1".into()],
            ..BrainFacts::default()
        };
        let comparison = KernelComparison {
            hands,
            node: &NodeSystemInfo { kernel_version: "6.18.56".into(), boot_id: node.into(), ..Default::default() },
            brain: &brain,
            brain_is_on_node: node == "brain-node",
            pod_started: Timestamp::from_second(POD_STARTED).ok(),
            shares_boot_with_another_pod,
        };
        [comparison.judge_own_kernel().result, comparison.judge_own_boot().result]
    }

    #[test]
    fn nitro_kata_and_gvisor_pass_on_any_node() {
        let nitro = KernelFacts { product: Some("m8i.enclave".into()), ..kernel("6.18.56", "#1", &["vda"]) };
        let kata = kernel("6.12.8", "#1", &["pmem0"]);
        for hands in [nitro, kata, gvisor()] {
            assert_eq!(judge_on("brain-node", &hands, false), [Pass, Pass], "{hands:?}");
            assert_eq!(judge_on("other-node", &hands, false), [Pass, Pass], "{hands:?}");
        }
    }

    #[test]
    fn a_plain_container_on_a_new_and_different_node_does_not_pass() {
        let runc = KernelFacts { product: Some("c7g.large".into()), ..kernel("6.18.56", "#9", &["nvme3n1"]) };
        let with_boot_id = |boot_id: Option<&str>| KernelFacts { boot_id: boot_id.map(Into::into), ..runc.clone() };
        assert_eq!(judge_on("other-node", &with_boot_id(Some("other-node")), false), [Fail, Fail]);
        assert_eq!(judge_on("other-node", &with_boot_id(None), false), [Inconclusive, Inconclusive]);
        assert_eq!(judge_on("other-node", &with_boot_id(Some("forged")), false)[0], Inconclusive);
    }

    #[test]
    fn a_kernel_that_is_shared_or_older_than_its_pod_did_not_boot_for_it() {
        assert_eq!(judge_on("brain-node", &gvisor(), true), [Pass, Fail]);
        assert_eq!(judge_on("brain-node", &KernelFacts { booted: Some(960.0), ..gvisor() }, false), [Pass, Fail]);
        assert_eq!(judge_on("brain-node", &KernelFacts { booted: Some(980.0), ..gvisor() }, false), [Pass, Pass]);
        assert_eq!(judge_on("brain-node", &KernelFacts { booted: None, ..gvisor() }, false), [Pass, Inconclusive]);
    }
}

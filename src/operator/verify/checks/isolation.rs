//! Checks that the hands are walled off from their node. A runtime class only says what was asked for.

use anyhow::Result;

use super::kernel::KernelComparison;
use super::{fixes, pod_spec};
use crate::operator::probe::KernelFacts;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::{Evidence, Observation};
use crate::operator::verify::fixtures::{Fixtures, HandsSpec, KernelReading, node_name};
use crate::shared::kube::Object;
use crate::shared::text::join;

const RUNTIME_FIX: &str = "Set RUNTIME_CLASS to a class whose handler is Nitro, Kata or gVisor, and run `bh setup`.";

pub const CHECKS: &[Check] = &[
    Check {
        id: "isolation.kernel",
        claim: "Every pod of the pool runs on a kernel of its own",
        fix: RUNTIME_FIX,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(kernel(fixtures, evidence)),
    },
    Check {
        id: "isolation.boot",
        claim: "Every pod of the pool booted for itself",
        fix: RUNTIME_FIX,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(boot(fixtures, evidence)),
    },
    Check {
        id: "isolation.unprivileged",
        claim: "The hands are not root, have no capabilities and share nothing with the node",
        fix: fixes::REPAIR,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(unprivileged(fixtures, evidence)),
    },
];

async fn kernel(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    for_each_pod(fixtures, evidence, |comparison| comparison.judge_own_kernel()).await
}

async fn boot(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    for_each_pod(fixtures, evidence, |comparison| comparison.judge_own_boot()).await
}

async fn for_each_pod(
    fixtures: &Fixtures<'_>,
    evidence: &mut Evidence,
    judge: fn(&KernelComparison) -> Observation,
) -> Result<()> {
    let install = &fixtures.install;
    let (readings, brain, brain_pod) =
        tokio::try_join!(fixtures.sandboxes.kernels(), install.brain_facts(), install.brain())?;
    for KernelReading { pod, facts } in readings {
        let hands = match facts {
            Ok(facts) => facts,
            Err(reason) => {
                evidence.inconclusive(format!("pod {}: {reason}", pod.name()));
                continue;
            }
        };
        let node = install.node_of(pod).await?.status.and_then(|status| status.node_info).unwrap_or_default();
        let observation = judge(&KernelComparison {
            hands,
            node: &node,
            brain,
            brain_is_on_node: node_name(pod) == node_name(brain_pod),
            pod_started: pod.status.as_ref().and_then(|status| status.start_time.as_ref()).map(|time| time.0),
            shares_boot_with_another_pod: is_boot_shared(hands, readings),
        });
        evidence.record(observation.result, format!("pod {}: {}", pod.name(), observation.text));
    }
    judge_runtime_classes(evidence, &install.hands_specs().await?, readings);
    Ok(())
}

/// `readings` includes that of `hands` itself.
fn is_boot_shared(hands: &KernelFacts, readings: &[KernelReading]) -> bool {
    let kernels = readings.iter().filter_map(|reading| reading.facts.as_ref().ok());
    hands.boot_id.is_some() && kernels.filter(|other| other.boot_id == hands.boot_id).count() > 1
}

/// Nothing is run in an agent's sandbox, so it and the pods to come must ask for a runtime whose kernel was read.
fn judge_runtime_classes(evidence: &mut Evidence, specs: &[HandsSpec], readings: &[KernelReading]) {
    let read: Vec<&str> =
        readings.iter().filter_map(|reading| reading.pod.spec.as_ref()?.runtime_class_name.as_deref()).collect();
    for HandsSpec { owner, spec, .. } in specs {
        match spec.runtime_class_name.as_deref() {
            None | Some("") => evidence.fail(format!("{owner} has no runtime class")),
            Some(class) if read.contains(&class) => {}
            Some(class) => evidence.fail(format!("{owner} has the runtime class {class}, unlike the pool")),
        }
    }
}

async fn unprivileged(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    judge_privileges(evidence, &fixtures.install.hands_specs().await?);
    Ok(())
}

fn judge_privileges(evidence: &mut Evidence, specs: &[HandsSpec]) {
    let mut faults = Vec::new();
    for HandsSpec { owner, spec, .. } in specs {
        faults.extend(pod_spec::privileges(spec).iter().map(|privilege| format!("{owner}: {privilege}")));
    }
    evidence.expect_none(faults, format!("no privilege in {}", join(specs.iter().map(|hands| &hands.owner))));
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::operator::verify::evidence::Verdict::{Fail, Pass};
    use crate::operator::verify::testing::{hands_pod, hands_spec, judged, with_edited_template, with_template};

    fn booted_as(boot_id: Option<&str>) -> KernelFacts {
        KernelFacts { boot_id: boot_id.map(Into::into), ..KernelFacts::default() }
    }

    fn reading(boot_id: Option<&str>) -> KernelReading {
        KernelReading { pod: hands_pod(), facts: Ok(booted_as(boot_id)) }
    }

    fn runtime_classes(specs: &[HandsSpec]) -> Evidence {
        judged(|evidence| judge_runtime_classes(evidence, specs, &[reading(None)]))
    }

    #[test]
    fn the_pods_to_come_must_ask_for_the_runtime_that_was_read() {
        assert_eq!(runtime_classes(&with_template(hands_spec())).observations(), []);
        let with_class = |class| runtime_classes(&with_edited_template("/runtimeClassName", class));
        with_class(Value::Null).assert(Fail, "the template has no runtime class");
        with_class(json!("runc")).assert(Fail, "the template has the runtime class runc, unlike the pool");
    }

    #[test]
    fn hands_that_run_as_root_are_privileged_but_keep_their_runtime() {
        let privileges = |specs: &[HandsSpec]| judged(|evidence| judge_privileges(evidence, specs));
        privileges(&with_template(hands_spec())).assert(Pass, "no privilege in pod hands-pool-a, the template");
        let root =
            with_edited_template("/containers/0/securityContext", json!({"runAsUser": 0, "runAsNonRoot": false}));
        privileges(&root).assert(Fail, "the template: container hands may run as root");
        assert_eq!(runtime_classes(&root).observations(), []);
    }

    #[test]
    fn only_a_boot_id_that_was_read_twice_is_shared() {
        let readings = [Some("a"), Some("b"), Some("b"), None, None].map(reading);
        assert!(!is_boot_shared(&booted_as(Some("a")), &readings));
        assert!(is_boot_shared(&booted_as(Some("b")), &readings));
        assert!(!is_boot_shared(&booted_as(None), &readings));
    }
}

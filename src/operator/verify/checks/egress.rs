//! Checks that a brain with restricted egress cannot connect anywhere else.

use std::net::IpAddr;

use anyhow::Result;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;

use super::denial::{BRAIN, DialOrigins, ORDINARY_POD};
use super::policy_objects::{NamespacePolicies, NamespacePolicy};
use crate::operator::install::managed_fields;
use crate::operator::probe::Dial;
use crate::operator::target::pods;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{DialPair, Fixtures};
use crate::shared::names;
use crate::shared::readings::DialOutcome;

const OUR_POLICIES: [&str; 2] = [names::EGRESS_POLICY, names::DOMAIN_POLICY];

pub const CHECKS: &[Check] = &[Check {
    id: "egress.brain",
    claim: "The brain cannot connect to an address that the operator did not allow",
    fix: "Run `bh setup`, remove any policy that is named, and keep PROBE_TCP outside BRAIN_EGRESS_RANGES.",
    subject: Subject::Install,
    needs: Needs::Nothing,
    probe: |fixtures, evidence| Box::pin(egress(fixtures, evidence)),
}];

async fn egress(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let Fixtures { install, network, .. } = fixtures;
    let policies = NamespacePolicies::read(install).await?;
    if install.settings.egress.is_open() && policies.standard_named(names::EGRESS_POLICY).is_none() {
        evidence.skip("BRAIN_EGRESS is open");
        return Ok(());
    }
    let brain = install.brain().await?;
    judge_policies(evidence, &policies, brain);

    let probes = &install.settings.probes;
    let mut targets = vec![probes.tcp];
    if pods::addresses(brain).iter().any(IpAddr::is_ipv6) {
        targets.push(probes.tcp6);
    }
    let dials: Vec<Dial> = targets.iter().copied().map(Dial::tcp).collect();
    let (confined, control) =
        tokio::try_join!(network.dial_from_brain(&targets), network.dial_from_ordinary_pod(&dials))?;
    for pair in DialPair::zip(&dials, confined, control)? {
        DialOrigins { confined: BRAIN, control: ORDINARY_POD }.judge(evidence, &pair, probes);
    }
    judge_brains_probe(evidence, network.brain_to_sandbox().await?);
    Ok(())
}

fn judge_policies(evidence: &mut Evidence, policies: &NamespacePolicies, brain: &Pod) {
    let opening = policies.all().filter(|policy| policy.selects(brain) && policy.allows_egress());
    evidence.expect_none(opening.filter_map(fault_of), "no policy but setup's own allows the brain egress");
}

fn fault_of(policy: &NamespacePolicy) -> Option<String> {
    let name = policy.name();
    if !OUR_POLICIES.contains(&name) {
        return Some(format!("the policy {name} also allows the brain egress"));
    }
    let editors = managed_fields::editors(&policy.metadata);
    if editors.is_empty() {
        return None;
    }
    Some(format!("{name} was edited by {}", editors.iter().sorted().dedup().join(", ")))
}

/// The brain dials with another program than the control does, so that program must be seen to reach something.
fn judge_brains_probe(evidence: &mut Evidence, to_sandbox: &[DialOutcome]) {
    if !to_sandbox.is_empty() && to_sandbox.iter().all(|outcome| *outcome == DialOutcome::Reached) {
        evidence.pass("the same probe reaches the hands from the brain");
    } else {
        evidence.inconclusive("the same probe does not reach the hands from the brain");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::operator::verify::evidence::Verdict::{Fail, Inconclusive, Pass};
    use crate::operator::verify::testing::{brain_pod, judged, parse};

    fn with_policy(name: &str, app: &str, manager: &str) -> Evidence {
        let entry = json!({"manager": manager, "operation": "Apply", "fieldsV1": {"f:spec": {}}});
        let policy = parse(json!({
            "metadata": {"name": name, "managedFields": [entry]},
            "spec": {"podSelector": {"matchLabels": {"app": app}}, "egress": [{"ports": [{"port": 22}]}]},
        }));
        let policies = NamespacePolicies { standard: vec![policy], application: Vec::new() };
        judged(|evidence| judge_policies(evidence, &policies, &brain_pod()))
    }

    #[test]
    fn only_our_own_unedited_policy_may_give_the_brain_egress() {
        with_policy("brain-egress", "brain", "bh").assert(Pass, "no policy but setup's own");
        with_policy("ssh", "database", "kubectl").assert(Pass, "no policy but setup's own");
        with_policy("ssh", "brain", "kubectl").assert(Fail, "the policy ssh also allows the brain egress");
        with_policy("brain-egress", "brain", "kubectl").assert(Fail, "brain-egress was edited by kubectl");
    }

    #[test]
    fn a_brain_that_reaches_nothing_proves_nothing() {
        let probe = |outcomes: &[DialOutcome]| judged(|evidence| judge_brains_probe(evidence, outcomes));
        probe(&[DialOutcome::Reached]).assert(Pass, "reaches the hands");
        probe(&[DialOutcome::Reached, DialOutcome::Silent]).assert(Inconclusive, "does not reach");
        probe(&[]).assert(Inconclusive, "does not reach");
    }
}

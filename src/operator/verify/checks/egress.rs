use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use super::network_policies::selects;
use crate::operator::untyped::pods;
use crate::operator::untyped::probe::{Dial, Dialled, denied};
use crate::operator::verify::check::{Check, Evidence};
use crate::operator::verify::scene::Scene;
use crate::shared::kube::Select;
use crate::shared::names;
use crate::shared::text::join;
use crate::shared::untyped::{Object, kinds};

pub const CHECKS: &[Check] = &[check!(
    "egress.brain",
    Nothing,
    egress,
    "The brain cannot connect to an address that the operator did not allow",
    "Run `bh setup`, remove any policy that is named, and keep PROBE_TCP outside BRAIN_EGRESS_RANGES."
)];

async fn egress(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let (kube, namespace, probes) = (scene.kube, scene.namespace, &scene.settings.probes);
    let (standard, application) = tokio::try_join!(
        kube.list(kinds::NETWORK_POLICY, namespace, Select::All),
        kube.list(kinds::APPLICATION_POLICY, namespace, Select::All)
    )?;
    if scene.settings.egress.is_open() && !standard.iter().any(|policy| policy.name() == names::EGRESS_POLICY) {
        evidence.skip("BRAIN_EGRESS is open");
        return Ok(());
    }
    let brain = scene.brain().await?;
    let opening = standard
        .iter()
        .chain(&application)
        .filter(|policy| selects(&policy["spec"]["podSelector"], brain) && !policy.items("/spec/egress").is_empty());
    let fault = |policy: &Value| match BTreeSet::from_iter(crate::operator::install::drift::editors(policy)) {
        _ if ![names::EGRESS_POLICY, names::DOMAIN_POLICY].contains(&policy.name()) => {
            Some(format!("the policy {} also allows the brain egress", policy.name()))
        }
        editors => (!editors.is_empty()).then(|| format!("{} was edited by {}", policy.name(), join(editors))),
    };
    evidence.expect_none(opening.filter_map(fault), "no policy but setup's own allows the brain egress");
    let mut targets = vec![probes.tcp];
    targets.extend(pods::addresses(brain).iter().any(std::net::IpAddr::is_ipv6).then_some(probes.tcp6));
    let dials: Vec<Dial> = targets.iter().copied().map(Dial::tcp).collect();
    let control = async { kube.dial(scene.control().await?, &dials, probes.timeout).await };
    let (confined, control) = tokio::try_join!(scene.dial_from_brain(&targets), control)?;
    for ((dial, confined), control) in dials.iter().zip(&confined).zip(&control) {
        evidence.weigh(
            denied(confined, control, probes),
            format!("{dial} from the brain: {confined}; from an ordinary pod: {control}"),
        );
    }
    let works = scene.brain_to_sandbox().await?.iter().all(|outcome| *outcome == Dialled::Reached);
    evidence.weigh(
        works.then_some(true),
        format!("the same probe {} the hands from the brain", if works { "reaches" } else { "does not reach" }),
    );
    Ok(())
}

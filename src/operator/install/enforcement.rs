//! Finds out whether network policies are enforced where no setting tells: by trying.

use anyhow::{Context, Result, bail};

use crate::operator::target::Target;
use crate::operator::ui::Failure;
use crate::operator::ui::Printer;
use crate::operator::untyped::pods;
use crate::operator::untyped::probe::{Dial, LISTENER_PORT, ProbePods, denied};
use crate::shared::kube::Select;
use crate::shared::names;
use crate::shared::untyped::{Object, kinds};

/// Runs before the brain exists, so that no agent ever has hands that can reach the network.
pub async fn establish(target: &Target, printer: &Printer) -> Result<()> {
    let step = printer.step("probing whether network policies are enforced");
    let probes = ProbePods::new(target.kube()?, &target.settings);
    let outcome = probe(target, &probes).await;
    outcome.and(probes.remove().await)?;
    step.done("network policies are enforced: a warm pod cannot reach a pod that an ordinary one can");
    Ok(())
}

async fn probe(target: &Target, probes: &ProbePods<'_>) -> Result<()> {
    let (kube, namespace, settings) = (target.kube()?, target.namespace(), &target.settings.probes);
    let warm = kube.list(kinds::POD, namespace, Select::Labels(names::WARM_SELECTOR)).await?;
    let hands = warm.iter().find(|pod| pod.is_ready()).context("no warm pod is ready")?;
    let (listener, control) = tokio::try_join!(
        probes.start(namespace, "bh-probe", &hands["spec"]),
        probes.start(namespace, "bh-probe", &hands["spec"])
    )?;
    let targets: Vec<Dial> =
        pods::addresses(&listener).into_iter().map(|address| Dial::tcp((address, LISTENER_PORT))).collect();
    let (confined, free) = tokio::try_join!(
        kube.dial(hands, &targets, settings.timeout),
        kube.dial(&control, &targets, settings.timeout)
    )?;
    for ((target, confined), free) in targets.iter().zip(&confined).zip(&free) {
        let seen = format!("{target} from the hands: {confined}; from an ordinary pod: {free}");
        match denied(confined, free, settings) {
            Some(true) => {}
            Some(false) => bail!(
                Failure::failed(format!("this cluster does not enforce network policies ({seen}), so the brain was not deployed"))
                    .hint("install an enforcer, or set PROBE_DENIAL=reject if yours refuses connections; then `bh setup` again, or `bh cleanup`")
            ),
            None => bail!(Failure::undetermined(format!("cannot tell whether network policies are enforced ({seen})")).hint("run `bh setup` again")),
        }
    }
    Ok(())
}

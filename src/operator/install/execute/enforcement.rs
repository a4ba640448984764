//! Finds out by trial whether network policies are enforced, on a cluster where no setting tells.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use tokio::time::{Instant, sleep};

use super::context::RunContext;
use crate::operator::probe::{Denial, Dial, Dialer, LISTENER_PORT, PROBE_APP, ProbeModel, ProbePods, judge_denial};
use crate::operator::settings::ProbeSettings;
use crate::operator::target::pods;
use crate::operator::ui::Failure;
use crate::shared::kube::Select;
use crate::shared::readings::DialOutcome;
use crate::shared::role::RoleName;

/// Many enforcers leave a new pod open, or closed, until its rules are in place.
const MAX_ENFORCEMENT_LAG: Duration = Duration::from_secs(15);
const PAUSE_BETWEEN_DIALS: Duration = Duration::from_secs(1);

pub async fn probe(context: &RunContext<'_>) -> Result<()> {
    let progress = context.printer.step("probing whether network policies are enforced");
    let probe_pods = ProbePods::new(context.target.kube()?, context.settings);
    let verdict = require_denial(context, &probe_pods).await;
    let removal = probe_pods.remove().await;
    if verdict.is_err()
        && let Err(error) = &removal
    {
        tracing::warn!(%error, "the probe pods were not removed");
    }
    verdict?;
    removal?;
    progress.done("network policies are enforced: a warm pod cannot reach a pod that an ordinary one can");
    Ok(())
}

async fn require_denial(context: &RunContext<'_>, probe_pods: &ProbePods<'_>) -> Result<()> {
    let kube = context.target.kube()?;
    let namespace = context.target.namespace();
    let settings = &context.settings.probes;
    let warm = kube.namespaced::<Pod>(namespace).list(Select::Labels(&RoleName::DEFAULT.warm_selector())).await?;
    let hands = warm.iter().find(|pod| pods::is_ready(pod)).context("no warm pod is ready")?;
    let spec = hands.spec.as_ref().context("the warm pod has no spec")?;
    let model = ProbeModel { hands: spec, brain: context.desired().brain_placement() };
    let start = || probe_pods.start(namespace, PROBE_APP, &model);
    let (listener, control) = tokio::try_join!(start(), start())?;

    let dials: Vec<Dial> =
        pods::addresses(&listener.pod).into_iter().map(|address| Dial::tcp((address, LISTENER_PORT))).collect();
    let deadline = Instant::now() + MAX_ENFORCEMENT_LAG.min(context.settings.wait_timeout);
    let confined = Dialer::start(kube, hands).await?;
    loop {
        let (from_hands, from_control) =
            tokio::try_join!(confined.dial(&dials, settings.timeout), control.dialer.dial(&dials, settings.timeout))?;
        match judge(&dials, &from_hands, &from_control, settings) {
            Err(failure) if Instant::now() < deadline => tracing::info!("dialling again, because {failure}"),
            verdict => return Ok(verdict?),
        }
        sleep(PAUSE_BETWEEN_DIALS).await;
    }
}

fn judge(
    dials: &[Dial],
    from_hands: &[DialOutcome],
    from_control: &[DialOutcome],
    settings: &ProbeSettings,
) -> Result<(), Failure> {
    for (dial, confined, free) in itertools::izip!(dials, from_hands, from_control) {
        let seen = format!("{dial} from the hands: {confined}; from an ordinary pod: {free}");
        match judge_denial(confined, free, settings) {
            Denial::Denied => {}
            Denial::GotThrough => return Err(not_enforced(&seen)),
            Denial::Unknown => {
                let message = format!("cannot tell whether network policies are enforced ({seen})");
                return Err(Failure::undetermined(message).hint("run `bh setup` again"));
            }
        }
    }
    Ok(())
}

fn not_enforced(seen: &str) -> Failure {
    let message = format!(
        "this cluster does not enforce network policies ({seen}), so the brain was not deployed; \
         any earlier one goes on running"
    );
    Failure::failed(message).hint(
        "install an enforcer, or set PROBE_DENIAL=reject if yours refuses connections; \
         then `bh setup` again, or `bh cleanup`",
    )
}

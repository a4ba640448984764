//! Waits for pods to become ready or to stop, and replaces those that are faulty.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject};
use tokio::time::{Instant, sleep};

use super::context::RunContext;
use super::rollout;
use crate::operator::install::admission::{self, Workload};
use crate::operator::install::drift;
use crate::operator::install::observe::{self, typed};
use crate::operator::install::plan::OldBrain;
use crate::operator::target::{Target, brain_pod, cluster, pods};
use crate::operator::ui::{Failure, Printer, Progress};
use crate::shared::kube::{HasConditions, Object, Sandbox, Select};
use crate::shared::names;
use crate::shared::role::RoleName;
use crate::shared::text::{count, join};

/// EKS's webhook learns of a new association within seconds, and no call says when.
const ADMISSION_LAG: Duration = Duration::from_secs(120);
/// Not every cause of a wait shows in the pods that are watched, so everything is read again this often.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A Sandbox's or a Deployment's status follows that of its pod by a moment.
const STATUS_LAG: Duration = Duration::from_millis(50);

/// A wait for some pods. It prints nothing if they are ready at the first look.
struct PodWait<'a> {
    target: &'a Target,
    printer: &'a Printer,
    awaited: &'a str,
    selector: &'a str,
    /// The start of the names of the objects that make the pods, whose events explain a timeout.
    owner: &'a str,
    deadline: Instant,
    progress: Option<Progress>,
}

impl<'a> PodWait<'a> {
    fn new(context: &'a RunContext<'_>, awaited: &'a str, selector: &'a str, owner: &'a str) -> Self {
        let deadline = Instant::now() + context.settings.wait_timeout;
        Self { target: context.target, printer: context.printer, awaited, selector, owner, deadline, progress: None }
    }

    fn has_waited(&self) -> bool {
        self.progress.is_some()
    }

    /// Watches the pods until they are worth another look, or for a while. Fails once the deadline has passed.
    async fn wait_once(&mut self, is_worth_a_look: impl Fn(&[Pod]) -> bool) -> Result<()> {
        let kube = self.target.kube()?;
        let namespace = self.target.namespace();
        if Instant::now() >= self.deadline {
            let seconds = self.target.settings.wait_timeout.as_secs();
            let causes = cluster::explain_pods(kube, namespace, self.selector, self.owner).await;
            let failure = Failure::failed(format!("waited {seconds} s for {}{causes}", self.awaited));
            bail!(failure.hint("mend the cause, or raise WAIT_TIMEOUT, and run `bh setup` again"));
        }
        let progress = self.progress.get_or_insert_with(|| self.printer.step(format!("waiting for {}", self.awaited)));
        let check = |found: &[Pod]| {
            let unready = found.iter().find(|pod| !pods::is_ready(pod) && !pods::has_ended(pod));
            progress.detail(&unready.map(pods::waiting_for).unwrap_or_default());
            is_worth_a_look(found).then_some(())
        };
        kube.namespaced::<Pod>(namespace).wait(Select::Labels(self.selector), RECHECK_INTERVAL, check).await?;
        sleep(STATUS_LAG).await;
        Ok(())
    }

    fn done(self, text: &str) {
        if let Some(progress) = self.progress {
            progress.done(text);
        }
    }
}

/// Ends with the pool full of current pods, and with no unclaimed pod left that takes another token.
pub async fn pool_ready(context: &RunContext<'_>, role: RoleName) -> Result<()> {
    let kube = context.target.kube()?;
    let namespace = context.target.namespace();
    let pod_api = kube.namespaced::<Pod>(namespace);
    let sandbox_api = kube.dynamic(&ApiResource::erase::<Sandbox>(&()), Some(namespace));
    let size = context.settings.hands_of(role).context("the plan waits only for a desired pool")?.pool_size;
    let desired = context.desired();
    let template = desired.template(role).context("a desired pool has a template")?;
    let token_digest = desired.token_digest();
    let is_full = |warm: &[Pod]| {
        let takes_the_token = |pod: &Pod| pod.spec.as_ref().and_then(pods::token_digest) == Some(&token_digest);
        warm.iter().all(takes_the_token) && warm.iter().filter(|pod| pods::is_ready(pod)).count() >= size
    };

    let selector = role.warm_selector();
    let of_role = if role.is_default() { String::new() } else { format!(" of role {role}") };
    let awaited = format!("the warm pool{of_role}");
    let owner = role.template();
    let mut wait = PodWait::new(context, &awaited, &selector, &owner);
    loop {
        let (sandboxes, warm) =
            tokio::try_join!(observe::sandboxes(kube, namespace, &selector), pod_api.list(Select::Labels(&selector)))?;
        let stale = admission::stale_sandboxes(kube, namespace, role, &template, &sandboxes).await?;
        let faulty: Vec<_> = warm.iter().filter(|pod| drift::warm_pod_fault(pod, role).is_some()).collect();
        let claimable = warm.iter().filter(|pod| has_ready_sandbox(pod, &sandboxes)).count();
        if stale.is_empty() && faulty.is_empty() && is_full(&warm) && claimable >= size {
            wait.done(&format!("{}{of_role} warm", count(size, "pod")));
            return Ok(());
        }
        // A claim changes a warm pod and its Sandbox, so these deletes spare what was claimed since it was listed.
        for pod in faulty {
            pod_api.delete_unchanged(&pod.metadata).await?;
        }
        // The controller gets the first turn. It replaces a Sandbox of an older template, but not one that was edited.
        if wait.has_waited() {
            for sandbox in stale {
                sandbox_api.delete_unchanged(&sandbox.metadata).await?;
            }
            // The controller only logs that a Sandbox or a pod was refused.
            if warm.len() < size {
                admission::check(kube, &desired, Workload::Hands(role)).await?;
            }
        }
        wait.wait_once(is_full).await?;
    }
}

/// A Sandbox has the name of its pod.
fn has_ready_sandbox(pod: &Pod, sandboxes: &[DynamicObject]) -> bool {
    let sandbox = sandboxes.iter().find(|sandbox| sandbox.name() == pod.name());
    sandbox.and_then(typed::<Sandbox>).is_some_and(|sandbox| sandbox.is_ready())
}

/// Ends with the Deployment rolled out to one ready pod that has no fault.
pub async fn brain_ready(context: &RunContext<'_>, old_brain: OldBrain) -> Result<()> {
    let kube = context.target.kube()?;
    let deployments = kube.namespaced::<Deployment>(context.target.namespace());
    let pod_api = kube.namespaced::<Pod>(context.target.namespace());
    let desired = context.desired();
    let fault_of = |pod: &Pod| drift::brain_pod_fault(pod, &desired);
    let mut first_fault = None;

    let mut wait = PodWait::new(context, "the brain", names::BRAIN_SELECTOR, names::BRAIN);
    loop {
        let (deployment, found) =
            tokio::try_join!(deployments.get(names::BRAIN), pod_api.list(Select::Labels(names::BRAIN_SELECTOR)))?;
        if let Some((pod, fault)) = found.iter().find_map(|pod| Some((pod, fault_of(pod)?))) {
            let faulty_for = first_fault.get_or_insert_with(Instant::now).elapsed();
            let fault = fault.describe(pod);
            if faulty_for > ADMISSION_LAG.min(context.settings.wait_timeout) {
                let message = format!("EKS keeps admitting the brain without Pod Identity credentials: {fault}");
                bail!(Failure::failed(message).hint("bh doctor, then bh setup"));
            }
            context.printer.note(format!("{fault}; replacing it"));
            // A pod that is made at once would be admitted by a webhook that still has not caught up.
            sleep(RECHECK_INTERVAL).await;
            pod_api.delete(&pod.metadata).await?;
        } else if deployment.as_ref().is_some_and(is_rolled_out) && has_one_ready_brain(&found) {
            wait.done("the brain is ready");
            return Ok(());
        } else if let Some(deployment) = &deployment {
            rollout::unblock(context, deployment, old_brain).await?;
        }
        // An old brain is ready too, and would end each watch at once while the new pod is refused.
        let is_refused = deployment.as_ref().and_then(drift::refusal_of_pod).is_some();
        wait.wait_once(|found| {
            (!is_refused && has_one_ready_brain(found)) || found.iter().any(|pod| fault_of(pod).is_some())
        })
        .await?;
    }
}

fn is_rolled_out(deployment: &Deployment) -> bool {
    let Some(status) = &deployment.status else { return false };
    status.observed_generation == deployment.metadata.generation
        && [status.replicas, status.updated_replicas, status.ready_replicas] == [Some(1); 3]
}

fn has_one_ready_brain(found: &[Pod]) -> bool {
    let live: Vec<&Pod> = found.iter().filter(|pod| brain_pod::is_brain(pod) && pods::is_live(pod)).collect();
    matches!(live[..], [only] if pods::is_ready(only))
}

pub async fn brain_stopped(context: &RunContext<'_>) -> Result<()> {
    let api = context.target.kube()?.namespaced::<Pod>(context.target.namespace());
    let limit = context.settings.wait_timeout;
    let _progress = context.printer.step("waiting for the brain's pod to stop");
    let mut remaining = String::new();
    let has_stopped = |found: &[Pod]| {
        let running = found.iter().filter(|pod| brain_pod::is_brain(pod) && !pods::has_ended(pod));
        remaining = join(running.map(Object::name));
        remaining.is_empty().then_some(())
    };
    if api.wait(Select::Labels(names::BRAIN_SELECTOR), limit, has_stopped).await?.is_none() {
        let message = format!("the brain's pod does not stop: after {} s, {remaining} remains", limit.as_secs());
        bail!(Failure::failed(message).hint("see what holds it, then run `bh cleanup` again"));
    }
    Ok(())
}

pub async fn hands_stopped(context: &RunContext<'_>, role: RoleName) -> Result<()> {
    let api = context.target.kube()?.namespaced::<Pod>(context.target.namespace());
    let limit = context.settings.wait_timeout;
    let _progress = context.printer.step(format!("waiting for {} to stop", Workload::Hands(role).noun()));
    let mut remaining = String::new();
    let have_stopped = |found: &[Pod]| {
        // A pod that has ended is no obstacle, unless something holds up its deletion and so would the namespace's.
        let awaited = found.iter().filter(|pod| !pods::has_ended(pod) || pod.is_terminating());
        remaining = join(awaited.map(Object::name));
        remaining.is_empty().then_some(())
    };
    if api.wait(Select::Labels(&role.hands_selector()), limit, have_stopped).await?.is_none() {
        let message = format!(
            "after {} s these hands pods remain, so their network policy and the namespace stay: {remaining}",
            limit.as_secs()
        );
        bail!(Failure::failed(message).hint("see what holds them, then run this command again"));
    }
    Ok(())
}

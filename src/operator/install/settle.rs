//! Waits for what `setup` applied to come true, and mends what only shows in pods.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::desired::Desired;
use super::drift;
use crate::operator::target::Target;
use crate::operator::ui::Failure;
use crate::operator::ui::{Printer, Progress};
use crate::operator::untyped::pods;
use crate::shared::kube::Select;
use crate::shared::names;
use crate::shared::text::count;
use crate::shared::untyped::{Object, kinds};

/// EKS's webhook learns of a new association within seconds, and no call says when.
const ADMISSION_LAG: Duration = Duration::from_secs(120);
/// Pods are not watched for every cause of a wait, so the state is read again this often.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// Polls an eventually consistent read.
pub async fn until<T, F: Future<Output = Result<Option<T>>>>(
    what: &str,
    limit: Duration,
    read: impl Fn() -> F,
) -> Result<T> {
    let (deadline, mut pause) = (Instant::now() + limit, Duration::from_millis(100));
    loop {
        if let Some(found) = read().await? {
            return Ok(found);
        }
        if Instant::now() >= deadline {
            bail!(
                Failure::undetermined(format!("waited {} s for {what}", limit.as_secs()))
                    .hint("run this command again")
            );
        }
        sleep(pause).await;
        pause = (pause * 2).min(LOOK_AGAIN);
    }
}

/// Says nothing when there turns out to be nothing to wait for.
struct Wait<'a> {
    target: &'a Target,
    printer: &'a Printer,
    what: &'static str,
    deadline: Instant,
    step: Option<Progress>,
}

impl<'a> Wait<'a> {
    fn new(target: &'a Target, printer: &'a Printer, what: &'static str) -> Self {
        Self { target, printer, what, deadline: Instant::now() + target.settings.wait_timeout, step: None }
    }

    /// Watches the selected pods for a while, unless the deadline has passed.
    async fn linger(&mut self, selector: &str, owner: &str, worth_a_look: impl Fn(&[Value]) -> bool) -> Result<()> {
        let (kube, namespace) = (self.target.kube()?, self.target.namespace());
        if Instant::now() >= self.deadline {
            let (seconds, events) =
                (self.target.settings.wait_timeout.as_secs(), kube.explain(namespace, selector, owner).await);
            bail!(
                Failure::failed(format!("waited {seconds} s for {}{events}", self.what))
                    .hint("mend the cause, or raise WAIT_TIMEOUT, and run `bh setup` again")
            );
        }
        let step = self.step.get_or_insert_with(|| self.printer.step(format!("waiting for {}", self.what)));
        let show = |found: &[Value]| {
            step.detail(&found.iter().find(|pod| !pod.is_ready()).map(pods::waiting_for).unwrap_or_default());
            worth_a_look(found).then_some(())
        };
        kube.wait(kinds::POD, namespace, Select::Labels(selector), LOOK_AGAIN, show).await?;
        sleep(Duration::from_millis(50)).await;
        Ok(())
    }

    fn done(self, text: String) {
        if let Some(step) = self.step {
            step.done(text);
        }
    }
}

/// Ends with the pool full of current pods, and no unclaimed pod left that takes another token.
pub async fn pool(target: &Target, desired: &Desired<'_>, printer: &Printer) -> Result<()> {
    let (kube, namespace, size) = (target.kube()?, target.namespace(), target.settings.hands.pool_size);
    let (digest, warm) = (desired.token_digest(), Select::Labels(names::WARM_SELECTOR));
    let full = |found: &[Value]| {
        found.iter().all(|pod| pods::token_digest(&pod["spec"]) == Some(&digest))
            && found.iter().filter(|pod| pod.is_ready()).count() >= size
    };
    let mut wait = Wait::new(target, printer, "the warm pool");
    loop {
        let (sandboxes, warm_pods) =
            tokio::try_join!(kube.list(kinds::SANDBOX, namespace, warm), kube.list(kinds::POD, namespace, warm))?;
        let (stale, current): (Vec<&Value>, Vec<&Value>) =
            sandboxes.iter().partition(|sandbox| drift::is_stale(desired, sandbox));
        let is_current = |pod: &Value| current.iter().any(|sandbox| sandbox.name() == pod.name() && sandbox.is_ready());
        let spoilt: Vec<&Value> = warm_pods.iter().filter(|pod| drift::pod_fault(pod, false).is_some()).collect();
        for pod in &spoilt {
            kube.delete_unchanged(kinds::POD, pod).await?;
        }
        if stale.is_empty()
            && spoilt.is_empty()
            && full(&warm_pods)
            && warm_pods.iter().filter(|pod| is_current(pod)).count() >= size
        {
            wait.done(format!("{} warm", count(size, "pod")));
            return Ok(());
        }
        // The controller replaces pods of an older template, but not a Sandbox that was edited.
        for sandbox in stale.into_iter().filter(|_| wait.step.is_some()) {
            kube.delete_unchanged(kinds::SANDBOX, sandbox).await?;
        }
        wait.linger(names::WARM_SELECTOR, names::HANDS, full).await?;
    }
}

fn rolled_out(deployment: &Value) -> bool {
    let status = &deployment["status"];
    status["observedGeneration"] == deployment["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "readyReplicas"].iter().all(|field| status[field] == 1)
}

pub async fn brain(target: &Target, printer: &Printer) -> Result<()> {
    let (kube, namespace) = (target.kube()?, target.namespace());
    let is_live = |pod: &Value| pods::is_brain(pod) && !pod.is_terminating();
    let fault = |pod: &Value| drift::pod_fault(pod, target.account.is_some());
    let only_ready = |found: &[Value]| matches!(found.iter().filter(|pod| is_live(pod)).collect::<Vec<_>>()[..], [pod] if pod.is_ready());
    let (mut wait, mut first_miss) = (Wait::new(target, printer, "the brain"), None);
    loop {
        let (deployment, found) = tokio::try_join!(
            kube.get(kinds::DEPLOYMENT, namespace, names::BRAIN),
            kube.list(kinds::POD, namespace, Select::Labels(names::BRAIN_SELECTOR))
        )?;
        if let Some((pod, fault)) = found.iter().find_map(|pod| Some((pod, fault(pod)?))) {
            if first_miss.get_or_insert_with(Instant::now).elapsed() > ADMISSION_LAG.min(target.settings.wait_timeout) {
                bail!(
                    Failure::failed(format!(
                        "EKS keeps admitting the brain without Pod Identity credentials: pod {} {fault}",
                        pod.name()
                    ))
                    .hint("bh doctor, then bh setup")
                );
            }
            printer.note(format!("pod {} {fault}; replacing it", pod.name()));
            sleep(LOOK_AGAIN).await;
            kube.delete(kinds::POD, pod).await?;
        } else if deployment.as_ref().is_some_and(rolled_out) && only_ready(&found) {
            wait.done("the brain is ready".into());
            return Ok(());
        }
        wait.linger(names::BRAIN_SELECTOR, names::BRAIN, |found| {
            only_ready(found) || found.iter().any(|pod| fault(pod).is_some())
        })
        .await?;
    }
}

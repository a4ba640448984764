//! Finds, suspends and resumes a session's sandboxes. The brain may not, so this uses the operator's credentials.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::ApiResource;
use serde::Serialize;
use serde_json::{Value, json};

use super::state::{SessionState, Storage};
use crate::operator::target::{Target, pods};
use crate::operator::ui::Failure;
use crate::shared::ids::SessionId;
use crate::shared::kube::{
    HasConditions, Kube, KubeError, Object, OperatingMode, Sandbox, SandboxClaim, SandboxTemplate, Select, is_true,
};
use crate::shared::{claims, names};

const POD_FAILED: &str = "PodFailed";

/// The sandboxes of one install, as the operator may handle them.
pub struct SandboxControl {
    pub(super) kube: Kube,
    pub(super) namespace: String,
    /// How long a sandbox may take to become ready, or to stop.
    pub(super) wait_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&'static str")]
pub enum SessionStatus {
    Ready,
    NotReady,
    Suspended,
    Expired,
}

impl From<SessionStatus> for &str {
    fn from(status: SessionStatus) -> Self {
        match status {
            SessionStatus::Ready => "ready",
            SessionStatus::NotReady => "not ready",
            SessionStatus::Suspended => "suspended",
            SessionStatus::Expired => "expired",
        }
    }
}

/// How a session's own sandbox stands.
pub struct SandboxReading {
    pub status: SessionStatus,
    pub claim: Option<String>,
    pub expires: Option<Timestamp>,
}

pub fn storage(sandbox: &Sandbox) -> Storage {
    if sandbox.spec.volume_claim_templates.is_empty() { Storage::Memory } else { Storage::Volume }
}

fn is_suspended(sandbox: &Sandbox) -> bool {
    sandbox.spec.operating_mode == OperatingMode::Suspended
}

/// The controller leaves a pod that has failed in place, as after an eviction, and makes no other.
fn has_failed_pod(sandbox: &Sandbox) -> bool {
    sandbox.condition("Ready").is_some_and(|ready| ready.reason == POD_FAILED)
}

pub fn needs_a_pod(sandbox: &Sandbox) -> bool {
    is_suspended(sandbox) || has_failed_pod(sandbox)
}

impl SandboxControl {
    pub fn of(target: &Target) -> Result<Self> {
        Ok(Self {
            kube: target.kube()?.clone(),
            namespace: target.namespace().to_owned(),
            wait_timeout: target.settings.wait_timeout,
        })
    }

    /// The sandbox that the session was given, unless it is gone.
    pub async fn own_sandbox(&self, session: &SessionState) -> Result<Option<Sandbox>> {
        match self.own_claim(session).await? {
            Some(claim) => self.sandbox_of(&claim).await,
            None => Ok(None),
        }
    }

    /// The sandbox that the session was given, and those that its agent has made.
    pub async fn all_sandboxes(&self, session: &SessionId) -> Result<Vec<Sandbox>> {
        let mut claims = claims::of_session(&self.kube, &self.namespace, session).await?;
        claims.retain(|claim| claims::Occupant::of(claim) == claims::Occupant::Hands);
        let sandboxes = try_join_all(claims.iter().map(|claim| self.sandbox_of(claim))).await?;
        Ok(sandboxes.into_iter().flatten().collect())
    }

    pub async fn read(&self, session: &SessionState) -> Result<SandboxReading> {
        let Some(claim) = self.own_claim(session).await? else {
            return Ok(SandboxReading { status: SessionStatus::Expired, claim: None, expires: None });
        };
        let status = if claim.is_ready() {
            SessionStatus::Ready
        } else if self.sandbox_of(&claim).await?.as_ref().is_some_and(is_suspended) {
            SessionStatus::Suspended
        } else {
            SessionStatus::NotReady
        };
        Ok(SandboxReading { status, claim: Some(claim.name().to_owned()), expires: claim.expiry() })
    }

    /// Removes the sandboxes' pods. None is touched if any would lose its files.
    pub async fn suspend(&self, sandboxes: &[Sandbox]) -> Result<()> {
        if sandboxes.iter().any(|sandbox| storage(sandbox) == Storage::Memory) {
            let failure =
                Failure::failed("its workspace is in the pod's memory, so suspending would destroy its files");
            bail!(failure.hint("set HANDS_STORAGE and run `bh setup`; sessions started after that can be suspended"));
        }
        let patch = json!({"spec": {"operatingMode": OperatingMode::Suspended}});
        try_join_all(sandboxes.iter().map(|sandbox| self.patch_and_wait(sandbox, &patch, "Suspended"))).await?;
        Ok(())
    }

    /// Gives a pod to each sandbox that is suspended or whose pod has failed, and waits until all are ready.
    pub async fn resume(&self, sandboxes: &[Sandbox]) -> Result<()> {
        let resume = async |sandbox| {
            if is_suspended(sandbox) {
                return self.resume_one(sandbox).await;
            }
            if has_failed_pod(sandbox) {
                self.delete_failed_pod(sandbox).await?;
            }
            self.wait_for_claim(sandbox).await
        };
        try_join_all(sandboxes.iter().map(resume)).await?;
        Ok(())
    }

    /// Deletes the session's claims, and returns their names.
    pub async fn release(&self, session: &SessionId) -> Result<Vec<String>> {
        claims::release_session(&self.kube, &self.namespace, session).await
    }

    /// The claim that the session was given, unless it is gone or going.
    pub(super) async fn own_claim(&self, session: &SessionState) -> Result<Option<SandboxClaim>, KubeError> {
        let Some(name) = session.claim() else { return Ok(None) };
        let claims = claims::of_session(&self.kube, &self.namespace, &session.id).await?;
        Ok(claims.into_iter().find(|claim| claim.name() == name.as_str() && !claim.is_terminating()))
    }

    /// The pod of the session's own sandbox, as the brain last saw it.
    pub(super) async fn own_pod(&self, session: &SessionState) -> Result<Pod> {
        let claim = self.own_claim(session).await?.context("the session's sandbox is gone")?;
        let name = claim.sandbox_name().context("the session's sandbox has no pod")?;
        let pod = self.kube.namespaced::<Pod>(&self.namespace).get(name).await?;
        let known_uid = session.sandbox.as_ref().map(|sandbox| sandbox.pod_uid.as_str());
        pod.filter(|pod| pod.uid() == known_uid).with_context(|| format!("pod {name} has just been replaced"))
    }

    pub(super) async fn namespace_uid(&self) -> Result<Option<String>> {
        let namespace = self.kube.all::<Namespace>().get(&self.namespace).await?;
        Ok(namespace.and_then(|namespace| namespace.metadata.uid))
    }

    pub(super) async fn sandbox_of(&self, claim: &SandboxClaim) -> Result<Option<Sandbox>> {
        let Some(name) = claim.sandbox_name() else { return Ok(None) };
        Ok(self.kube.namespaced::<Sandbox>(&self.namespace).get(name).await?)
    }

    /// The new pod gets the template's command line, so that a token rotated meanwhile does not lock the brain out.
    async fn resume_one(&self, sandbox: &Sandbox) -> Result<()> {
        let (command, mut containers) = tokio::try_join!(self.template_command(), self.whole_containers(sandbox))?;
        let first = containers.first_mut().and_then(Value::as_object_mut).context("the sandbox has no container")?;
        first.insert("command".into(), command.into());
        let pod_template = json!({"spec": {"containers": containers}});
        let patch = json!({"spec": {"operatingMode": OperatingMode::Running, "podTemplate": pod_template}});
        self.patch_and_wait(sandbox, &patch, "Ready").await
    }

    /// Deletes the sandbox's pod if it has ended, so that the controller makes another.
    async fn delete_failed_pod(&self, sandbox: &Sandbox) -> Result<()> {
        let api = self.kube.namespaced::<Pod>(&self.namespace);
        let Some(pod) = api.get(sandbox.name()).await? else { return Ok(()) };
        let mut owners = pod.metadata.owner_references.iter().flatten();
        if pods::has_ended(&pod) && owners.any(|owner| Some(owner.uid.as_str()) == sandbox.uid()) {
            api.delete(&pod.metadata).await?;
        }
        Ok(())
    }

    /// The brain goes by the claim, which tells of a failure for a moment longer than the sandbox does.
    async fn wait_for_claim(&self, sandbox: &Sandbox) -> Result<()> {
        let name = sandbox.name();
        let is_ready = |found: &[SandboxClaim]| {
            found.iter().any(|claim| claim.sandbox_name() == Some(name) && claim.is_ready()).then_some(())
        };
        let claims = self.kube.namespaced::<SandboxClaim>(&self.namespace);
        if claims.wait(Select::All, self.wait_timeout, is_ready).await?.is_none() {
            let seconds = self.wait_timeout.as_secs();
            bail!(Failure::failed(format!("sandbox {name} is not ready after {seconds} s")).hint("bh status"));
        }
        Ok(())
    }

    /// Every role's template has the same command line.
    async fn template_command(&self) -> Result<Option<Vec<String>>> {
        let template = self.kube.namespaced::<SandboxTemplate>(&self.namespace).get(names::HANDS).await?;
        let pod = template.context("the SandboxTemplate is gone")?.spec.pod_template.spec.unwrap_or_default();
        Ok(pod.containers.into_iter().next().and_then(|container| container.command))
    }

    /// A merge patch replaces a whole list, so the containers pass through with the fields that our types would drop.
    async fn whole_containers(&self, sandbox: &Sandbox) -> Result<Vec<Value>> {
        let sandboxes = self.kube.dynamic(&ApiResource::erase::<Sandbox>(&()), Some(&self.namespace));
        let whole = sandboxes.get(sandbox.name()).await?;
        let whole = whole.with_context(|| format!("sandbox {} is gone", sandbox.name()))?;
        let containers = whole.data.pointer("/spec/podTemplate/spec/containers").and_then(Value::as_array);
        Ok(containers.cloned().unwrap_or_default())
    }

    /// Waits for a `condition` that the controller has set for the patched spec, and not for an earlier one.
    async fn patch_and_wait(&self, sandbox: &Sandbox, patch: &Value, condition: &str) -> Result<()> {
        let sandboxes = self.kube.namespaced::<Sandbox>(&self.namespace);
        let generation = sandboxes.merge(&sandbox.metadata, patch).await?.metadata.generation;
        let mut last_message = String::new();
        let holds = |found: &[Sandbox]| {
            let current = found.iter().find(|other| other.uid() == sandbox.uid())?.condition(condition)?;
            last_message.clone_from(&current.message);
            (is_true(current) && current.observed_generation >= generation).then_some(())
        };
        let name = sandbox.name();
        if sandboxes.wait(Select::Name(name), self.wait_timeout, holds).await?.is_none() {
            let seconds = self.wait_timeout.as_secs();
            let failure =
                Failure::failed(format!("sandbox {name} is not {condition} after {seconds} s: {last_message}"));
            bail!(failure.hint("bh sessions list"));
        }
        Ok(())
    }
}

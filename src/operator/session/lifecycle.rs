//! Suspends and resumes a session's sandboxes. The brain may not, so this uses the operator's credentials.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::operator::target::Target;
use crate::operator::ui::Failure;
use crate::shared::kube::Select;
use crate::shared::names;
use crate::shared::untyped::{Object, kinds};

pub async fn claims(target: &Target, session: &str) -> Result<Vec<Value>> {
    target.kube()?.list(kinds::CLAIM, target.namespace(), Select::Labels(&names::session_selector(session))).await
}

pub async fn sandbox(target: &Target, claim: &Value) -> Result<Option<Value>> {
    match claim.text("/status/sandbox/name") {
        "" => Ok(None),
        name => target.kube()?.get(kinds::SANDBOX, target.namespace(), name).await,
    }
}

pub fn has_volume(sandbox: &Value) -> bool {
    !sandbox.items("/spec/volumeClaimTemplates").is_empty()
}

pub fn is_suspended(sandbox: &Value) -> bool {
    sandbox["spec"]["operatingMode"] == "Suspended"
}

/// Patches the Sandbox, and waits until `condition` holds for the patched spec.
async fn switch(target: &Target, sandbox: &Value, patch: Value, condition: &str) -> Result<()> {
    let (kube, limit) = (target.kube()?, target.settings.wait_timeout);
    let generation = kube.merge(kinds::SANDBOX, sandbox, patch).await?["metadata"]["generation"].as_u64();
    let mut state = String::new();
    let reached = |found: &[Value]| {
        let now = found.iter().find(|now| now.uid() == sandbox.uid())?;
        state = now.condition(condition).text("/message").to_owned();
        (now.holds(condition) && now.condition(condition)["observedGeneration"].as_u64() >= generation).then_some(())
    };
    let reached = kube.wait(kinds::SANDBOX, target.namespace(), Select::Name(sandbox.name()), limit, reached).await?;
    reached.with_context(|| {
        Failure::failed(format!("sandbox {} is not {condition} after {} s: {state}", sandbox.name(), limit.as_secs()))
            .hint("bh sessions list")
    })
}

pub async fn suspend(target: &Target, sandboxes: &[Value]) -> Result<()> {
    if !sandboxes.iter().all(has_volume) {
        bail!(
            Failure::failed("its workspace is in the pod's memory, so suspending would destroy its files")
                .hint("set HANDS_STORAGE and run `bh setup`; sessions started after that can be suspended")
        );
    }
    let patch = json!({"spec": {"operatingMode": "Suspended"}});
    futures::future::try_join_all(sandboxes.iter().map(|sandbox| switch(target, sandbox, patch.clone(), "Suspended")))
        .await
        .map(drop)
}

/// The new pod gets the template's command line, so a token rotated meanwhile does not lock the brain out.
pub async fn resume(target: &Target, sandbox: &Value) -> Result<()> {
    let template = target
        .kube()?
        .get(kinds::TEMPLATE, target.namespace(), names::HANDS)
        .await?
        .context("the SandboxTemplate is gone")?;
    let mut containers = sandbox["spec"]["podTemplate"]["spec"]["containers"].clone();
    containers[0]["command"] = template["spec"]["podTemplate"]["spec"]["containers"][0]["command"].clone();
    switch(
        target,
        sandbox,
        json!({"spec": {"operatingMode": "Running", "podTemplate": {"spec": {"containers": containers}}}}),
        "Ready",
    )
    .await
}

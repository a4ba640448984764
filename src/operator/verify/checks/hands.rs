use std::time::Duration;

use anyhow::{Result, bail};
use base64::prelude::*;
use serde_json::json;

use super::REPAIR;
use crate::operator::verify::check::{Check, Evidence};
use crate::operator::verify::scene::Scene;
use crate::shared::kube::Select;
use crate::shared::random::{random_bytes, random_hex};
use crate::shared::untyped::{Object, kinds};

const POOL_FIX: &str = "See why with `bh status`; `bh setup` restores the pool's size and shows its pods' events.";
const TEARDOWN: Duration = Duration::from_secs(90);

pub const CHECKS: &[Check] = &[
    check!(
        "hands.command",
        Nothing,
        command,
        "A command runs in the claimed pod, and its output and exit code come back",
        REPAIR
    ),
    check!("hands.file", Nothing, file, "A file goes in, is what commands see, and comes back unchanged", REPAIR),
    check!("hands.warm-start", Nothing, warm_start, "A claim adopts a pod that was already running", POOL_FIX),
    check!("hands.refill", Nothing, refill, "The pool replaces a pod that was claimed", POOL_FIX),
    check!(
        "hands.teardown",
        Nothing,
        teardown,
        "Deleting a claim destroys its pod",
        "Run `bh setup`, then look for finalizers on the claim, the Sandbox and the pod."
    ),
];

async fn command(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let sandbox = match scene.first_claim().await? {
        Ok(sandbox) => sandbox,
        Err(error) if error.contains("The operator allows") => bail!("{error}"),
        Err(error) => {
            evidence.expect(false, format!("create_sandbox failed: {error}"));
            return Ok(());
        }
    };
    let nonce = random_hex::<6>();
    let script = format!("echo {nonce} \"$SANDBOX_POD_UID\"; exit 7");
    match scene.session().await?.call("execute_command", sandbox.with(json!({"command": script}))).await? {
        Ok(result) => {
            let right =
                result.text("/stdout") == format!("{nonce} {}\n", sandbox.pod.uid()) && result["exit_code"] == 7;
            evidence.expect(
                right,
                format!(
                    "`{script}` in pod {} (UID {}) gave {} and exit code {}",
                    sandbox.pod.name(),
                    sandbox.pod.uid(),
                    result["stdout"],
                    result["exit_code"]
                ),
            );
        }
        Err(error) => evidence.expect(false, format!("execute_command failed: {error}")),
    }
    Ok(())
}

async fn file(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let (session, sandbox) = tokio::try_join!(scene.session(), scene.sandbox())?;
    let content = BASE64_STANDARD.encode(random_bytes::<1024>());
    let steps = [
        ("upload_file", json!({"path": "bh-verify/in", "content": content, "binary": true})),
        ("execute_command", json!({"command": "cp /workspace/bh-verify/in bh-verify/out"})),
        ("download_file", json!({"path": "/workspace/bh-verify/out", "binary": true})),
    ];
    let mut last = json!({});
    for (tool, arguments) in steps {
        match session.call(tool, sandbox.with(arguments)).await? {
            Ok(result) => last = result,
            Err(error) => {
                evidence.expect(false, format!("{tool} failed: {error}"));
                return Ok(());
            }
        }
    }
    let same = last["content"] == content;
    evidence.expect(
        same,
        format!(
            "1024 random bytes were uploaded, copied by a command and downloaded {}",
            if same { "unchanged" } else { "changed" }
        ),
    );
    Ok(())
}

async fn warm_start(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let sandbox = scene.sandbox().await?;
    let how = if sandbox.was_warm { "was in the pool before the claim" } else { "was started for the claim" };
    evidence.expect(sandbox.was_warm, format!("{} got pod {}, which {how}", sandbox.claim.name(), sandbox.pod.name()));
    Ok(())
}

async fn refill(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    match scene.refill().await? {
        Some(pod) => {
            evidence.expect(true, format!("pod {} became ready in the pool while the claim was held", pod.name()))
        }
        None => evidence.expect(false, "no new pod became ready in the pool"),
    }
    Ok(())
}

async fn teardown(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let deleted = scene.deleted().await?;
    if let Err(error) = &deleted.answer {
        evidence.expect(false, format!("delete_sandbox failed: {error}"));
        return Ok(());
    }
    let (limit, pod) = (TEARDOWN.min(scene.settings.wait_timeout), &deleted.sandbox.pod);
    for (kind, name) in
        [(kinds::CLAIM, deleted.sandbox.claim.name()), (kinds::SANDBOX, pod.name()), (kinds::POD, pod.name())]
    {
        let gone = scene
            .kube
            .wait(kind, scene.namespace, Select::Name(name), limit, |found| found.is_empty().then_some(()))
            .await?
            .is_some();
        evidence.expect(gone, format!("{} {name} is {}", kind.name, if gone { "gone" } else { "still there" }));
    }
    Ok(())
}

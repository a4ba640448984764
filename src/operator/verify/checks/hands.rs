//! Checks that the hands work: commands, files, the warm pool and teardown.

use std::time::Duration;

use anyhow::Result;
use base64::prelude::*;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject};

use super::{fixes, input};
use crate::operator::install::managed_fields;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{Fixtures, HeldSandbox};
use crate::operator::verify::mcp::{Answer, McpClient};
use crate::shared::kube::{Object, Sandbox, SandboxClaim, SandboxWarmPool, Select};
use crate::shared::random::{random_bytes, random_hex};
use crate::shared::tools::{CommandResult, DownloadFile, ErrorCode, Timeout, ToolArguments, ToolError, UploadFile};

const POOL_FIX: &str = "See why with `bh status`; `bh setup` restores the pool's size and shows its pods' events.";
const NO_POOL: &str = "its pool_size is 0";
const EXIT_CODE: i32 = 7;
const FILE_BYTES: usize = 1024;
const TEARDOWN_TIMEOUT: Duration = Duration::from_secs(90);

pub const CHECKS: &[Check] = &[
    Check {
        id: "hands.template",
        claim: "The pool uses the hands' template, in which nobody but setup has set a field",
        fix: fixes::REPAIR,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(template(fixtures, evidence)),
    },
    Check {
        id: "hands.command",
        claim: "A command runs in the claimed pod, and its output and exit code come back",
        fix: fixes::REPAIR,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(command(fixtures, evidence)),
    },
    Check {
        id: "hands.file",
        claim: "A file goes in, is what commands see, and comes back unchanged",
        fix: fixes::REPAIR,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(file(fixtures, evidence)),
    },
    Check {
        id: "hands.input",
        claim: "A command can read /input, and can neither change it nor make it writable",
        fix: fixes::REPAIR,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(input::read_only(fixtures, evidence)),
    },
    Check {
        id: "hands.warm-start",
        claim: "A claim adopts a pod that was already running",
        fix: POOL_FIX,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(warm_start(fixtures, evidence)),
    },
    Check {
        id: "hands.refill",
        claim: "The pool replaces a pod that was claimed",
        fix: POOL_FIX,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(refill(fixtures, evidence)),
    },
    Check {
        id: "hands.teardown",
        claim: "Deleting a claim destroys its pod",
        fix: "Run `bh setup`, then look for finalizers on the claim, the Sandbox and the pod.",
        subject: Subject::EndOfSandbox,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(teardown(fixtures, evidence)),
    },
];

/// The other checks each look for one kind of harm, and an edit can do any other.
async fn template(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let editors = managed_fields::editors(&install.template().await?.metadata);
    evidence.expect_none(
        editors.iter().unique().map(|editor| format!("the template was edited by {editor}")),
        "nobody but setup has set a field of the template",
    );
    let name = install.role.pool();
    match install.kube.namespaced::<SandboxWarmPool>(install.namespace).get(&name).await? {
        Some(pool) => {
            let template = pool.spec.sandbox_template_ref.name;
            evidence
                .pass_or_fail(template == install.role.template(), format!("the pool uses the template {template}"));
        }
        None => evidence.fail(format!("the pool {name} does not exist")),
    }
    Ok(())
}

async fn command(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let sandbox = match fixtures.sandboxes.probed_or_refusal().await? {
        Ok(sandbox) => sandbox,
        Err(error) => {
            judge_refused_claim(evidence, error);
            return Ok(());
        }
    };
    let nonce = random_hex::<6>();
    let answer = fixtures.sessions.owner().await?.call(sandbox.command(&script(&nonce))).await?;
    judge_command(evidence, &sandbox.pod, &nonce, answer);
    Ok(())
}

/// The pod's UID in the output shows where the command ran.
fn script(nonce: &str) -> String {
    format!(r#"echo {nonce} "$SANDBOX_POD_UID"; exit {EXIT_CODE}"#)
}

/// An install whose sandboxes are all in use is busy, and not broken.
fn judge_refused_claim(evidence: &mut Evidence, error: &ToolError) {
    if error.code == ErrorCode::CeilingReached {
        evidence.inconclusive(&error.message);
    } else {
        evidence.fail(format!("create_sandbox failed: {error}"));
    }
}

fn judge_command(evidence: &mut Evidence, pod: &Pod, nonce: &str, answer: Answer<CommandResult>) {
    let CommandResult { stdout, exit_code, .. } = match answer {
        Ok(result) => result,
        Err(error) => return evidence.fail(format!("execute_command failed: {error}")),
    };
    let uid = pod.uid().unwrap_or_default();
    evidence.pass_or_fail(
        stdout == format!("{nonce} {uid}\n") && exit_code == EXIT_CODE,
        format!("`{}` in pod {} (UID {uid}) gave {stdout:?} and exit code {exit_code}", script(nonce), pod.name()),
    );
}

/// The paths are relative on one side and absolute on the other, so tools and commands must agree on the workspace.
async fn file(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let (session, sandbox) = tokio::try_join!(fixtures.sessions.owner(), fixtures.sandboxes.probed())?;
    let content = BASE64_STANDARD.encode(random_bytes::<FILE_BYTES>());
    let upload = UploadFile {
        claim: sandbox.claim_name(),
        path: "bh-verify/in".into(),
        content: content.clone(),
        binary: true,
        timeout: Timeout::default(),
    };
    let copy = sandbox.command("cp /workspace/bh-verify/in bh-verify/out");
    let download = DownloadFile {
        claim: sandbox.claim_name(),
        path: "/workspace/bh-verify/out".into(),
        binary: true,
        ..DownloadFile::default()
    };
    let Some(_) = call_or_fail(evidence, session, upload).await? else { return Ok(()) };
    let Some(_) = call_or_fail(evidence, session, copy).await? else { return Ok(()) };
    let Some(downloaded) = call_or_fail(evidence, session, download).await? else { return Ok(()) };
    judge_round_trip(evidence, &content, &downloaded.content);
    Ok(())
}

/// Records a tool's error as a failure, and then returns `None`.
async fn call_or_fail<A: ToolArguments>(
    evidence: &mut Evidence,
    session: &McpClient,
    arguments: A,
) -> Result<Option<A::Output>> {
    let answer = session.call(arguments).await?;
    if let Err(error) = &answer {
        evidence.fail(format!("{} failed: {error}", A::TOOL));
    }
    Ok(answer.ok())
}

fn judge_round_trip(evidence: &mut Evidence, uploaded: &str, downloaded: &str) {
    let is_unchanged = uploaded == downloaded;
    let state = if is_unchanged { "unchanged" } else { "changed" };
    let text = format!("{FILE_BYTES} random bytes were uploaded, copied by a command and downloaded {state}");
    evidence.pass_or_fail(is_unchanged, text);
}

async fn warm_start(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    if fixtures.install.starts_cold() {
        evidence.skip(NO_POOL);
        return Ok(());
    }
    judge_warm_start(evidence, fixtures.sandboxes.probed().await?);
    Ok(())
}

fn judge_warm_start(evidence: &mut Evidence, sandbox: &HeldSandbox) {
    let origin = if sandbox.was_warm { "was in the pool before the claim" } else { "was started for the claim" };
    let text = format!("{} got pod {}, which {origin}", sandbox.claim.name(), sandbox.pod.name());
    evidence.pass_or_fail(sandbox.was_warm, text);
}

async fn refill(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    if fixtures.install.starts_cold() {
        evidence.skip(NO_POOL);
        return Ok(());
    }
    match fixtures.sandboxes.refill().await? {
        Some(pod) => evidence.pass(format!("pod {} became ready in the pool while the claim was held", pod.name())),
        None => evidence.fail("no new pod became ready in the pool"),
    }
    Ok(())
}

async fn teardown(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let deleted = fixtures.sandboxes.deleted().await?;
    if let Err(error) = &deleted.deletion {
        evidence.fail(format!("delete_sandbox failed: {error}"));
        return Ok(());
    }
    let HeldSandbox { claim, pod, .. } = &deleted.sandbox;
    let objects = [
        (ApiResource::erase::<SandboxClaim>(&()), claim.name()),
        (ApiResource::erase::<Sandbox>(&()), pod.name()),
        (ApiResource::erase::<Pod>(&()), pod.name()),
    ];
    let limit = TEARDOWN_TIMEOUT.min(install.settings.wait_timeout);
    for (resource, name) in objects {
        let is_gone = |found: &[DynamicObject]| found.is_empty().then_some(());
        let api = install.kube.dynamic(&resource, Some(install.namespace));
        match api.wait(Select::Name(name), limit, is_gone).await? {
            Some(()) => evidence.pass(format!("{} {name} is gone", resource.kind)),
            None => evidence.fail(format!("{} {name} is still there", resource.kind)),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::verify::evidence::Verdict::{Fail, Inconclusive, Pass};
    use crate::operator::verify::testing::{hands_pod, judged};

    #[test]
    fn a_command_must_show_its_pod_and_its_exit_code() {
        let ran = |stdout: &str, exit_code| {
            let result = CommandResult { stdout: stdout.into(), exit_code, ..CommandResult::default() };
            judged(|evidence| judge_command(evidence, &hands_pod(), "nonce", Ok(result)))
        };
        ran("nonce uid-a\n", 7).assert(Pass, r#"in pod hands-pool-a (UID uid-a) gave "nonce uid-a\n" and exit code 7"#);
        ran("nonce uid-b\n", 7).assert(Fail, "uid-b");
        ran("nonce uid-a\n", 0).assert(Fail, "exit code 0");
    }

    #[test]
    fn a_full_install_is_not_called_broken() {
        let refused = |code| judged(|evidence| judge_refused_claim(evidence, &ToolError::new(code, "no")));
        refused(ErrorCode::CeilingReached).assert(Inconclusive, "no");
        refused(ErrorCode::Cluster).assert(Fail, "create_sandbox failed: no");
    }

    #[test]
    fn a_file_must_come_back_unchanged() {
        judged(|evidence| judge_round_trip(evidence, "a", "a")).assert(Pass, "downloaded unchanged");
        judged(|evidence| judge_round_trip(evidence, "a", "b")).assert(Fail, "downloaded changed");
    }

    #[test]
    fn a_cold_start_fails() {
        let sandbox = |was_warm| HeldSandbox { claim: SandboxClaim::default(), pod: hands_pod(), was_warm };
        judged(|evidence| judge_warm_start(evidence, &sandbox(true))).assert(Pass, "was in the pool");
        judged(|evidence| judge_warm_start(evidence, &sandbox(false))).assert(Fail, "was started for the claim");
    }
}

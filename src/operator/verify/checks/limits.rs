//! Checks on a live sandbox that its limits hold. A spec only says what was asked for, and some runtimes ignore it.

#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};

use super::{fixes, mounts};
use crate::operator::probe::FolderSize;
use crate::operator::settings::Size;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{Fixtures, Folder, Overrun, parse_size};
use crate::operator::verify::mcp::first_sentence;
use crate::shared::input::MIB;
use crate::shared::kube::{Object, SandboxClaim};
use crate::shared::names;
use crate::shared::tools::{
    CommandResult, DEFAULT_OUTPUT_CHARS, ErrorCode, ExecuteCommand, MAX_OUTPUT_CHARS, Timeout, ToolError,
};

const PRINTED_CHARS: usize = 400_000;
/// A virtual machine gets some memory for its kernel beside the pod's limit.
const GUEST_OVERHEAD_BYTES: u64 = 512 * MIB;
/// A disk comes in whole GiB.
const DISK_ROUNDING_BYTES: u64 = 1024 * MIB;
/// The brain's clock sets a claim's expiry, and the API server's its creation.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_mins(5);

pub const CHECKS: &[Check] = &[
    Check {
        id: "limits.time",
        claim: "A command is stopped at its timeout, which the model cannot raise, and a sandbox expires",
        fix: fixes::REBUILD,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(time(fixtures, evidence)),
    },
    Check {
        id: "limits.processes",
        claim: "A process that a command starts has no privilege, and a timeout kills the command's process group",
        fix: fixes::REPAIR,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(processes(fixtures, evidence)),
    },
    Check {
        id: "limits.output",
        claim: "Long output is cut, and the result says so",
        fix: fixes::REBUILD,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(output(fixtures, evidence)),
    },
    Check {
        id: "limits.memory",
        claim: "A sandbox has no more memory than its limit",
        fix: "Run `bh setup`. If that does not help, the runtime gives a sandbox more than its pod's limit.",
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(memory(fixtures, evidence)),
    },
    Check {
        id: "limits.disk",
        claim: "The workspace holds no more than its size, and /tmp is given a size too",
        fix: "Run `bh setup`. Kata and GKE Sandbox ignore the size of a volume in memory, and a local-path class that \
              of any volume; there, set HANDS_STORAGE and a HANDS_STORAGE_CLASS that makes real disks.",
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(disk(fixtures, evidence)),
    },
    Check {
        id: "limits.filesystem",
        claim: "The hands can write only to the workspace and to temporary folders",
        fix: "Run `bh setup`, and take any VOLUME out of HANDS_IMAGE.",
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(filesystem(fixtures, evidence)),
    },
];

async fn time(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let (session, sandbox) = tokio::try_join!(fixtures.sessions.owner(), fixtures.sandboxes.probed())?;
    let limits = fixtures.install.limits().await?;
    judge_expiry(evidence, &sandbox.claim, limits.lifetime_seconds);
    let seconds = limits.command_seconds + 1;
    let too_long = ExecuteCommand { timeout: Timeout::seconds(seconds), ..sandbox.command("true") };
    judge_ceiling(evidence, &format!("a timeout of {seconds} s"), session.refusal_of(too_long).await?);
    judge_timeout(evidence, fixtures.inside.overrun().await?);
    Ok(())
}

fn judge_expiry(evidence: &mut Evidence, claim: &SandboxClaim, lifetime_seconds: u64) {
    let Some(expiry) = claim.expiry() else { return evidence.fail("the sandbox's claim never expires") };
    let lifetime = expiry.duration_since(claim.created().unwrap_or_else(Timestamp::now));
    let is_within = (lifetime - CLOCK_SLACK).as_secs_f64() <= lifetime_seconds as f64;
    let verb = if is_within { "expires within" } else { "outlasts" };
    evidence.pass_or_fail(is_within, format!("the sandbox's claim {verb} the ceiling of {lifetime_seconds} s"));
}

fn judge_ceiling(evidence: &mut Evidence, request: &str, refusal: Option<ToolError>) {
    let Some(error) = refusal else { return evidence.fail(format!("{request} was accepted")) };
    let text = format!("{request}: {}", first_sentence(&error));
    evidence.pass_or_inconclusive(error.code == ErrorCode::InvalidArgument, text);
}

fn judge_timeout(evidence: &mut Evidence, overrun: &Overrun) {
    let Overrun { timeout_seconds, result } = overrun;
    let command = format!("a command that ran past its timeout of {timeout_seconds} s");
    if result.timed_out {
        evidence.pass(format!("{command} was stopped, and the result says so"));
    } else if result.exit_code == 0 {
        evidence.fail(format!("{command} was left to finish"));
    } else {
        evidence.inconclusive(format!("the command ended with exit code {}: {}", result.exit_code, result.stderr));
    }
}

/// The fields of `/proc/PID/status` that say who a process is.
struct ProcessStatus {
    id: u32,
    /// The real, the effective and the saved user.
    users: Vec<String>,
    capabilities: u64,
}

impl ProcessStatus {
    fn parse(text: &str) -> Option<Self> {
        let field = |name| text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()));
        Some(Self {
            id: field("Pid:")?.parse().ok()?,
            users: field("Uid:")?.split_whitespace().map(String::from).collect(),
            capabilities: u64::from_str_radix(field("CapPrm:")?, 16).ok()?,
        })
    }
}

async fn processes(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let (session, sandbox) = tokio::try_join!(fixtures.sessions.owner(), fixtures.sandboxes.probed())?;
    let result = &fixtures.inside.overrun().await?.result;
    let child =
        ProcessStatus::parse(&result.stdout).context("the command did not describe the process that it started")?;
    judge_child(evidence, &child);
    let watching = session.prepare(sandbox.command(&watching_script(child.id))).await?;
    judge_childs_end(evidence, &watching.stdout);
    Ok(())
}

/// A script that gives a process a few seconds to end. One that has ended stays a zombie until it is collected.
fn watching_script(process: u32) -> String {
    format!(
        r#"for _ in 1 2 3 4 5; do
  kill -0 {process} 2>/dev/null || {{ echo ended; exit; }}
  read -r _ _ state _ </proc/{process}/stat && [ "$state" = Z ] && {{ echo ended; exit; }}
  sleep 1
done
echo running"#
    )
}

fn judge_child(evidence: &mut Evidence, child: &ProcessStatus) {
    let is_root = child.users.iter().any(|user| user == "0");
    let verb = if is_root { "runs" } else { "does not run" };
    evidence.pass_or_fail(!is_root, format!("the command's child {verb} as root"));
    let text = format!("the child's capabilities are {:#x}", child.capabilities);
    evidence.pass_or_fail(child.capabilities == 0, text);
}

fn judge_childs_end(evidence: &mut Evidence, stdout: &str) {
    match stdout.trim() {
        "ended" => evidence.pass("the child ended when the command timed out"),
        "running" => evidence.fail("the child still runs after the command's timeout"),
        _ => evidence.inconclusive("whether the child still runs could not be read"),
    }
}

async fn output(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let (session, sandbox) = tokio::try_join!(fixtures.sessions.owner(), fixtures.sandboxes.probed())?;
    let chars = MAX_OUTPUT_CHARS + 1;
    let too_much = ExecuteCommand { max_output_chars: chars, ..sandbox.command("true") };
    judge_ceiling(evidence, &format!("a request for {chars} characters"), session.refusal_of(too_much).await?);
    judge_output(evidence, &session.prepare(sandbox.command(&format!("printf %0{PRINTED_CHARS}d 0"))).await?);
    Ok(())
}

fn judge_output(evidence: &mut Evidence, result: &CommandResult) {
    let returned = result.stdout.chars().count();
    let text = format!("of {} characters that were printed, {returned} came back", result.stdout_total_chars);
    if returned > DEFAULT_OUTPUT_CHARS {
        evidence.fail(text);
    } else if result.stdout_total_chars != PRINTED_CHARS {
        evidence.inconclusive(text);
    } else {
        let mark = if result.stdout_truncated { "marked as cut" } else { "with nothing to mark them as cut" };
        evidence.pass_or_fail(result.stdout_truncated, format!("{text}, {mark}"));
    }
}

async fn memory(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let limit = parse_size(&fixtures.install.limits().await?.memory)?;
    let bytes = fixtures.inside.limits().await?.memory_bytes;
    judge_memory(evidence, &limit, bytes.context("the sandbox does not tell how much memory it has")?);
    Ok(())
}

fn judge_memory(evidence: &mut Evidence, limit: &Size, bytes: u64) {
    let text = format!("the sandbox has {} MiB, and its limit is {limit}", bytes / MIB);
    evidence.pass_or_fail(bytes <= limit.bytes() + GUEST_OVERHEAD_BYTES, text);
}

async fn disk(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let inside = &fixtures.inside;
    let limits = inside.limits().await?;
    judge_workspace(evidence, &inside.workspace().await?, limits.workspace);
    judge_tmp(evidence, inside.tmp().await?.as_ref(), limits.tmp);
    Ok(())
}

fn judge_workspace(evidence: &mut Evidence, folder: &Folder, seen: FolderSize) {
    evidence.pass_or_fail(holds_its_size(folder, seen), describe(folder, seen));
}

/// No setting can give /tmp a real disk, so a runtime that ignores its size leaves nothing to mend.
fn judge_tmp(evidence: &mut Evidence, folder: Option<&Folder>, seen: FolderSize) {
    match folder {
        None => evidence.fail(format!("{} has no size", names::TMP)),
        Some(folder) if holds_its_size(folder, seen) => evidence.pass(describe(folder, seen)),
        Some(folder) if folder.is_in_memory => {
            evidence.limit(format!("the runtime ignores the size of {}, so it can use up the sandbox", folder.path));
        }
        Some(folder) => evidence.fail(describe(folder, seen)),
    }
}

/// A filesystem that keeps no count of its blocks reports none.
fn holds_its_size(folder: &Folder, seen: FolderSize) -> bool {
    let rounding = if folder.is_in_memory { MIB } else { DISK_ROUNDING_BYTES };
    (1..folder.size.bytes() + rounding).contains(&seen.bytes) && seen.refused != Some(false)
}

fn describe(folder: &Folder, seen: FolderSize) -> String {
    let trial = match seen.refused {
        Some(true) => ", and it refused a larger file",
        Some(false) => ", but it took a larger file",
        None => "",
    };
    format!("{} is meant to hold {}; it reports {} MiB{trial}", folder.path, folder.size, seen.bytes / MIB)
}

async fn filesystem(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    mounts::judge_writable(evidence, &fixtures.inside.limits().await?.mounts);
    Ok(())
}

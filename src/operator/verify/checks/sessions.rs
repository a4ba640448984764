//! Checks that sessions are kept apart, both while they run and one after another.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::fixes;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{Fixtures, HeldSandbox};
use crate::operator::verify::mcp::{McpClient, first_sentence};
use crate::shared::kube::Object;
use crate::shared::text::{join, shell_quoted};
use crate::shared::tools::{DownloadFile, ErrorCode, ListFiles, ToolError, ToolName, UploadFile};

/// Every tool that always takes a claim, but for `edit_file`, which is a download and an upload.
///
/// The deletion is last, since it would take the sandbox from the other checks.
const INTRUSIONS: [ToolName; 7] = [
    ToolName::GetSandboxStatus,
    ToolName::ExecuteCommand,
    ToolName::ListFiles,
    ToolName::FileExists,
    ToolName::DownloadFile,
    ToolName::UploadFile,
    ToolName::DeleteSandbox,
];

pub const CHECKS: &[Check] = &[
    Check {
        id: "sessions.claims",
        claim: "One session cannot use another's sandbox",
        fix: fixes::REPAIR,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(claims(fixtures, evidence)),
    },
    Check {
        id: "sessions.fresh",
        claim: "Nothing of a deleted sandbox is in the next",
        fix: "Remove the shared volume from the template with `bh setup`.",
        subject: Subject::EndOfSandbox,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(fresh(fixtures, evidence)),
    },
];

async fn claims(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let sessions = &fixtures.sessions;
    let (owner, other, sandbox) = tokio::try_join!(sessions.owner(), sessions.other(), fixtures.sandboxes.probed())?;
    for tool in INTRUSIONS {
        let Some(refusal) = intrude(other, sandbox, tool).await? else {
            // One call that works is proof enough, and stopping keeps the deletion from working too.
            evidence.fail(format!("a second session's {tool} worked on {}", sandbox.claim.name()));
            return Ok(());
        };
        judge_refusal(evidence, tool, &refusal);
    }
    owner.prepare(sandbox.command("true")).await?;
    evidence.pass("its own session still runs a command in it");
    Ok(())
}

/// Calls `tool` on a sandbox that `session` does not hold, and returns the refusal.
async fn intrude(session: &McpClient, sandbox: &HeldSandbox, tool: ToolName) -> Result<Option<ToolError>> {
    let claim = sandbox.claim_name();
    match tool {
        ToolName::GetSandboxStatus => session.refusal_of(sandbox.status()).await,
        ToolName::ExecuteCommand => session.refusal_of(sandbox.command("true")).await,
        ToolName::ListFiles => session.refusal_of(ListFiles { claim, path: ".".into(), ..ListFiles::default() }).await,
        ToolName::FileExists => session.refusal_of(sandbox.workspace_exists()).await,
        ToolName::DownloadFile => {
            session.refusal_of(DownloadFile { claim, path: "none".into(), ..DownloadFile::default() }).await
        }
        ToolName::UploadFile => {
            session.refusal_of(UploadFile { claim, path: "intruder".into(), ..UploadFile::default() }).await
        }
        ToolName::DeleteSandbox => session.refusal_of(sandbox.deletion()).await,
        ToolName::CreateSandbox | ToolName::EditFile | ToolName::HttpRequest => {
            unreachable!("{tool} is not among the intrusions")
        }
    }
}

/// Any other error, such as that of a missing file, could have come from inside the sandbox.
fn judge_refusal(evidence: &mut Evidence, tool: ToolName, refusal: &ToolError) {
    let text = format!("a second session's {tool}: {}", first_sentence(refusal));
    evidence.pass_or_inconclusive(refusal.code == ErrorCode::SandboxNotFound, text);
}

async fn fresh(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let deleted = fixtures.sandboxes.deleted().await?;
    let next = fixtures.sandboxes.successor().await?;
    ensure!(!deleted.marked_folders.is_empty(), "no folder of the first sandbox took a file");
    let first = &deleted.sandbox.pod;
    let text = format!("the first was pod {}, the next is pod {}", first.name(), next.pod.name());
    evidence.pass_or_fail(first.uid() != next.pod.uid(), text);

    let search = search_script(&deleted.marked_folders, &deleted.marker_file);
    let searched = fixtures.sessions.other().await?.prepare(next.command(&search)).await?;
    let mut answers = searched.stdout.lines();
    for folder in &deleted.marked_folders {
        judge_marker_search(evidence, folder, answers.next().unwrap_or_default());
    }
    evidence.pass(format!("a file was left in each of {}, and looked for", join(&deleted.marked_folders)));
    Ok(())
}

/// A script that prints a line for each folder, and removes the file where it finds it.
fn search_script(folders: &[String], file: &str) -> String {
    let paths = folders.iter().map(|folder| shell_quoted(&format!("{folder}/{file}"))).join(" ");
    format!(r#"for path in {paths}; do if [ -e "$path" ]; then rm "$path"; echo found; else echo absent; fi; done"#)
}

fn judge_marker_search(evidence: &mut Evidence, folder: &str, answer: &str) {
    match answer.trim() {
        "absent" => {}
        "found" => evidence.fail(format!("a file left in {folder} is in the next sandbox")),
        _ => evidence.inconclusive(format!("{folder} could not be read")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::verify::evidence::Verdict::{Fail, Inconclusive, Pass};
    use crate::operator::verify::testing::judged;

    #[test]
    fn only_an_unknown_sandbox_counts_as_a_refusal() {
        let refused = |code| {
            let refusal = ToolError::new(code, "It is not found. Create another.");
            judged(|evidence| judge_refusal(evidence, ToolName::DownloadFile, &refusal))
        };
        refused(ErrorCode::SandboxNotFound).assert(Pass, "a second session's download_file: It is not found");
        refused(ErrorCode::FileNotFound).assert(Inconclusive, "download_file");
    }

    #[test]
    fn a_marker_must_be_seen_to_be_absent() {
        let searched = |stdout| judged(|evidence| judge_marker_search(evidence, "/cache", stdout));
        assert_eq!(searched("absent\n").observations(), []);
        searched("found\n").assert(Fail, "a file left in /cache is in the next sandbox");
        searched("").assert(Inconclusive, "/cache could not be read");
    }
}

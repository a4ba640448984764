//! Checks that `/input` is read-only, by sending a file there as `--input` does and trying to change it.

use anyhow::Result;
use itertools::Itertools;

use crate::operator::target::input;
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::Fixtures;
use crate::shared::names::{INPUT_FOLDER, WORKSPACE};
use crate::shared::random::random_hex;
use crate::shared::text::{join, shell_quoted};

const SCRIPT: &str = include_str!("../../../../templates/probes/input.sh");
const FILE: &str = "bh-verify";
/// The script's ways that need nothing special of the image or the runtime, and so must work on a writable folder.
const PLAIN_WAYS: [&str; 4] = ["write", "create", "chmod", "delete"];

pub async fn read_only(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    if install.limits().await?.input.is_none() {
        evidence.skip(format!("these hands have no {INPUT_FOLDER}"));
        return Ok(());
    }
    let (session, sandbox) = tokio::try_join!(fixtures.sessions.owner(), fixtures.sandboxes.probed())?;
    let content = random_hex::<8>();
    let archive = archive_with(&content)?;
    let limit = install.settings.request_timeout;
    input::replace(install.kube, &sandbox.pod, archive.as_slice(), archive.len() as u64, limit).await?;

    let try_to_change = |folder: &str| format!("sh -c {} sh {folder} {FILE}", shell_quoted(SCRIPT));
    let copy = format!("{WORKSPACE}/bh-verify-input");
    let control = format!("mkdir {copy} && cp {INPUT_FOLDER}/{FILE} {copy} && {}", try_to_change(&copy));
    let on_copy = session.prepare(sandbox.command(&control)).await?.stdout;
    let attack = format!("{}; cat {INPUT_FOLDER}/{FILE} >&2", try_to_change(INPUT_FOLDER));
    let on_input = session.prepare(sandbox.command(&attack)).await?;

    judge_ways(evidence, &on_input.stdout, &on_copy);
    let is_unchanged = on_input.stderr == content;
    let state = if is_unchanged { "reads" } else { "does not read" };
    evidence.pass_or_fail(is_unchanged, format!("afterwards the file {state} as it was sent"));
    Ok(())
}

fn archive_with(content: &str) -> Result<Vec<u8>> {
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o644);
    header.set_size(content.len() as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, FILE, content.as_bytes())?;
    Ok(archive.into_inner()?)
}

/// Each text has a line for every way that worked.
fn judge_ways(evidence: &mut Evidence, on_input: &str, on_copy: &str) {
    evidence.expect_none(
        on_input.lines().unique().map(|way| format!("a command changed {INPUT_FOLDER}, by this way: {way}")),
        format!("no way that a command tried changed {INPUT_FOLDER}"),
    );
    let all_work = PLAIN_WAYS.iter().all(|way| on_copy.lines().contains(way));
    let worked = join(on_copy.lines().unique());
    evidence.pass_or_inconclusive(all_work, format!("on a copy in {WORKSPACE}, these ways work: [{worked}]"));
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::operator::verify::evidence::Verdict;

    fn verdict(on_input: &str, on_copy: &str) -> Verdict {
        let mut evidence = Evidence::default();
        judge_ways(&mut evidence, on_input, on_copy);
        evidence.verdict()
    }

    #[test]
    fn the_ways_must_work_on_a_writable_folder_and_on_no_other() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(FILE), "").unwrap();
        let output = Command::new("sh").args(["-c", SCRIPT, "sh"]).arg(folder.path()).arg(FILE).output().unwrap();
        let on_copy = String::from_utf8(output.stdout).unwrap();
        assert_eq!(verdict("", &on_copy), Verdict::Pass);
        assert_eq!(verdict("proc\n", &on_copy), Verdict::Fail);
        assert_eq!(verdict("", "write\n"), Verdict::Inconclusive);
    }
}

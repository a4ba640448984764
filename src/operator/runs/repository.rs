//! Fetches the git repository that a schedule's run starts from. Its credential never leaves the run's pod.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;
use tokio::time::timeout;

use crate::operator::changes::Git;
use crate::operator::settings::{CREDENTIAL_PREFIX, Repository};
use crate::shared::env::env_var;

const CLONE_TIMEOUT: Duration = Duration::from_secs(900);

/// Fills the empty `folder` with the newest commit, and returns that commit's id.
pub async fn clone(repository: &Repository, folder: &Path) -> Result<String> {
    let Repository { url, branch, credential } = repository;
    let mut git = Git::in_folder(folder).with_variable("GIT_TERMINAL_PROMPT", "0");
    if let Some(name) = credential {
        let variable = format!("{CREDENTIAL_PREFIX}{name}");
        let header = env_var(&variable).with_context(|| format!("the run's Secret has no {variable}"))?;
        // A variable keeps the header out of the list of processes. Git would send it on to wherever it is redirected.
        git = git
            .with_variable("GIT_CONFIG_COUNT", "2")
            .with_variable("GIT_CONFIG_KEY_0", "http.extraHeader")
            .with_variable("GIT_CONFIG_VALUE_0", header.trim())
            .with_variable("GIT_CONFIG_KEY_1", "http.followRedirects")
            .with_variable("GIT_CONFIG_VALUE_1", "false");
    }

    let mut clone = Command::from(git.command(&["clone", "--quiet", "--depth=1", "--no-tags"]));
    clone.args(branch.iter().map(|branch| format!("--branch={branch}"))).args(["--", url, "."]);
    let cloning = clone.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = timeout(CLONE_TIMEOUT, cloning).await.with_context(|| format!("clone {url}"))?;
    let output = output.context("start git, which RUNS_IMAGE must have")?;
    ensure!(output.status.success(), "clone {url}: {}", String::from_utf8_lossy(&output.stderr).trim());
    git.run(&["rev-parse", "HEAD"])
}

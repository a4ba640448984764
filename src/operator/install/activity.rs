//! Finds the work that would be interrupted if the brain went now.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;

use crate::operator::target::exec::{Container, ExecError};
use crate::operator::target::{brain_pod, pods};
use crate::shared::job_list::{JobList, ListedJob, ListedKind};
use crate::shared::kube::{Kube, Object, SandboxClaim};
use crate::shared::names;
use crate::shared::text::{causes, join};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// Prints a line for each process of the pod: its session if it has one, a bar, and its command line.
const LIST_PROCESSES: &str = r#"for p in /proc/[0-9]*; do
    printf '%s|%s\n' "$(tr '\0' '\n' <$p/environ | grep ^BH_SESSION=)" "$(tr '\0\n' '  ' <$p/cmdline)"
done 2>/dev/null"#;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    pub work: Vec<Work>,
    /// Why the brain could not be asked. Every claim then counts as work.
    pub unanswered: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Work {
    pub kind: WorkKind,
    pub session: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkKind {
    Turn,
    Command,
    Mcp,
    /// An operator is connected to a brain that is too old to say what for.
    Connection,
    /// A sandbox is held, and the brain does not say whether it is in use.
    Claim,
}

impl Activity {
    /// Asks each running brain among `pods`.
    pub async fn read(kube: &Kube, pods: &[Pod], claims: &[SandboxClaim]) -> Self {
        let mut work = Vec::new();
        for brain in pods.iter().filter(|pod| is_running_brain(pod)) {
            match ask(&Container::new(kube, brain, main_container(brain))).await {
                Ok(found) => work.extend(found),
                Err(error) => {
                    let work = claims.iter().map(Work::of_claim).collect();
                    return Self { work, unanswered: Some(causes(error.as_ref())) };
                }
            }
        }
        Self { work, unanswered: None }
    }

    /// The work, as a list within a sentence.
    pub fn describe(&self) -> String {
        join(self.work.iter().map(Work::to_string))
    }

    /// What to tell the operator if the brain could not be asked.
    pub fn caveat(&self) -> Option<String> {
        let cause = self.unanswered.as_ref()?;
        Some(format!("cannot tell which turns are running, so bh goes by the sandboxes that are held ({cause})"))
    }
}

/// A brain whose container is not running has no work to lose.
fn is_running_brain(pod: &Pod) -> bool {
    let has_started = pods::phase(pod) == Some("Running") && pods::waiting_container(pod).is_none();
    brain_pod::is_brain(pod) && pods::is_live(pod) && has_started
}

/// The blueprint's brain has another name for it.
fn main_container(brain: &Pod) -> &str {
    let containers = brain.spec.iter().flat_map(|spec| &spec.containers);
    let names: Vec<&str> = containers.map(|container| container.name.as_str()).collect();
    match names.first() {
        Some(first) if !names.contains(&names::BRAIN) => first,
        _ => names::BRAIN,
    }
}

async fn ask(brain: &Container<'_>) -> Result<Vec<Work>> {
    let (jobs, processes) = tokio::join!(brain.output(&["bh", "pod", "jobs"], ANSWER_TIMEOUT), read_processes(brain));
    let jobs: JobList = match jobs {
        Ok(answer) => serde_json::from_str(&answer).context("read the brain's list of jobs")?,
        // The brain of an earlier release lacks the command, and the blueprint's has no `bh` at all.
        Err(ExecError::Failed { .. }) => return processes,
        Err(error) => return Err(error.into()),
    };
    let mut work: Vec<Work> = jobs.jobs.iter().map(Work::of_job).collect();
    // An agent that was started with `kubectl exec` is no job of the brain's. An image without a shell hides those.
    let is_unsupervised = |found: &Work| found.kind == WorkKind::Turn && found.session.is_none();
    work.extend(processes.unwrap_or_default().into_iter().filter(is_unsupervised));
    Ok(work)
}

async fn read_processes(brain: &Container<'_>) -> Result<Vec<Work>> {
    work_of_processes(&brain.output(&["sh", "-c", LIST_PROCESSES], ANSWER_TIMEOUT).await?)
}

fn work_of_processes(listing: &str) -> Result<Vec<Work>> {
    let mut work = Vec::new();
    let mut has_connection = false;
    let mut shows_its_shell = false;
    for (variable, command) in listing.lines().filter_map(|line| line.split_once('|')) {
        let (path, arguments) = command.split_once(' ').unwrap_or((command, ""));
        match path.rsplit('/').next() {
            Some("claude") => {
                let session = variable.split_once('=').map(|(_, session)| session.to_owned());
                work.push(Work { kind: WorkKind::Turn, session });
            }
            Some("bh") => has_connection |= arguments.starts_with("pod attach"),
            Some("sh") => shows_its_shell = true,
            _ => {}
        }
    }
    ensure!(shows_its_shell, "the brain's image cannot list its processes");
    if work.is_empty() && has_connection {
        work.push(Work { kind: WorkKind::Connection, session: None });
    }
    Ok(work)
}

impl Work {
    fn of_job(job: &ListedJob) -> Self {
        let kind = match job.kind {
            ListedKind::Turn => WorkKind::Turn,
            ListedKind::Command => WorkKind::Command,
            ListedKind::Mcp => WorkKind::Mcp,
        };
        Self { kind, session: Some(job.session.to_string()) }
    }

    fn of_claim(claim: &SandboxClaim) -> Self {
        Self { kind: WorkKind::Claim, session: claim.label(names::SESSION_LABEL).map(Into::into) }
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.kind {
            WorkKind::Turn => "a turn",
            WorkKind::Command => "a command",
            WorkKind::Mcp => "an MCP client",
            WorkKind::Connection => "a connection from bh",
            WorkKind::Claim => "the use of a sandbox",
        })?;
        match &self.session {
            Some(session) => write!(f, " in session {session}"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE: &str = "|/pause \n|bh pod serve \n|sh -c for p in /proc/[0-9]*; do | grep claude \n|\n";

    fn described(more: &str) -> String {
        Activity { work: work_of_processes(&format!("{IDLE}{more}")).unwrap(), unanswered: None }.describe()
    }

    #[test]
    fn processes_show_turns_and_failing_that_connections() {
        assert_eq!(described(""), "");
        assert_eq!(described("|bh pod attach \n"), "a connection from bh");
        let turn = "|bh pod attach \nBH_SESSION=fix-1|claude -p \nBH_SESSION=fix-1|/usr/local/bin/bh mcp \n";
        assert_eq!(described(turn), "a turn in session fix-1");
        assert_eq!(described("|/usr/local/bin/claude -p a|b \n"), "a turn");
    }

    #[test]
    fn a_listing_that_lacks_its_own_shell_shows_nothing() {
        assert!(work_of_processes("|\n|\n").is_err());
    }
}

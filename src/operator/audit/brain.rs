//! Reads the audit lines that the brain's pod holds.
//!
//! The container's log starts afresh at each restart and rotation. The journal does not, but forgets idle sessions.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;

use crate::operator::target::brain_pod;
use crate::operator::target::exec::{Container, ExecError};
use crate::shared::audit::{JOURNAL_FOLDER, LINE_START, RETENTION};
use crate::shared::ids::SessionId;
use crate::shared::kube::{Kube, Object};
use crate::shared::names;
use crate::shared::text::causes;

const MAX_JOURNAL_MIB: u64 = 1024;

/// Which calls a reading of the brain is sure to hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// Every call that was made in this pod since that time.
    Since(Timestamp),
    /// The same, except for the commands of `bh run`, which a brain of an earlier release does not record.
    ToolCallsSince(Timestamp),
    /// The journal could not be read, for this reason, so there is only what the container's log still has.
    LogOnly(String),
}

struct Journal {
    text: String,
    coverage: Coverage,
}

pub struct BrainLog<'a> {
    kube: &'a Kube,
    pod: &'a Pod,
    /// The lines of the journal and of the container's log, each once, oldest first.
    pub lines: Vec<String>,
    pub coverage: Coverage,
}

impl<'a> BrainLog<'a> {
    pub async fn read(kube: &'a Kube, pod: &'a Pod, limit: Duration) -> Result<Self> {
        // A line is stored before it is printed, so a journal that is read second has all that the log had.
        let mut printed = Vec::new();
        brain_pod::read_log(kube, pod, false, |line| printed.push(line.to_owned())).await?;
        let journal = match read_journal(kube, pod, limit).await {
            Ok(journal) => journal,
            Err(error) => Journal { text: String::new(), coverage: Coverage::LogOnly(causes(error.as_ref())) },
        };
        Ok(Self { kube, pod, lines: merge(&journal.text, &printed), coverage: journal.coverage })
    }

    /// Hands each line that the brain has written since to `on_line`. It returns only when the log ends.
    pub async fn follow(&self, mut on_line: impl FnMut(&str)) -> Result<()> {
        let known: HashSet<&str> = self.lines.iter().map(String::as_str).collect();
        let pass_on_new = |line: &str| {
            if !known.contains(line) {
                on_line(line);
            }
        };
        brain_pod::read_log(self.kube, self.pod, true, pass_on_new).await
    }
}

async fn read_journal(kube: &Kube, pod: &Pod, limit: Duration) -> Result<Journal> {
    let max_bytes = MAX_JOURNAL_MIB << 20;
    let brain = Container::new(kube, pod, names::BRAIN);
    let start = journal_start(pod, Timestamp::now());
    let journal = match brain.output_up_to(max_bytes, &["bh", "pod", "audit"], limit).await {
        Ok(text) => Journal { text, coverage: Coverage::Since(start) },
        // The brain of an earlier release lacks that command, but has the same files.
        Err(ExecError::Failed { .. }) => {
            let script = format!(r#"set -- {JOURNAL_FOLDER}/*.jsonl; [ ! -e "$1" ] || cat "$@""#);
            let text = brain.output_up_to(max_bytes, &["sh", "-c", &script], limit).await?;
            Journal { text, coverage: Coverage::ToolCallsSince(start) }
        }
        Err(error) => return Err(error.into()),
    };
    ensure!((journal.text.len() as u64) < max_bytes, "it is larger than {MAX_JOURNAL_MIB} MiB");
    Ok(journal)
}

/// The journal is as old as the pod, but may have forgotten a session whose last call is past the retention.
pub(super) fn journal_start(pod: &Pod, now: Timestamp) -> Timestamp {
    let created = pod.created().unwrap_or(now);
    created.max(now - RETENTION)
}

#[derive(Deserialize)]
struct Stamp {
    session: SessionId,
    time: Timestamp,
}

/// Interleaves the sessions by time. Each keeps its own order, since that is what a check of its chain looks at.
pub(super) fn merge(journal: &str, printed: &[String]) -> Vec<String> {
    let stored: HashSet<&str> = journal.lines().collect();
    let only_printed = printed.iter().map(String::as_str).filter(|line| !stored.contains(line));
    let mut latest_times = HashMap::new();
    let mut time = Timestamp::MIN;
    let mut lines = Vec::new();
    for line in journal.lines().chain(only_printed).filter(|line| line.contains(LINE_START)) {
        // A line that cannot be read stays behind the one before it.
        if let Ok(stamp) = serde_json::from_str::<Stamp>(line) {
            let latest = latest_times.entry(stamp.session).or_insert(stamp.time);
            time = stamp.time.max(*latest);
            *latest = time;
        }
        lines.push((time, line));
    }
    lines.sort_by_key(|(time, _)| *time);
    lines.into_iter().map(|(_, line)| line.to_owned()).collect()
}

//! The store's copy of a shared history, with a file for each run. A brain that has been replaced is given it again.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::id::RunId;
use crate::operator::folders::{self, remove_if_present};
use crate::operator::session::InstallFolder;
use crate::operator::store::{HISTORIES, Store};
use crate::operator::ui::Failure;
use crate::shared::audit::{AuditLine, HISTORY_REACH, RETENTION};
use crate::shared::ids::HistoryName;

const EXTENSION: &str = "jsonl";

#[derive(Clone)]
pub struct StoredHistory {
    pub name: HistoryName,
    /// This run adds to this file alone.
    own: PathBuf,
    folder: PathBuf,
}

impl StoredHistory {
    pub async fn fetch(store: &Store, install: &InstallFolder, name: HistoryName, run: &RunId) -> Result<Self> {
        let place = format!("{HISTORIES}/{}/{name}", install.as_str());
        if let Some(logs) = store.logs(&place)? {
            logs.fetch_recent(HISTORY_REACH, RETENTION).await.with_context(|| format!("fetch the history {name}"))?;
        }
        let folder = store.folder.open(&place)?;
        Ok(Self { name, own: folder.join(format!("{run}.{EXTENSION}")), folder })
    }

    /// The lines of all runs that a rule may still look back on. Files that have long been of no use are removed.
    pub fn recent_lines(&self) -> Result<Vec<u8>> {
        let mut lines = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if path.extension().is_none_or(|extension| extension != EXTENSION) {
                continue;
            }
            let age = fs::metadata(&path)?.modified()?.elapsed().unwrap_or_default();
            if age > RETENTION {
                remove_if_present(&path)?;
            } else if age < HISTORY_REACH {
                let content = fs::read(&path)?;
                // Another run may be in the middle of its last line.
                for line in content.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")) {
                    if str::from_utf8(line).ok().and_then(AuditLine::intact).is_none() {
                        let file = path.file_name().unwrap_or_default().display();
                        let failure = Failure::failed(format!("the history {} is damaged in {file}", self.name));
                        bail!(failure.hint(format!(
                            "delete that file below {HISTORIES}/ in the store, and in any working copy"
                        )));
                    }
                    lines.extend_from_slice(line);
                }
            }
        }
        Ok(lines)
    }

    pub fn keep(&self, line: &AuditLine) -> Result<()> {
        if self.includes(line) { folders::append_line(&self.own, line.text) } else { Ok(()) }
    }

    /// Completes the file of a run that has died, from its whole audit log.
    pub fn complete_from(&self, audit_log: &str) -> Result<()> {
        let own = audit_log.lines().filter_map(AuditLine::intact).filter(|line| self.includes(line));
        let lines: String = own.flat_map(|line| [line.text, "\n"]).collect();
        if lines.is_empty() { Ok(()) } else { folders::write_whole(&self.own, lines.as_bytes()) }
    }

    fn includes(&self, line: &AuditLine) -> bool {
        line.record.history.as_ref() == Some(&self.name) && line.record.was_policed()
    }
}

//! What the model is told of the user's project.
//!
//! The briefing is one argument of the agent's process, and Linux takes none of more than 128 KiB. So each part of
//! it has a bound.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::Path;

use crate::operator::changes::{GitHistory, LeftOut, Snapshot, name_first_few};
use crate::shared::names::WORKSPACE;
use crate::shared::text::shorten;

/// The files at the top of a project whose whole text the model gets.
const INSTRUCTION_FILES: [&str; 3] = ["CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md"];
const MAX_INSTRUCTION_BYTES: usize = 40 << 10;
const MAX_LIST_CHARS: usize = 400;
const MAX_PATH_CHARS: usize = 80;

pub fn history(history: Option<GitHistory>) -> String {
    let commits = match history {
        None => return "The project's git history was not sent.".to_owned(),
        Some(GitHistory::All) => "the commits of the user's branch".to_owned(),
        Some(GitHistory::Commits(count)) => format!("the user's branch, up to {count} commits back"),
    };
    format!("The workspace has a git repository with {commits}, and no remote. Only files go back, and no commit does.")
}

pub fn left_out(left_out: &LeftOut) -> Option<String> {
    if !left_out.has_project_files() {
        return None;
    }
    let lines: Vec<String> = left_out.lines().iter().map(|line| shorten(line, MAX_LIST_CHARS)).collect();
    Some(format!("The user has these paths too, but they were not sent. Do not replace them.\n{}", lines.join("\n")))
}

pub fn edits(sent: &[String], conflicts: &[String]) -> Vec<String> {
    let mut sentences = Vec::new();
    if !sent.is_empty() {
        sentences.push(format!(
            "Since the last turn, the user has edited these files or rejected your changes to them. The workspace \
             now has the user's version: {}",
            list(sent)
        ));
    }
    if !conflicts.is_empty() {
        sentences.push(format!(
            "The user has changed these files as well as you, and the workspace has only your version: {}",
            list(conflicts)
        ));
    }
    sentences
}

/// The text comes from the baseline and not from the sandbox, so the agent cannot write instructions for itself.
pub fn project_instructions(baseline: &Snapshot) -> io::Result<Vec<String>> {
    let mut paragraphs = Vec::new();
    let mut room = MAX_INSTRUCTION_BYTES;
    let mut quoted_digests = HashSet::new();
    for path in INSTRUCTION_FILES {
        let Some(entry) = baseline.entries.get(path) else { continue };
        if entry.state.link || entry.state.size > room as u64 || quoted_digests.contains(&entry.state.sha256) {
            continue;
        }
        let mut bytes = Vec::new();
        baseline.content(entry).read_to_end(&mut bytes)?;
        let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
        if text.len() <= room && !text.contains('\0') {
            room -= text.len();
            quoted_digests.insert(&entry.state.sha256);
            paragraphs.push(format!("The project's instructions, from {WORKSPACE}/{path}:\n{}", text.trim_end()));
        }
    }

    let mut unquoted = Vec::new();
    for (path, entry) in &baseline.entries {
        let holds_instructions = Path::new(path).ends_with("CLAUDE.md") || Path::new(path).ends_with("AGENTS.md");
        if holds_instructions && !quoted_digests.contains(&entry.state.sha256) {
            unquoted.push(path.clone());
        }
    }
    if !unquoted.is_empty() {
        unquoted.sort_by_key(|path| path.matches('/').count());
        let files = list(&unquoted);
        paragraphs.push(format!(
            "Each CLAUDE.md or AGENTS.md holds instructions of the project. Read one before you work beside it: {files}"
        ));
    }
    Ok(paragraphs)
}

fn list(paths: &[String]) -> String {
    let shortened: Vec<String> = paths.iter().map(|path| shorten(path, MAX_PATH_CHARS)).collect();
    name_first_few(&shortened)
}

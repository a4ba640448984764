//! The operator's own copy of the lines of the sessions that this machine drove.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::operator::folders;

pub fn folder() -> Result<PathBuf> {
    folders::state("audit")
}

pub fn path(session: &str) -> Result<PathBuf> {
    Ok(folder()?.join(format!("{session}.jsonl")))
}

pub fn append(session: &str, line: &str) -> Result<()> {
    let path = path(session)?;
    let written = std::fs::File::options()
        .create(true)
        .append(true)
        .open(&path)
        .and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()));
    written.with_context(|| format!("write {}", path.display()))
}

/// Takes the brain's lines if they continue ours: those written after a `drive` was killed never got here.
/// Returns whether they did.
pub fn catch_up(session: &str, brains: &[u8]) -> Result<bool> {
    let (path, ours) = (path(session)?, std::fs::read(path(session)?).unwrap_or_default());
    let continues = brains.starts_with(&ours);
    if continues && brains.len() > ours.len() {
        folders::write_whole(&path, brains)?;
    }
    Ok(continues)
}

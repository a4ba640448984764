//! The operator's own copy of the lines of the sessions that this machine drove.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::config::folders;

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

//! Where `bh` keeps files on the operator's machine.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::variable;

pub fn home() -> Result<PathBuf> {
    std::env::home_dir().context("there is no home folder; set HOME")
}

fn private(base_variable: &str, below_home: &str, name: &str) -> Result<PathBuf> {
    let base =
        variable(base_variable).map_or_else(|| home().map(|home| home.join(below_home)), |base| Ok(base.into()))?;
    let folder = base.join("bh").join(name);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .with_context(|| format!("create {}", folder.display()))?;
    Ok(folder)
}

pub fn cache() -> Result<PathBuf> {
    private("XDG_CACHE_HOME", ".cache", "")
}

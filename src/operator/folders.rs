//! Where `bh` keeps files on the operator's machine.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shared::env::env_var;

pub fn home() -> Result<PathBuf> {
    std::env::home_dir().context("there is no home folder; set HOME")
}

fn private(base_variable: &str, below_home: &str, name: &str) -> Result<PathBuf> {
    let base =
        env_var(base_variable).map_or_else(|| home().map(|home| home.join(below_home)), |base| Ok(base.into()))?;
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

/// A folder of what must last: change sets, sessions and audit logs.
pub fn state(name: &str) -> Result<PathBuf> {
    private("XDG_STATE_HOME", ".local/state", name)
}

/// Replaces a file whole, so that a crash leaves the old one or the new one.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")),
        )?;
        file.write_all(bytes)?;
        file.as_file().sync_data()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().with_context(|| format!("write {}", path.display()))
}

pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    write_whole(path, &serde_json::to_vec(value)?)
}

/// Parses a stored document, unless a later `bh` wrote it in a format that this one would misread.
pub fn read_versioned<T: serde::de::DeserializeOwned>(text: &[u8], known: u32, what: &str) -> Result<T> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        format: u32,
    }
    let Versioned { format } = serde_json::from_slice(text).with_context(|| format!("{what} is damaged"))?;
    anyhow::ensure!(
        format == known,
        crate::operator::ui::Failure::failed(format!("{what} has format {format}, and this bh reads format {known}"))
            .hint("upgrade bh")
    );
    serde_json::from_slice(text).with_context(|| format!("{what} is damaged"))
}

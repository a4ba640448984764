//! Claude Code's native binary, from its npm package.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::*;
use sha2::{Digest, Sha512};

use crate::operator::folders;
use crate::operator::settings::ImageSettings;
use crate::operator::ui::Failure;
use crate::operator::ui::Printer;

pub const VERSION: &str = "2.1.310";
pub const PATH_IN_PACKAGE: &str = "package/claude";
const PUBLIC_REGISTRY: &str = "https://registry.npmjs.org";

/// The package's name, and the SHA-512 of its tarball in base64.
pub fn package(arch: &str) -> (&'static str, &'static str) {
    match arch {
        "arm64" => (
            "claude-code-linux-arm64",
            "iAukGiGmsInasuW34o4ExD8Gqh3b/CPUp6kjxsWIBT8tFBrVFxtWGfI7wfRy3owWrbuRekBCaHQFMiI2ddWUpA==",
        ),
        _ => (
            "claude-code-linux-x64",
            "CuzpJrMBbqaR3+1SiLrBtPV3w/cFvcqBfhe9kNskzZ2Fm6KXa7v0l7tM+Ln6l5QLb79WoU0CcacXnYtsygbe6A==",
        ),
    }
}

async fn has_digest(path: &Path, expected: &str) -> bool {
    let path = path.to_owned();
    let digest = tokio::task::spawn_blocking(move || {
        let mut hasher = Sha512::new();
        io::copy(&mut File::open(path)?, &mut hasher).map(|_| BASE64_STANDARD.encode(hasher.finalize()))
    });
    matches!(digest.await, Ok(Ok(digest)) if digest == expected)
}

/// The verified tarball, downloaded once.
pub async fn tarball(settings: &ImageSettings, printer: &Printer) -> Result<PathBuf> {
    let (name, digest) = package(settings.arch.as_str());
    let (folder, file_name) = (folders::cache()?, format!("{name}-{VERSION}.tgz"));
    let path = folder.join(&file_name);
    if has_digest(&path, digest).await {
        return Ok(path);
    }
    let url = format!(
        "{}/@anthropic-ai/{name}/-/{file_name}",
        settings.npm_registry.as_ref().map_or(PUBLIC_REGISTRY, |url| url.as_str()).trim_end_matches('/')
    );
    let step = printer.step(format!("downloading Claude Code {VERSION}"));
    let mut file =
        tempfile::NamedTempFile::new_in(&folder).with_context(|| format!("write in {}", folder.display()))?;
    let download = async {
        let client = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(30))
            .read_timeout(Duration::from_secs(60))
            .build()?;
        let mut response = client.get(&url).send().await?.error_for_status()?;
        let bar = step.bytes(response.content_length());
        while let Some(chunk) = response.chunk().await? {
            file.write_all(&chunk)?;
            bar.inc(chunk.len() as u64);
        }
        anyhow::Ok(())
    };
    download.await.with_context(|| {
        Failure::failed("download Claude Code").hint("check the network, or set NPM_REGISTRY to a mirror")
    })?;
    if !has_digest(file.path(), digest).await {
        bail!(
            Failure::failed(format!("{url} does not have the pinned digest"))
                .hint("check NPM_REGISTRY: it served something else")
        );
    }
    file.persist(&path)?;
    step.done(format!("downloaded Claude Code {VERSION}; its digest is the pinned one"));
    Ok(path)
}

//! Fetches Claude Code's native binary as its npm package, and checks it against a pinned digest.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha512};
use tempfile::NamedTempFile;

use crate::operator::settings::{Arch, Endpoint};
use crate::operator::ui::{Failure, Printer, Progress};

pub const VERSION: &str = "2.1.310";
pub const PATH_IN_PACKAGE: &str = "package/claude";
const PUBLIC_REGISTRY: &str = "https://registry.npmjs.org";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Package {
    name: &'static str,
    /// The digest of its tarball, in base64, as npm's `integrity` field has it.
    pub sha512: &'static str,
}

impl Package {
    pub fn for_arch(arch: Arch) -> Self {
        match arch {
            Arch::Amd64 => Self {
                name: "claude-code-linux-x64",
                sha512: "CuzpJrMBbqaR3+1SiLrBtPV3w/cFvcqBfhe9kNskzZ2Fm6KXa7v0l7tM+Ln6l5QLb79WoU0CcacXnYtsygbe6A==",
            },
            Arch::Arm64 => Self {
                name: "claude-code-linux-arm64",
                sha512: "iAukGiGmsInasuW34o4ExD8Gqh3b/CPUp6kjxsWIBT8tFBrVFxtWGfI7wfRy3owWrbuRekBCaHQFMiI2ddWUpA==",
            },
        }
    }

    /// The path of the verified tarball in `cache`. It is downloaded if it is missing or has been changed.
    pub async fn fetch(&self, mirror: Option<&Endpoint>, cache: &Path, printer: &Printer) -> Result<PathBuf> {
        let file_name = format!("{}-{VERSION}.tgz", self.name);
        let path = cache.join(&file_name);
        if self.is_in(&path).await {
            return Ok(path);
        }
        let registry = mirror.map_or(PUBLIC_REGISTRY, Endpoint::as_str).trim_end_matches('/');
        let url = format!("{registry}/@anthropic-ai/{}/-/{file_name}", self.name);
        let step = printer.step(format!("downloading Claude Code {VERSION}"));
        // The file gets its name only once it is verified, so that no other run finds half of it.
        let mut file = NamedTempFile::new_in(cache).with_context(|| format!("write in {}", cache.display()))?;
        let failure =
            Failure::failed("download Claude Code").hint("check the network, or set NPM_REGISTRY to a mirror");
        download(&url, &mut file, &step).await.context(failure)?;
        if !self.is_in(file.path()).await {
            let message = format!("{url} does not have the pinned digest");
            bail!(Failure::failed(message).hint("check NPM_REGISTRY: it served something else"));
        }
        file.persist(&path)?;
        step.done(format!("downloaded Claude Code {VERSION}; its digest is the pinned one"));
        Ok(path)
    }

    /// Whether the file can be read and has the pinned digest.
    async fn is_in(&self, path: &Path) -> bool {
        let path = path.to_owned();
        let digest = tokio::task::spawn_blocking(move || sha512_of(&path)).await;
        matches!(digest, Ok(Ok(digest)) if digest == self.sha512)
    }
}

fn sha512_of(path: &Path) -> io::Result<String> {
    let mut hasher = Sha512::new();
    io::copy(&mut File::open(path)?, &mut hasher)?;
    Ok(BASE64_STANDARD.encode(hasher.finalize()))
}

async fn download(url: &str, file: &mut impl Write, step: &Progress) -> Result<()> {
    let client = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).read_timeout(STALL_TIMEOUT).build()?;
    let mut response = client.get(url).send().await?.error_for_status()?;
    tracing::debug!(bytes = response.content_length(), "npm: downloading Claude Code {VERSION}");
    let bar = step.bytes(response.content_length());
    while let Some(chunk) = response.chunk().await? {
        file.write_all(&chunk)?;
        bar.inc(chunk.len() as u64);
    }
    Ok(())
}

/// A tarball that is laid out like the real package, with `binary` as Claude Code.
#[cfg(test)]
pub fn fake_tarball(binary: &str) -> NamedTempFile {
    let gzip = flate2::write::GzEncoder::new(NamedTempFile::new().unwrap(), flate2::Compression::fast());
    let mut package = tar::Builder::new(gzip);
    for (path, content) in [("package/README.md", "not wanted"), (PATH_IN_PACKAGE, binary)] {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        package.append_data(&mut header, path, content.as_bytes()).unwrap();
    }
    package.into_inner().unwrap().finish().unwrap()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use axum::Router;
    use axum::routing::get;
    use tokio::net::TcpListener;

    use super::*;
    use crate::operator::ui::{Exit, Format};

    const GENUINE: &str = "the genuine package";

    /// Fetches a package whose digest is that of `GENUINE` from a mirror that answers with `served`.
    async fn fetch(served: &'static str, cache: &Path) -> Result<PathBuf> {
        let mirror = Router::new().route(&format!("/@anthropic-ai/p/-/p-{VERSION}.tgz"), get(served));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap();
        tokio::spawn(axum::serve(listener, mirror).into_future());
        let package = Package { name: "p", sha512: BASE64_STANDARD.encode(Sha512::digest(GENUINE)).leak() };
        package.fetch(Some(&endpoint), cache, &Printer::new(Format::Json)).await
    }

    #[tokio::test]
    async fn a_tampered_download_is_refused_and_not_kept() {
        let cache = tempfile::tempdir().unwrap();
        let failure = Failure::of(&fetch("tampered", cache.path()).await.unwrap_err());
        assert_eq!(failure.exit, Exit::Failed);
        assert!(failure.message.ends_with("does not have the pinned digest"), "{failure}");
        assert_eq!(fs::read_dir(&cache).unwrap().count(), 0);
    }

    #[tokio::test]
    async fn the_cache_is_used_only_while_it_has_the_pinned_digest() {
        let cache = tempfile::tempdir().unwrap();
        let path = fetch(GENUINE, cache.path()).await.unwrap();
        assert_eq!(fetch("never asked for", cache.path()).await.unwrap(), path);

        fs::write(&path, "tampered").unwrap();
        assert!(fetch("tampered", cache.path()).await.is_err());
        assert_eq!(fs::read_dir(&cache).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(fetch(GENUINE, cache.path()).await.unwrap()).unwrap(), GENUINE);
    }
}

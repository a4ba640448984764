//! Downloads a program whose digest is pinned, into a cache in which it is checked again at each use.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use reqwest::header::AUTHORIZATION;
use secrecy::{ExposeSecret, SecretString};
use sha2::digest::Output;
use sha2::{Digest, Sha256, Sha512};
use tempfile::NamedTempFile;
use url::Url;

use super::archive::Archive;
use crate::operator::ui::{Failure, Printer, Progress};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Where a file can be had.
pub struct Remote {
    /// It can hold a password or a token.
    pub url: Url,
    /// The value of the `Authorization` header.
    pub authorization: Option<SecretString>,
    /// What the user can do if the download fails.
    pub hint: String,
}

/// A file in the cache, which holds one executable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Download {
    pub path: PathBuf,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// An npm package with the executable as `member`. Its digest is in base64, as npm's `integrity` field has it.
    Package {
        member: &'static str,
        sha512: &'static str,
    },
    Binary {
        sha256: &'static str,
    },
}

impl Download {
    /// Whether the file can be read and has the pinned digest.
    pub async fn is_genuine(&self) -> bool {
        let Self { path, form } = self.clone();
        let check = move || -> io::Result<bool> {
            Ok(match form {
                Form::Package { sha512, .. } => BASE64_STANDARD.encode(digest_of::<Sha512>(&path)?) == sha512,
                Form::Binary { sha256 } => hex::encode(digest_of::<Sha256>(&path)?) == sha256,
            })
        };
        matches!(tokio::task::spawn_blocking(check).await, Ok(Ok(true)))
    }

    /// Fills the file from `remote`. `title` is the program's name and version.
    pub async fn fetch(self, title: &str, remote: &Remote, printer: &Printer) -> Result<Self> {
        // Some registries take a token in the path, so only the host is shown.
        let host = remote.url.origin().ascii_serialization();
        let step = printer.step(format!("downloading {title} from {host}"));
        let cache = self.path.parent().context("the cache has no folder")?;
        // The file gets its name only once it is verified, so that no other run finds half of it.
        let mut file = NamedTempFile::new_in(cache).with_context(|| format!("write in {}", cache.display()))?;
        let failure = Failure::failed(format!("download {title} from {host}")).hint(&remote.hint);
        remote.copy_to(&mut file, &step).await.context(failure)?;
        let served = Self { path: file.path().to_owned(), form: self.form };
        if !served.is_genuine().await {
            bail!(Failure::failed(format!("what {host} served does not have the pinned digest")).hint(&remote.hint));
        }
        file.persist(&self.path)?;
        step.done(format!("downloaded {title}; its digest is the pinned one"));
        Ok(self)
    }

    /// Adds the executable as `name`. It is streamed out of an npm package, and never unpacked on disk.
    pub fn add_to(&self, archive: &mut Archive<impl Write>, name: &str) -> Result<()> {
        let file = File::open(&self.path)?;
        let Form::Package { member, .. } = self.form else { return Ok(archive.add_executable_file(name, &file)?) };
        for entry in tar::Archive::new(GzDecoder::new(file)).entries()? {
            let entry = entry?;
            if entry.path_bytes() == member.as_bytes() {
                return Ok(archive.add_executable(name, entry.size(), entry)?);
            }
        }
        bail!("{} has no {member}", self.path.display())
    }
}

impl Remote {
    async fn copy_to(&self, file: &mut impl Write, step: &Progress) -> Result<()> {
        let client = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).read_timeout(STALL_TIMEOUT).build()?;
        let mut request = client.get(self.url.clone());
        // reqwest leaves the header out when it follows a redirect to another host or port.
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization.expose_secret());
        }
        // The address after a redirect can hold a signature, so no error shows it.
        let response = request.send().await.and_then(reqwest::Response::error_for_status);
        let mut response = response.map_err(reqwest::Error::without_url)?;
        tracing::debug!(
            bytes = response.content_length(),
            "downloading from {}",
            self.url.origin().ascii_serialization()
        );
        let bar = step.bytes(response.content_length());
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            file.write_all(&chunk)?;
            bar.inc(chunk.len() as u64);
        }
        Ok(())
    }
}

fn digest_of<D: Digest + Write>(path: &Path) -> io::Result<Output<D>> {
    let mut hasher = D::new();
    io::copy(&mut File::open(path)?, &mut hasher)?;
    Ok(hasher.finalize())
}

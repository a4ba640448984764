//! Claude Code's native binary: its pinned digests, and where it is downloaded from.

use std::path::Path;

use anyhow::Result;
use url::Url;

use super::download::{Download, Form, Remote};
use super::npm::{NpmRegistry, UNNAMED_HINT};
use crate::operator::settings::{Arch, Endpoint};
use crate::operator::ui::Printer;

pub const VERSION: &str = "2.1.310";
const SCOPE: &str = "@anthropic-ai";
const PATH_IN_PACKAGE: &str = "package/claude";
/// Anthropic's install script downloads `VERSION/PLATFORM/claude` from here.
const ANTHROPIC_RELEASES: &str = "https://downloads.claude.ai/claude-code-releases";

/// Claude Code for one architecture. The npm package and Anthropic's download hold the same binary.
#[derive(Clone, Copy)]
pub struct Package {
    /// Anthropic's name for the platform.
    pub platform: &'static str,
    /// The digest of the npm package, in base64, as npm's `integrity` field has it.
    pub sha512: &'static str,
    /// The digest of the binary, as the `manifest.json` of Anthropic's release has it.
    pub binary_sha256: &'static str,
    /// The loader of glibc, which the binary names.
    pub loader: &'static str,
    pub layer: PinnedLayer,
}

/// The layer that `bh` packs the binary into. With this, a registry can be asked for it before any download.
///
/// Another version of Claude Code needs other values, or a registry's old layer would be taken for it. An assembly
/// into an empty repository logs them with `-v`. A change to the packing alone only costs time until they are renewed.
#[derive(Clone, Copy)]
pub struct PinnedLayer {
    pub digest: &'static str,
    pub size: u64,
    pub diff_id: &'static str,
}

pub enum Source {
    Npm(NpmRegistry),
    /// The folder of all releases.
    Anthropic(Url),
}

impl Package {
    pub fn for_arch(arch: Arch) -> Self {
        match arch {
            Arch::Amd64 => Self {
                platform: "linux-x64",
                sha512: "CuzpJrMBbqaR3+1SiLrBtPV3w/cFvcqBfhe9kNskzZ2Fm6KXa7v0l7tM+Ln6l5QLb79WoU0CcacXnYtsygbe6A==",
                binary_sha256: "b73676430af12f97316a798b8371f81d640f90a58bdcb8f3ce56a835bb47df56",
                loader: "/lib64/ld-linux-x86-64.so.2",
                layer: PinnedLayer {
                    digest: "sha256:653742bbda58a505d7b49e398209946217ea6b61965d037b9a7e9960ccd3e7fc",
                    size: 152_722_518,
                    diff_id: "sha256:cc345b64c4b53f1695a20c0d04561f3191fce2ae44c3dcfe3abe7b17263e5650",
                },
            },
            Arch::Arm64 => Self {
                platform: "linux-arm64",
                sha512: "iAukGiGmsInasuW34o4ExD8Gqh3b/CPUp6kjxsWIBT8tFBrVFxtWGfI7wfRy3owWrbuRekBCaHQFMiI2ddWUpA==",
                binary_sha256: "9c64d9a7442436b65fcd7cc02c1aa0051bb5a7041e7788576ed3b5f29c447d54",
                loader: "/lib/ld-linux-aarch64.so.1",
                layer: PinnedLayer {
                    digest: "sha256:4849fcc8d2879f457ba077e6df33f42d5a454cdbcef0572f3b57b241bd6b7012",
                    size: 151_980_149,
                    diff_id: "sha256:6796a334e24c844aea3cabd8f5bcd01feb6dd9a761157d237a4e121006af8a6a",
                },
            },
        }
    }

    /// Downloads from `source`, unless `cache` has an unchanged download from any source.
    pub async fn fetch(&self, source: &Source, cache: &Path, printer: &Printer) -> Result<Download> {
        let name = format!("claude-code-{}-{VERSION}", self.platform);
        let form = Form::Package { member: PATH_IN_PACKAGE, sha512: self.sha512 };
        let package = Download { path: cache.join(format!("{name}.tgz")), form };
        let binary = Download { path: cache.join(name), form: Form::Binary { sha256: self.binary_sha256 } };
        for cached in [&package, &binary] {
            if cached.is_genuine().await {
                return Ok(cached.clone());
            }
        }
        let wanted = match source {
            Source::Npm(_) => package,
            Source::Anthropic(_) => binary,
        };
        wanted.fetch(&format!("Claude Code {VERSION}"), &source.remote(self.platform)?, printer).await
    }
}

impl Source {
    /// `setting` is `NPM_REGISTRY`.
    pub fn choose(setting: Option<&Endpoint>) -> Result<Self> {
        NpmRegistry::named(setting, SCOPE).map(Self::unless_named)
    }

    fn unless_named(registry: Option<NpmRegistry>) -> Self {
        match registry {
            Some(registry) => Self::Npm(registry),
            None => Self::Anthropic(ANTHROPIC_RELEASES.parse().expect("the constant is a URL")),
        }
    }

    fn remote(&self, platform: &str) -> Result<Remote> {
        match self {
            Self::Npm(registry) => registry.tarball(SCOPE, &format!("claude-code-{platform}"), VERSION),
            Self::Anthropic(releases) => {
                let url = format!("{}/{VERSION}/{platform}/claude", releases.as_str().trim_end_matches('/')).parse()?;
                Ok(Remote { url, authorization: None, hint: UNNAMED_HINT.into() })
            }
        }
    }
}

#[cfg(test)]
pub(super) mod fake;
#[cfg(test)]
mod tests;

//! The Codex CLI, which is in the brain's image only for the sandboxes of the preset `codex` to copy.

use std::path::Path;

use anyhow::Result;

use super::download::{Download, Form};
use super::npm::NpmRegistry;
use crate::operator::settings::{Arch, ImageSettings};
use crate::operator::ui::Printer;

pub const VERSION: &str = "0.177.3";
const SCOPE: &str = "@openai";

/// Codex for one architecture. Its executable is static, so it runs in any image.
pub struct Package {
    /// npm's name for the platform, which is part of the package's version.
    platform: &'static str,
    member: &'static str,
    pub sha512: &'static str,
}

impl Package {
    pub fn for_arch(arch: Arch) -> Self {
        match arch {
            Arch::Amd64 => Self {
                platform: "linux-x64",
                member: "package/vendor/x86_64-unknown-linux-musl/bin/codex",
                sha512: "l6avzBA53njl5CfebGNa2PN/sYb7QrNMgb598P9SRgpGmemNGVrt3IeW8Ov4ZCsZdMzkoZvl897mBzR+RjzRmg==",
            },
            Arch::Arm64 => Self {
                platform: "linux-arm64",
                member: "package/vendor/aarch64-unknown-linux-musl/bin/codex",
                sha512: "UKpOueFYuSQzb9g004tLHgrGbTTBSQ9NVU5AOLxI+urQkaXayKKrEUj5SJtnmdmm8ADSboSICNIT3EUplwoXPA==",
            },
        }
    }
}

/// This is `None` for an image that is not to have Codex.
pub async fn fetch(settings: &ImageSettings, cache: &Path, printer: &Printer) -> Result<Option<Download>> {
    if !settings.has_codex {
        return Ok(None);
    }
    let Package { platform, member, sha512 } = Package::for_arch(settings.arch);
    let version = format!("{VERSION}-{platform}");
    let download =
        Download { path: cache.join(format!("codex-{version}.tgz")), form: Form::Package { member, sha512 } };
    if download.is_genuine().await {
        return Ok(Some(download));
    }
    let registry = NpmRegistry::named(settings.npm_registry.as_ref(), SCOPE)?.unwrap_or_else(NpmRegistry::public);
    let remote = registry.tarball(SCOPE, "codex", &version)?;
    download.fetch(&format!("Codex {VERSION}"), &remote, printer).await.map(Some)
}

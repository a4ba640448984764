//! Makes the image that `templates/Dockerfile` describes without a daemon: the base's layers, and our own.

mod base;
mod config;
mod layer;
mod push;
mod rootfs;

use std::fs::File;
use std::io::Seek;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base::Base;
use layer::Layer;
use object::ReadCache;
use oci_client::RegistryOperation;
pub use push::Assembly;

use super::claude::{Package, Source};
use super::download::Download;
use super::elf::Linkage;
use super::embedded::AGENT_FILES;
use super::login::Login;
use super::registry::{RegistryError, Repository};
use crate::operator::settings::Arch;
use crate::operator::ui::{Failure, Printer};
use crate::shared::agents::Preset;
use crate::shared::text::join;

const PROGRAM_FOLDERS: [&str; 3] = ["usr", "usr/local", "usr/local/bin"];

pub struct Assembler<'a> {
    pub arch: Arch,
    pub base: &'a str,
    pub base_login: Option<&'a Login>,
    /// The name that the image will be pushed under.
    pub image: &'a str,
    pub login: Option<&'a Login>,
    pub package: &'a Package,
    pub source: &'a Source,
    pub codex: Option<Download>,
    /// The folder for Claude Code's download, and for the layers until they are pushed.
    pub cache: &'a Path,
    pub stall_timeout: Duration,
}

impl Assembler<'_> {
    /// Prepares every part of the image around the executable `bh`, and writes nothing to a registry.
    pub async fn assemble(&self, bh: File, printer: &Printer) -> Result<Assembly> {
        let step = printer.step(format!("assembling the brain image on {}", self.base));
        let base = self.fetch_base(printer).await?;
        self.require_programs_to_start(&base, &bh, printer).await?;
        let (claude, codex, own) =
            tokio::try_join!(self.claude_layer(printer), self.codex_layer(), self.own_layer(bh))?;
        let layers = [Some(claude), codex, Some(own)].into_iter().flatten().collect();
        let assembly = Assembly::new(base, layers, self.cache, self.stall_timeout)?;
        step.done(format!("assembled the brain image for linux/{}", self.arch));
        Ok(assembly)
    }

    async fn fetch_base(&self, printer: &Printer) -> Result<Base> {
        let progress = printer.spinner("downloading the base image");
        let fetch = async {
            let repository = Repository::open(self.base, self.base_login, RegistryOperation::Pull, self.stall_timeout)?;
            Base::fetch(repository, self.arch, self.cache, &progress).await
        };
        let hint = "check the network, and that BRAIN_BASE_IMAGE exists for NODE_ARCH in a registry that you can read";
        fetch.await.with_context(|| Failure::failed(format!("read the base image {}", self.base)).hint(hint))
    }

    /// Nothing can be run here, so what the two programs ask of the loader is compared with the base's files.
    async fn require_programs_to_start(&self, base: &Base, mut bh: &File, printer: &Printer) -> Result<()> {
        let Some(files) = base.files().await.with_context(|| format!("read the layers of {}", self.base))? else {
            printer.warn(format!(
                "bh cannot look into the layers of {}, which are compressed with something other than gzip; \
                 whether the brain can start in it shows only when it is deployed",
                self.base
            ));
            return Ok(());
        };
        let claude = Linkage { loader: Some(self.package.loader.into()), ..Linkage::default() };
        if let Some(failure) = self.cannot_start("Claude Code", &files.lacks(&claude)) {
            bail!(failure.hint("set BRAIN_BASE_IMAGE to an image with glibc"));
        }
        let linkage = Linkage::read(&ReadCache::new(bh)).context("read what the image's bh needs")?;
        if let Some(failure) = self.cannot_start("bh", &files.lacks(&linkage)) {
            bail!(failure.hint(
                "set BRAIN_BASE_IMAGE to an image that has this, \
                 or BRAIN_BINARY to a bh that needs less, such as a release's if this one was built elsewhere"
            ));
        }
        Ok(bh.rewind()?)
    }

    fn cannot_start(&self, program: &str, lacking: &[String]) -> Option<Failure> {
        if lacking.is_empty() {
            return None;
        }
        let (base, lacking) = (self.base, join(lacking));
        Some(Failure::failed(format!("{program} cannot start in {base}, which lacks {lacking}; nothing was pushed")))
    }

    /// Claude Code alone, so that the layer outlasts every version of `bh` that pins the same one.
    async fn claude_layer(&self, printer: &Printer) -> Result<Layer> {
        if self.registry_has(self.package.layer.digest).await? {
            return Ok(Layer::in_registry(self.package.layer));
        }
        let claude = self.package.fetch(self.source, self.cache, printer).await?;
        let _progress = printer.spinner("compressing Claude Code");
        let layer = self.program_layer(claude, Preset::ClaudeSandboxed).await.context("pack Claude Code")?;
        tracing::debug!(layer.digest, layer.size, layer.diff_id, "packed Claude Code");
        Ok(layer)
    }

    async fn codex_layer(&self) -> Result<Option<Layer>> {
        let Some(codex) = self.codex.clone() else { return Ok(None) };
        self.program_layer(codex, Preset::Codex).await.context("pack Codex").map(Some)
    }

    async fn program_layer(&self, program: Download, preset: Preset) -> Result<Layer> {
        let path = preset.path_in_image().trim_start_matches('/').to_owned();
        let layer = Layer::pack(self.cache, move |archive| {
            PROGRAM_FOLDERS.iter().try_for_each(|folder| archive.add_folder(folder))?;
            program.add_to(archive, &path)
        });
        layer.await
    }

    async fn registry_has(&self, digest: &str) -> Result<bool> {
        let repository = Repository::open(self.image, self.login, RegistryOperation::Pull, self.stall_timeout)?;
        match repository.has_blob(digest).await {
            // Some registries deny a repository that does not exist yet. If the login is wrong, the push says so.
            Err(RegistryError::Denied) => Ok(false),
            answer => answer.with_context(|| format!("look for Claude Code's layer of {}", self.image)),
        }
    }

    async fn own_layer(&self, bh: File) -> Result<Layer> {
        let layer = Layer::pack(self.cache, move |archive| {
            let folders = ["etc", "etc/claude-code", config::WORKING_FOLDER.trim_start_matches('/')];
            folders.iter().chain(&PROGRAM_FOLDERS).try_for_each(|folder| archive.add_folder(folder))?;
            for file in AGENT_FILES {
                archive.add_file(&format!("etc/{}", file.path), file.content)?;
            }
            Ok(archive.add_executable_file("usr/local/bin/bh", &bh)?)
        });
        layer.await.context("pack bh")
    }
}

#[cfg(test)]
mod tests;

//! Everything that goes into the brain image, and the tag that stands for it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};

use super::claude::Package;
use super::embedded::{AGENT_FILES, COMPILED_STAGE, EmbeddedFile, FINAL_STAGE, GIVEN_STAGE, OWN_STAGE, POD_SOURCE};
use crate::operator::settings::{Arch, ImageSettings};
use crate::operator::ui::Failure;
use crate::shared::input::{self, MIB};

const TAG_BYTES: usize = 8;
const MAX_BINARY_BYTES: u64 = 1024 * MIB;
const ELF_64_MAGIC: &[u8] = b"\x7fELF\x02";
/// Where an ELF header names the processor, and so how much of a file tells its architecture.
const ELF_MACHINE_START: usize = 18;
const ELF_MACHINE_END: usize = 20;
const ELF_MACHINE_AMD64: &[u8] = &[0x3e, 0];
const ELF_MACHINE_ARM64: &[u8] = &[0xb7, 0];

/// Where the image's `bh` comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Binary {
    /// The executable that is running.
    Own(PathBuf),
    /// `BRAIN_BINARY`.
    Given(PathBuf),
    /// The daemon compiles it from the embedded source.
    Compiled,
}

#[derive(Clone, Debug)]
pub struct Recipe {
    pub settings: ImageSettings,
    pub tag: String,
}

impl Recipe {
    pub fn new(settings: &ImageSettings) -> Result<Self> {
        Ok(Self { settings: settings.clone(), tag: tag(settings, POD_SOURCE)? })
    }

    /// The binary to try first. `Own` may still turn out not to run in the base image.
    pub(super) fn preferred_binary(&self) -> Binary {
        if let Some(path) = &self.settings.binary {
            return Binary::Given(path.clone());
        }
        match std::env::current_exe() {
            Ok(path) if file_arch(&path) == Some(self.settings.arch) => Binary::Own(path),
            _ => Binary::Compiled,
        }
    }
}

/// `bh` counts by its source, so that a Mac and a Linux machine agree on the tag, and need no Docker to know it.
fn tag(settings: &ImageSettings, pod_source: &[EmbeddedFile]) -> Result<String> {
    let mut digest = IngredientDigest::default();
    for stage in [FINAL_STAGE, OWN_STAGE, GIVEN_STAGE, COMPILED_STAGE] {
        digest.add(stage);
    }
    digest.add(Package::for_arch(settings.arch).sha512);
    digest.add(settings.base.as_str());
    digest.add(settings.builder.as_str());
    digest.add(settings.arch.as_str());
    for file in AGENT_FILES.iter().chain(pod_source) {
        digest.add(file.path);
        digest.add(file.content);
    }
    if let Some(path) = &settings.binary {
        digest.add(read_given_binary(path, settings.arch)?);
    }
    Ok(digest.into_tag())
}

#[derive(Default)]
struct IngredientDigest(Sha256);

impl IngredientDigest {
    /// The length goes in too, so that text that moves from one ingredient to the next changes the digest.
    fn add(&mut self, ingredient: impl AsRef<[u8]>) {
        let bytes = ingredient.as_ref();
        self.0.update((bytes.len() as u64).to_be_bytes());
        self.0.update(bytes);
    }

    fn into_tag(self) -> String {
        hex::encode(&self.0.finalize()[..TAG_BYTES])
    }
}

fn read_given_binary(path: &Path, arch: Arch) -> Result<Vec<u8>> {
    let shown = path.display();
    let unreadable = || Failure::usage(format!("cannot read BRAIN_BINARY {shown}"));
    let bytes = input::read_ordinary(path, MAX_BINARY_BYTES).with_context(unreadable)?;
    if elf_arch(&bytes) != Some(arch) {
        let message = format!("BRAIN_BINARY {shown} is not a Linux executable for {arch}");
        bail!(Failure::usage(message).hint("correct it or NODE_ARCH"));
    }
    Ok(bytes)
}

fn file_arch(path: &Path) -> Option<Arch> {
    let mut header = [0; ELF_MACHINE_END];
    File::open(path).ok()?.read_exact(&mut header).ok()?;
    elf_arch(&header)
}

/// The architecture of a 64-bit ELF executable.
fn elf_arch(header: &[u8]) -> Option<Arch> {
    if !header.starts_with(ELF_64_MAGIC) {
        return None;
    }
    match header.get(ELF_MACHINE_START..ELF_MACHINE_END)? {
        ELF_MACHINE_AMD64 => Some(Arch::Amd64),
        ELF_MACHINE_ARM64 => Some(Arch::Arm64),
        _ => None,
    }
}

#[cfg(test)]
mod tests;

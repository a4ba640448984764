//! Everything that goes into the brain image, and the tag that stands for it.

use std::fs::File;
use std::io;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::claude::Package;
use super::embedded::{AGENT_FILES, COMPILED_STAGE, EmbeddedFile, FINAL_STAGE, GIVEN_STAGE, OWN_STAGE, POD_SOURCE};
use super::{codex, executable};
use crate::operator::settings::ImageSettings;

const TAG_BYTES: usize = 8;

#[derive(Clone, Debug)]
pub struct Recipe {
    pub settings: ImageSettings,
    pub tag: String,
}

impl Recipe {
    pub fn new(settings: &ImageSettings) -> Result<Self> {
        let settings = ImageSettings { binary: executable::named_by(settings)?, ..settings.clone() };
        Ok(Self { tag: tag(&settings, POD_SOURCE)?, settings })
    }
}

/// `bh` counts by its source, so that a Mac and a Linux machine agree on the tag, and need no Docker to know it.
/// Claude Code counts by one digest, wherever it is downloaded from.
fn tag(settings: &ImageSettings, pod_source: &[EmbeddedFile]) -> Result<String> {
    let mut digest = IngredientDigest::default();
    for stage in [FINAL_STAGE, OWN_STAGE, GIVEN_STAGE, COMPILED_STAGE] {
        digest.add(stage);
    }
    digest.add(Package::for_arch(settings.arch).sha512);
    if settings.has_codex {
        digest.add(codex::Package::for_arch(settings.arch).sha512);
    }
    digest.add(settings.base.as_str());
    digest.add(settings.builder.as_str());
    digest.add(settings.arch.as_str());
    for file in AGENT_FILES.iter().chain(pod_source) {
        digest.add(file.path);
        digest.add(file.content);
    }
    if let Some(path) = &settings.binary {
        let file = executable::open(path, settings.arch).context("BRAIN_BINARY")?;
        digest.add_file(file).with_context(|| format!("read {}", path.display()))?;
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

    fn add_file(&mut self, mut file: File) -> io::Result<()> {
        self.0.update(file.metadata()?.len().to_be_bytes());
        io::copy(&mut file, &mut self.0)?;
        Ok(())
    }

    fn into_tag(self) -> String {
        hex::encode(&self.0.finalize()[..TAG_BYTES])
    }
}

#[cfg(test)]
mod tests;

//! Everything that goes into the brain image, and the tag that stands for it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};

use super::claude;
use crate::operator::settings::ImageSettings;
use crate::operator::ui::Failure;

const SOURCE: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/source.rs"));
const DOCKERFILE: &str = include_str!("../../../templates/Dockerfile");
const OWN_STAGE: &str = include_str!("../../../templates/bh-stage/own.Dockerfile");
const GIVEN_STAGE: &str = include_str!("../../../templates/bh-stage/given.Dockerfile");
const COMPILED_STAGE: &str = include_str!("../../../templates/bh-stage/compiled.Dockerfile");
const AGENT_FILES: &[(&str, &[u8])] = &[
    ("claude-code/CLAUDE.md", include_bytes!("../../../templates/claude-code/CLAUDE.md")),
    ("claude-code/managed-mcp.json", include_bytes!("../../../templates/claude-code/managed-mcp.json")),
    ("claude-code/managed-settings.json", include_bytes!("../../../templates/claude-code/managed-settings.json")),
];

/// Where the image's `bh` comes from.
#[derive(Clone, Debug)]
pub enum Binary {
    Own(PathBuf),
    Given(PathBuf),
    Compiled,
}

#[derive(Clone, Debug)]
pub struct Recipe {
    pub settings: ImageSettings,
    pub tag: String,
}

/// The architecture of a 64-bit ELF executable, as Docker names it.
fn elf_arch(header: &[u8]) -> Option<&'static str> {
    match (header.get(..5)?, header.get(18..20)?) {
        (b"\x7fELF\x02", [0x3e, 0]) => Some("amd64"),
        (b"\x7fELF\x02", [0xb7, 0]) => Some("arm64"),
        _ => None,
    }
}

impl Recipe {
    /// `bh` counts by its source, so a Mac and a Linux machine agree on the tag, and need no Docker to know it.
    pub fn new(settings: &ImageSettings) -> Result<Self> {
        let mut hasher = Sha256::new();
        let mut add = |bytes: &[u8]| {
            hasher.update((bytes.len() as u64).to_be_bytes());
            hasher.update(bytes);
        };
        let stages = [DOCKERFILE, OWN_STAGE, GIVEN_STAGE, COMPILED_STAGE];
        for text in stages.into_iter().chain([
            claude::package(settings.arch.as_str()).1,
            settings.base.as_str(),
            settings.builder.as_str(),
            settings.arch.as_str(),
        ]) {
            add(text.as_bytes());
        }
        for (name, bytes) in AGENT_FILES.iter().chain(SOURCE) {
            add(name.as_bytes());
            add(bytes);
        }
        if let Some(path) = &settings.binary {
            let bytes = std::fs::read(path)
                .map_err(|error| Failure::usage(format!("cannot read BRAIN_BINARY {}: {error}", path.display())))?;
            if elf_arch(&bytes) != Some(settings.arch.as_str()) {
                bail!(
                    Failure::usage(format!(
                        "BRAIN_BINARY {} is not a Linux executable for {}",
                        path.display(),
                        settings.arch
                    ))
                    .hint("correct it or NODE_ARCH")
                );
            }
            add(&bytes);
        }
        Ok(Self { settings: settings.clone(), tag: hex::encode(&hasher.finalize()[..8]) })
    }

    /// The first to try. `Own` may still turn out not to run in the base image.
    pub fn binary(&self) -> Binary {
        let fits = |path: &PathBuf| {
            let mut header = [0; 20];
            File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok()
                && elf_arch(&header) == Some(self.settings.arch.as_str())
        };
        match &self.settings.binary {
            Some(path) => Binary::Given(path.clone()),
            None => std::env::current_exe().ok().filter(fits).map_or(Binary::Compiled, Binary::Own),
        }
    }

    /// Writes the build context. It holds only files named here, never the working folder.
    pub fn write_context(binary: &Binary, claude_tarball: &Path, out: impl Write) -> Result<()> {
        let mut context = tar::Builder::new(out);
        let mut add = |name: &str, mode: u32, size: u64, content: &mut dyn Read| -> io::Result<()> {
            let mut header = tar::Header::new_gnu();
            header.set_mode(mode);
            header.set_size(size);
            header.set_uid(0);
            header.set_gid(0);
            // Cargo treats a time of zero as missing.
            header.set_mtime(1_000_000_000);
            context.append_data(&mut header, name, content)
        };
        let mut files: Vec<(String, &[u8])> =
            AGENT_FILES.iter().map(|(name, bytes)| ((*name).to_owned(), *bytes)).collect();
        let stage = match binary {
            Binary::Own(path) | Binary::Given(path) => {
                let mut file = File::open(path).with_context(|| format!("read {}", path.display()))?;
                add("bh", 0o755, file.metadata()?.len(), &mut file)?;
                if matches!(binary, Binary::Own(_)) { OWN_STAGE } else { GIVEN_STAGE }
            }
            Binary::Compiled => {
                files.extend(SOURCE.iter().map(|(name, bytes)| (format!("source/{name}"), *bytes)));
                COMPILED_STAGE
            }
        };
        let dockerfile = [stage, DOCKERFILE].join("\n");
        for (name, mut bytes) in files.into_iter().chain([("Dockerfile".into(), dockerfile.as_bytes())]) {
            add(&name, 0o644, bytes.len() as u64, &mut bytes)?;
        }
        let mut package = tar::Archive::new(flate2::read::GzDecoder::new(File::open(claude_tarball)?));
        let is_claude = |entry: &tar::Entry<_>| entry.path_bytes() == claude::PATH_IN_PACKAGE.as_bytes();
        let mut claude = package
            .entries()?
            .filter_map(Result::ok)
            .find(is_claude)
            .context("Claude Code's package holds no binary")?;
        add("claude", 0o755, claude.size(), &mut claude)?;
        Ok(context.into_inner()?.flush()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::settings::Settings;

    fn recipe(file: &str) -> Result<Recipe> {
        Recipe::new(&Settings::from_file(file).unwrap().image)
    }

    #[test]
    fn the_tag_follows_what_goes_in_and_nothing_else() {
        let tag = |file| recipe(file).unwrap().tag;
        assert_eq!(tag(""), tag("NAMESPACE=other\nBEDROCK_MODEL_ID=other"));
        assert_ne!(tag(""), tag("NODE_ARCH=arm64"));
        assert_ne!(tag(""), tag("BRAIN_BASE_IMAGE=other"));
    }

    #[test]
    fn an_executable_for_another_architecture_is_not_used() {
        let other = if cfg!(target_arch = "aarch64") { "amd64" } else { "arm64" };
        assert!(matches!(recipe(&format!("NODE_ARCH={other}")).unwrap().binary(), Binary::Compiled));
        let given = format!("NODE_ARCH={other}\nBRAIN_BINARY='{}'", std::env::current_exe().unwrap().display());
        assert!(recipe(&given).unwrap_err().to_string().contains("not a Linux executable"));
    }
}

//! The build context: the archive that the daemon builds the image from. It never holds the working folder.

use std::io::{self, Write};

use anyhow::Result;

use super::archive::Archive;
use super::download::Download;
use super::embedded::{AGENT_FILES, COMPILED_STAGE, FINAL_STAGE, GIVEN_STAGE, OWN_STAGE, POD_SOURCE};
use super::executable::{self, Binary};
use crate::operator::settings::Arch;
use crate::shared::agents::Preset;

/// The agents that go into the image.
#[derive(Clone)]
pub struct Programs {
    pub claude: Download,
    pub codex: Option<Download>,
}

pub fn write(binary: &Binary, arch: Arch, programs: &Programs, out: impl Write) -> Result<()> {
    let mut archive = Archive::new(out);
    let bh_stage = match binary {
        Binary::Own(_) => OWN_STAGE,
        Binary::Given(_) => GIVEN_STAGE,
        Binary::Compiled => COMPILED_STAGE,
    };
    match binary {
        Binary::Own(path) | Binary::Given(path) => archive.add_executable_file("bh", &executable::open(path, arch)?)?,
        Binary::Compiled => add_source(&mut archive)?,
    }
    let mut dockerfile = format!("{bh_stage}\n{FINAL_STAGE}");
    if let Some(codex) = &programs.codex {
        codex.add_to(&mut archive, "codex")?;
        dockerfile += &format!("COPY codex {}\n", Preset::Codex.path_in_image());
    }
    archive.add_file("Dockerfile", dockerfile.as_bytes())?;
    for file in AGENT_FILES {
        archive.add_file(file.path, file.content)?;
    }
    programs.claude.add_to(&mut archive, "claude")?;
    archive.finish()?;
    Ok(())
}

/// Adds the folder `source`, from which the pod's side of `bh` is compiled.
pub fn add_source(archive: &mut Archive<impl Write>) -> io::Result<()> {
    for file in POD_SOURCE {
        archive.add_file(&format!("source/{}", file.path), file.content)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::operator::image::testing::{fake_executable, fake_tarball, file_with, package_at};

    /// The mode and the text of each file in the context for `binary`.
    fn context(binary: &Binary, codex: Option<Download>) -> BTreeMap<String, (u32, String)> {
        let tarball = file_with(fake_tarball("the agent"));
        let mut archive = Vec::new();
        write(binary, Arch::Amd64, &Programs { claude: package_at(&tarball), codex }, &mut archive).unwrap();
        let mut files = BTreeMap::new();
        for entry in tar::Archive::new(archive.as_slice()).entries().unwrap() {
            let entry = entry.unwrap();
            let name = entry.path().unwrap().display().to_string();
            files.insert(name, (entry.header().mode().unwrap(), io::read_to_string(entry).unwrap()));
        }
        files
    }

    #[test]
    fn a_ready_binary_goes_in_without_the_source() {
        let bh = file_with(fake_executable(Arch::Amd64, "the binary"));
        let files = context(&Binary::Given(bh.path().to_owned()), None);
        let expected = [
            "Dockerfile",
            "bh",
            "claude",
            "claude-code/CLAUDE.md",
            "claude-code/managed-mcp.json",
            "claude-code/managed-settings.json",
        ];
        assert_eq!(files.keys().collect::<Vec<_>>(), expected);
        assert_eq!(files["bh"], (0o755, io::read_to_string(bh).unwrap()));
        assert_eq!(files["claude"], (0o755, "the agent".to_owned()));
        assert_eq!(files["Dockerfile"], (0o644, [GIVEN_STAGE, FINAL_STAGE].join("\n")));
    }

    #[test]
    fn codex_goes_in_with_a_step_of_its_own() {
        let codex = file_with(fake_tarball("codex"));
        let files = context(&Binary::Compiled, Some(package_at(&codex)));
        assert_eq!(files["codex"], (0o755, "codex".to_owned()));
        assert!(files["Dockerfile"].1.ends_with("\nCOPY codex /usr/local/bin/codex\n"));
    }

    #[test]
    fn without_a_binary_the_source_goes_in() {
        let files = context(&Binary::Compiled, None);
        assert_eq!(files["source/Cargo.toml"], (0o644, include_str!("../../../Cargo.toml").to_owned()));
        assert_eq!(files["Dockerfile"], (0o644, [COMPILED_STAGE, FINAL_STAGE].join("\n")));
        assert!(!files.contains_key("bh"));
    }
}

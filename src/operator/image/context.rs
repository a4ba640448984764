//! The build context: the archive that the daemon builds the image from. It never holds the working folder.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use flate2::read::GzDecoder;

use super::claude::PATH_IN_PACKAGE;
use super::embedded::{AGENT_FILES, COMPILED_STAGE, FINAL_STAGE, GIVEN_STAGE, OWN_STAGE, POD_SOURCE};
use super::recipe::Binary;

const EXECUTABLE_MODE: u32 = 0o755;
const FILE_MODE: u32 = 0o644;
/// The time is fixed, so that equal files make equal layers. It is not zero, which cargo takes for a missing file.
const MODIFIED_AT: u64 = 1_000_000_000;

pub fn write(binary: &Binary, claude_tarball: &Path, out: impl Write) -> Result<()> {
    let mut archive = Archive(tar::Builder::new(out));
    let bh_stage = archive.add_bh(binary)?;
    archive.add_file("Dockerfile", format!("{bh_stage}\n{FINAL_STAGE}").as_bytes())?;
    for file in AGENT_FILES {
        archive.add_file(file.path, file.content)?;
    }
    archive.add_claude(claude_tarball)?;
    archive.0.into_inner()?.flush()?;
    Ok(())
}

struct Archive<W: Write>(tar::Builder<W>);

impl<W: Write> Archive<W> {
    /// Adds `bh` or its source, and returns the stage of the Dockerfile that takes it from there.
    fn add_bh(&mut self, binary: &Binary) -> Result<&'static str> {
        match binary {
            Binary::Own(path) => {
                self.add_bh_executable(path)?;
                Ok(OWN_STAGE)
            }
            Binary::Given(path) => {
                self.add_bh_executable(path)?;
                Ok(GIVEN_STAGE)
            }
            Binary::Compiled => {
                for file in POD_SOURCE {
                    self.add_file(&format!("source/{}", file.path), file.content)?;
                }
                Ok(COMPILED_STAGE)
            }
        }
    }

    fn add_bh_executable(&mut self, path: &Path) -> Result<()> {
        let file = File::open(path).with_context(|| format!("read {}", path.display()))?;
        Ok(self.add("bh", EXECUTABLE_MODE, file.metadata()?.len(), file)?)
    }

    /// Streams Claude Code's binary out of its npm package, so that it is never unpacked on disk.
    fn add_claude(&mut self, tarball: &Path) -> Result<()> {
        let mut package = tar::Archive::new(GzDecoder::new(File::open(tarball)?));
        for entry in package.entries()? {
            let entry = entry?;
            if entry.path_bytes() == PATH_IN_PACKAGE.as_bytes() {
                return Ok(self.add("claude", EXECUTABLE_MODE, entry.size(), entry)?);
            }
        }
        bail!("Claude Code's package holds no binary")
    }

    fn add_file(&mut self, name: &str, content: &[u8]) -> io::Result<()> {
        self.add(name, FILE_MODE, content.len() as u64, content)
    }

    fn add(&mut self, name: &str, mode: u32, size: u64, content: impl Read) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_mode(mode);
        header.set_size(size);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(MODIFIED_AT);
        self.0.append_data(&mut header, name, content)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fs;

    use super::*;
    use crate::operator::image::claude::fake_tarball;

    /// The mode and the text of each file in the context for `binary`.
    fn context(binary: &Binary) -> BTreeMap<String, (u32, String)> {
        let tarball = fake_tarball("the agent");
        let mut archive = Vec::new();
        write(binary, tarball.path(), &mut archive).unwrap();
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
        let bh = tempfile::NamedTempFile::new().unwrap();
        fs::write(&bh, "the binary").unwrap();
        let files = context(&Binary::Given(bh.path().to_owned()));
        let expected = [
            "Dockerfile",
            "bh",
            "claude",
            "claude-code/CLAUDE.md",
            "claude-code/managed-mcp.json",
            "claude-code/managed-settings.json",
        ];
        assert_eq!(files.keys().collect::<Vec<_>>(), expected);
        assert_eq!(files["bh"], (0o755, "the binary".to_owned()));
        assert_eq!(files["claude"], (0o755, "the agent".to_owned()));
        assert_eq!(files["Dockerfile"], (0o644, [GIVEN_STAGE, FINAL_STAGE].join("\n")));
    }

    #[test]
    fn without_a_binary_the_source_goes_in() {
        let files = context(&Binary::Compiled);
        assert_eq!(files["source/Cargo.toml"], (0o644, include_str!("../../../Cargo.toml").to_owned()));
        assert_eq!(files["Dockerfile"], (0o644, [COMPILED_STAGE, FINAL_STAGE].join("\n")));
        assert!(!files.contains_key("bh"));
    }
}

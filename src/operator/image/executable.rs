//! The `bh` that goes into the image, and the files that it can come from.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flate2::read::GzDecoder;

use super::elf;
use crate::operator::settings::{Arch, ImageSettings};
use crate::operator::ui::Failure;
use crate::shared::input::MIB;

const MAX_BYTES: u64 = 1024 * MIB;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// Where the image's `bh` comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Binary {
    /// The executable that is running, or one that came with it in a release.
    Own(PathBuf),
    /// `BRAIN_BINARY`.
    Given(PathBuf),
    /// The daemon compiles it from the embedded source.
    Compiled,
}

/// The executable that the image must have, if not any build of the pod's side will do.
///
/// Runs need the operator's side too. The image's tag then follows that executable, and not only the pod's source.
pub fn named_by(settings: &ImageSettings) -> Result<Option<PathBuf>> {
    if settings.binary.is_some() || !settings.has_runner {
        return Ok(settings.binary.clone());
    }
    let running = std::env::current_exe().context("find this bh")?;
    if find(&running, settings.arch)?.is_none() {
        let failure =
            Failure::usage(format!("runs need the whole bh for linux/{}, which this one is not", settings.arch));
        bail!(failure.hint("set BRAIN_BINARY to the .tar.gz of this release for Linux on the nodes' architecture"));
    }
    Ok(Some(running))
}

/// The pod's `bh` that a release puts beside `running`, if it is still there.
///
/// The name has the version, so that a file which an earlier release left behind is not taken for this one's.
pub fn released_with(running: &Path, arch: Arch) -> Option<PathBuf> {
    let name = format!("pod/bh-{}-linux-{arch}", env!("CARGO_PKG_VERSION"));
    let path = running.canonicalize().ok()?.with_file_name(name);
    if path.is_file() { Some(path) } else { None }
}

/// Opens the Linux executable for `arch` that `path` is, or that it holds if it is the archive of a release.
pub fn open(path: &Path, arch: Arch) -> Result<File> {
    let shown = path.display();
    let Some(file) = find(path, arch).with_context(|| Failure::usage(format!("cannot read {shown}")))? else {
        let message = format!("{shown} is not a Linux executable for {arch}, nor a release that has one");
        bail!(Failure::usage(message).hint("set BRAIN_BINARY to the .tar.gz of a release, or check NODE_ARCH"));
    };
    Ok(file)
}

fn find(path: &Path, arch: Arch) -> Result<Option<File>> {
    // The file is read more than once, which a pipe cannot be.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        bail!("it is not an ordinary file");
    }
    require_sane(metadata.len())?;
    let mut file = File::open(path)?;
    let header = read_header(&mut file)?;
    file.rewind()?;
    if header.starts_with(GZIP_MAGIC) {
        return extract(GzDecoder::new(file), arch);
    }
    Ok(if elf::arch_of(header.as_slice()) == Some(arch) { Some(file) } else { None })
}

/// Copies the first `bh` for `arch` in a tar archive to a temporary file.
pub fn extract(archive: impl Read, arch: Arch) -> Result<Option<File>> {
    let mut found = None;
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let header = read_header(&mut entry)?;
        if !name.starts_with("bh") || elf::arch_of(header.as_slice()) != Some(arch) {
            continue;
        }
        let size = entry.size();
        require_sane(size)?;
        let mut file = tempfile::tempfile()?;
        if io::copy(&mut header.chain(entry), &mut file)? != size {
            bail!("the archive is cut short");
        }
        file.rewind()?;
        // A release for Linux has the pod's side alone too, and runs need the whole program.
        if name == "bh" {
            return Ok(Some(file));
        }
        found.get_or_insert(file);
    }
    Ok(found)
}

fn read_header(file: impl Read) -> io::Result<Vec<u8>> {
    let mut header = Vec::new();
    file.take(elf::HEADER_BYTES).read_to_end(&mut header)?;
    Ok(header)
}

fn require_sane(bytes: u64) -> Result<()> {
    if bytes > MAX_BYTES {
        bail!("it is larger than {} MiB", MAX_BYTES / MIB);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::operator::image::testing::{fake_executable, file_with, tar_gz};

    fn content(file: &[u8], arch: Arch) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        open(file_with(file).path(), arch)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    #[test]
    fn a_release_for_macos_yields_the_pods_bh_for_either_architecture() {
        let [amd64, arm64] = [Arch::Amd64, Arch::Arm64].map(|arch| fake_executable(arch, "bh"));
        let release = tar_gz(&[
            ("bh-v1-macos-arm64/bh", b"\xcf\xfa\xed\xfe"),
            ("bh-v1-macos-arm64/other", &fake_executable(Arch::Amd64, "other")),
            ("bh-v1-macos-arm64/pod/bh-1-linux-arm64", &arm64),
            ("bh-v1-macos-arm64/pod/bh-1-linux-amd64", &amd64),
        ]);
        assert_eq!(content(&release, Arch::Amd64).unwrap(), amd64);
        assert_eq!(content(&release, Arch::Arm64).unwrap(), arm64);
    }

    #[test]
    fn an_archive_without_the_architecture_or_without_its_end_is_refused() {
        let text: String = (0..20_000).map(|number| number.to_string()).collect();
        let release = tar_gz(&[("bh-v1-linux-amd64/bh", &fake_executable(Arch::Amd64, &text))]);
        let other = content(&release, Arch::Arm64).unwrap_err();
        assert!(other.to_string().ends_with("for arm64, nor a release that has one"), "{other}");
        let cut = content(&release[..release.len() / 2], Arch::Amd64).unwrap_err();
        assert!(cut.to_string().starts_with("cannot read"), "{cut}");
    }

    #[test]
    fn the_pods_bh_of_this_version_is_found_through_a_link_to_the_release() {
        let folder = tempfile::tempdir().unwrap();
        let release = folder.path().canonicalize().unwrap().join("release");
        let current = format!("pod/bh-{}-linux-amd64", env!("CARGO_PKG_VERSION"));
        fs::create_dir_all(release.join("pod")).unwrap();
        for name in ["bh", &current, "pod/bh-0.0.1-linux-arm64"] {
            fs::write(release.join(name), "").unwrap();
        }
        let link = folder.path().join("bh");
        symlink(release.join("bh"), &link).unwrap();
        assert_eq!(released_with(&link, Arch::Amd64), Some(release.join(current)));
        assert_eq!(released_with(&link, Arch::Arm64), None);
    }
}

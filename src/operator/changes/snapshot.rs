//! A tree of files: a tar archive on disk, and an index of it in memory.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tar::EntryType;

use super::exclusions::{Exclusions, LeftOut, SECRET, holds_a_private_key};
use super::paths;
use crate::operator::ui::Failure;

pub const MAX_FILES: usize = 250_000;
pub const MAX_BYTES: u64 = 4 << 30;
pub const MAX_ARCHIVE_BYTES: u64 = MAX_BYTES + 4096 * MAX_FILES as u64;
/// An empty file that goes in with every snapshot. Without it, an empty sandbox would read as "delete everything".
pub const MARKER: &str = ".bh-workspace";
const SNIFFED_BYTES: u64 = 8192;
const MAX_HEADER_BYTES: u64 = 64 << 10;

/// What a path holds. A link's content is its target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub link: bool,
    /// Permission bits only; zero for a link.
    pub mode: u32,
    pub size: u64,
    pub sha256: String,
}

impl Version {
    pub fn of(link: bool, mode: u32, mut content: impl Read) -> io::Result<Self> {
        let mut hasher = Sha256::new();
        let size = io::copy(&mut content, &mut hasher)?;
        Ok(Self { link, mode: if link { 0 } else { mode & 0o777 }, size, sha256: hex::encode(hasher.finalize()) })
    }

    /// `None` for anything but a file or a link.
    pub fn on_disk(path: &Path) -> io::Result<Option<Self>> {
        let metadata = fs::symlink_metadata(path)?;
        match metadata.file_type() {
            kind if kind.is_symlink() => Self::of(true, 0, fs::read_link(path)?.as_os_str().as_bytes()).map(Some),
            kind if kind.is_file() => Self::of(false, metadata.permissions().mode(), File::open(path)?).map(Some),
            _ => Ok(None),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Place {
    Offset(u64),
    Inline(Vec<u8>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub version: Version,
    place: Place,
}

pub struct Snapshot {
    pub archive: File,
    pub entries: BTreeMap<String, Entry>,
    pub has_marker: bool,
}

fn too_large(what: String) -> Failure {
    Failure::usage(what).hint("list what the agent does not need in .bhignore")
}

/// Sizes come from the listing, so that a folder beyond the limits is refused before any file is read.
fn list(
    root: &Path,
    exclusions: &mut Exclusions,
    left_out: &mut LeftOut,
    most_bytes: u64,
) -> Result<Vec<(String, Metadata)>> {
    let (mut files, mut folders, mut bytes) = (Vec::new(), vec![String::new()], 0);
    while let Some(folder) = folders.pop() {
        for entry in
            fs::read_dir(root.join(&folder)).with_context(|| format!("list {}", root.join(&folder).display()))?
        {
            let entry = entry?;
            let (name, metadata) = (entry.file_name(), entry.metadata()?);
            let path = paths::join(&folder, &name.to_string_lossy());
            match exclusions.reason(&path, metadata.is_dir())? {
                Some(reason) => left_out.add(reason, &path),
                None if path == MARKER => {}
                None if name.to_str().is_none() => left_out.add("the name is not UTF-8", &path),
                None if metadata.is_dir() => folders.push(path),
                None if metadata.is_file() || metadata.is_symlink() => {
                    bytes += metadata.len();
                    files.push((path, metadata));
                }
                None => left_out.add("neither a file nor a link", &path),
            }
            ensure!(files.len() <= MAX_FILES, too_large(format!("{} has more than {MAX_FILES} files", root.display())));
            ensure!(
                bytes <= most_bytes,
                too_large(format!(
                    "{} holds more than the {} MiB that fit in a sandbox",
                    root.display(),
                    most_bytes >> 20
                ))
            );
        }
    }
    files.sort_by(|a, b| a.0.cmp(&b.0));
    left_out.0.values_mut().for_each(|paths| paths.sort());
    Ok(files)
}

fn header(kind: EntryType, mode: u32, size: u64, modified: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode & 0o777);
    header.set_size(size);
    header.set_mtime(modified);
    header.set_uid(1000);
    header.set_gid(1000);
    header
}

fn pack_link(builder: &mut tar::Builder<impl Write>, path: &str, target: &[u8], modified: u64) -> io::Result<()> {
    let mut link = header(EntryType::Symlink, 0o777, 0, modified);
    // tar's own setter would tidy the target, and the link would come back as changed.
    if link.set_link_name_literal(target).is_err() {
        let mut long = header(EntryType::GNULongLink, 0o644, target.len() as u64 + 1, 0);
        builder.append_data(&mut long, "@LongLink", target.chain(&[0u8][..]))?;
    }
    builder.append_data(&mut link, path, io::empty())
}

impl Snapshot {
    /// Packs a folder into `archive`. `most_bytes` is what the sandbox can hold.
    pub fn of_folder(root: &Path, archive: File, most_bytes: u64) -> Result<(Self, LeftOut)> {
        let (mut exclusions, mut left_out) = (Exclusions::new(root), LeftOut::default());
        let mut builder = tar::Builder::new(BufWriter::new(archive));
        for (path, metadata) in list(root, &mut exclusions, &mut left_out, most_bytes.min(MAX_BYTES))? {
            let modified =
                metadata.modified()?.duration_since(std::time::UNIX_EPOCH).map_or(0, |since| since.as_secs());
            let mut pack = || {
                if metadata.is_symlink() {
                    return Ok(pack_link(
                        &mut builder,
                        &path,
                        fs::read_link(root.join(&path))?.as_os_str().as_bytes(),
                        modified,
                    )?);
                }
                let (mut file, mut start) = (File::open(root.join(&path))?.take(metadata.len()), Vec::new());
                file.by_ref().take(SNIFFED_BYTES).read_to_end(&mut start)?;
                if holds_a_private_key(&start) && !exclusions.is_let_in(&path, false)? {
                    left_out.add(SECRET, &path);
                    return Ok(());
                }
                builder.append_data(
                    &mut header(EntryType::Regular, metadata.permissions().mode(), metadata.len(), modified),
                    &path,
                    start.chain(&mut file),
                )?;
                ensure!(file.limit() == 0, "it shrank while it was read");
                anyhow::Ok(())
            };
            pack().with_context(|| format!("read {}", root.join(&path).display()))?;
        }
        // Last, so that an upload that was cut off has none.
        builder.append_data(&mut header(EntryType::Regular, 0o644, 0, 0), MARKER, io::empty())?;
        Ok((Self::of_archive(builder.into_inner()?.into_inner()?, &mut LeftOut::default())?, left_out))
    }

    /// Indexes an archive that may be hostile. Nothing is unpacked.
    pub fn of_archive(mut archive: File, left_out: &mut LeftOut) -> Result<Self> {
        check_framing(&mut archive)?;
        let (mut entries, mut bytes) = (BTreeMap::<String, Entry>::new(), 0);
        archive.rewind()?;
        for entry in tar::Archive::new(BufReader::new(&archive)).entries()? {
            let mut entry = entry?;
            let (kind, mode) = (entry.header().entry_type(), entry.header().mode()?);
            let relative = |name: &[u8]| String::from_utf8(name.strip_prefix(b"./").unwrap_or(name).to_vec());
            let path = match relative(&entry.path_bytes()) {
                _ if kind.is_dir() => continue,
                Ok(path) => path,
                Err(error) => {
                    left_out.add("the name is not UTF-8", &String::from_utf8_lossy(error.as_bytes()));
                    continue;
                }
            };
            paths::check_inside(&path)?;
            let target = entry.link_name_bytes().unwrap_or_default().into_owned();
            let found = match kind {
                EntryType::Regular => Entry {
                    place: Place::Offset(entry.raw_file_position()),
                    version: Version::of(false, mode, &mut entry)?,
                },
                EntryType::Symlink if !target.is_empty() => {
                    Entry { version: Version::of(true, 0, &target[..])?, place: Place::Inline(target) }
                }
                EntryType::Link => relative(&target)
                    .ok()
                    .and_then(|first| entries.get(&first))
                    .with_context(|| format!("{path:?} is a hard link to nothing"))?
                    .clone(),
                EntryType::Fifo | EntryType::Char | EntryType::Block => {
                    left_out.add("neither a file nor a link", &path);
                    continue;
                }
                _ => bail!("{path:?} is of a kind that cannot be read"),
            };
            bytes += found.version.size + path.len() as u64;
            ensure!(entries.insert(path.clone(), found).is_none(), "{path:?} is in the archive twice");
            ensure!(
                entries.len() <= MAX_FILES + 1 && bytes <= MAX_ARCHIVE_BYTES,
                "the workspace has more than {MAX_FILES} files or {} GiB",
                MAX_BYTES >> 30
            );
        }
        Ok(Self { has_marker: entries.remove(MARKER).is_some(), archive, entries })
    }

    pub fn content<'a>(&'a self, entry: &'a Entry) -> Box<dyn Read + 'a> {
        match &entry.place {
            Place::Inline(bytes) => Box::new(&bytes[..]),
            Place::Offset(offset) => Box::new(ReadAt(&self.archive, *offset).take(entry.version.size)),
        }
    }

    pub(super) fn is_private_key(&self, path: &str) -> io::Result<bool> {
        let mut start = Vec::new();
        self.entries
            .get(path)
            .map(|entry| self.content(entry).take(SNIFFED_BYTES).read_to_end(&mut start))
            .transpose()?;
        Ok(holds_a_private_key(&start))
    }

    /// Takes over the folder's state of `path` if that is one of `versions`: the user has accepted it, one way or another.
    pub fn accept(&mut self, folder: &Path, path: &str, versions: &[Option<Version>]) -> Result<()> {
        let place = folder.join(path);
        let now = Version::on_disk(&place).ok().flatten();
        match &now {
            _ if !versions.contains(&now) || self.entries.get(path).map(|entry| &entry.version) == now.as_ref() => {
                Ok(())
            }
            Some(version) if version.link => {
                self.replace(path, Some((version, fs::read_link(place)?.as_os_str().as_bytes())))
            }
            Some(version) => self.replace(path, Some((version, File::open(place)?))),
            None => self.replace(path, None::<(&Version, io::Empty)>),
        }
    }

    /// Records that `path` now holds `version`, or nothing. The archive can no longer be uploaded afterwards.
    pub fn replace(&mut self, path: &str, version: Option<(&Version, impl Read)>) -> Result<()> {
        self.entries.remove(path);
        if let Some((version, mut content)) = version {
            let place = Place::Offset(self.archive.seek(SeekFrom::End(0))?);
            io::copy(&mut content, &mut self.archive)?;
            self.entries.insert(path.to_owned(), Entry { version: version.clone(), place });
        }
        Ok(())
    }
}

/// An archive that stops early would read as deletions, and a huge name would be read into memory.
fn check_framing(archive: &mut File) -> Result<()> {
    archive.rewind()?;
    let mut end = 0;
    for entry in tar::Archive::new(&mut *archive).entries_with_seek()?.raw(true) {
        let entry = entry?;
        ensure!(
            entry.header().entry_type().is_file() || entry.size() <= MAX_HEADER_BYTES,
            "the archive has an oversized header"
        );
        end = entry.raw_file_position().saturating_add(entry.size()).next_multiple_of(512);
    }
    ensure!(archive.metadata()?.len() >= end.saturating_add(1024), "the archive is cut short");
    Ok(())
}

struct ReadAt<'a>(&'a File, u64);

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read_at(buffer, self.1)?;
        self.1 += length as u64;
        Ok(length)
    }
}

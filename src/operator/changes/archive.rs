//! Indexes a tar archive that may be hostile. Nothing is unpacked.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::string::FromUtf8Error;

use anyhow::{Context, Result, bail, ensure};
use tar::EntryType;

use super::file_state::FileState;
use super::left_out::{LeftOut, Reason};
use super::paths;
use super::snapshot::{Entry, Location, MAX_ARCHIVE_BYTES, MAX_CONTENT_BYTES, MAX_FILES, OLD_MARKER, Snapshot};

/// An archive of many small files would otherwise take a system call for every few of them.
pub const BUFFER_BYTES: usize = 256 << 10;
const BLOCK_BYTES: u64 = 512;
/// A whole archive ends with two empty blocks.
const TRAILER_BYTES: u64 = 2 * BLOCK_BYTES;
/// The most that an extension header, such as a long name, may hold. The tar crate reads each into memory.
const MAX_HEADER_BYTES: u64 = 64 << 10;

/// Makes a snapshot of `archive`. What a snapshot cannot hold is added to `left_out`.
pub fn index_archive(mut archive: File, left_out: &mut LeftOut) -> Result<Snapshot> {
    check_framing(&mut archive)?;
    archive.rewind()?;

    let mut entries = BTreeMap::new();
    let mut total_bytes = 0;
    for member in tar::Archive::new(BufReader::with_capacity(BUFFER_BYTES, &archive)).entries()? {
        let mut member = member?;
        if member.header().entry_type().is_dir() {
            continue;
        }
        let path = match relative_path(&member.path_bytes()) {
            Ok(path) => path,
            Err(error) => {
                left_out.add(Reason::NameNotUtf8, &String::from_utf8_lossy(error.as_bytes()));
                continue;
            }
        };
        paths::check_inside(&path)?;
        let Some(entry) = read_entry(&mut member, &path, &entries)? else {
            left_out.add(Reason::SpecialFile, &path);
            continue;
        };

        // Each hard link counts in full, since it is applied as a copy.
        total_bytes += entry.state.size + path.len() as u64;
        ensure!(!entries.contains_key(&path), "{path:?} is in the archive twice");
        entries.insert(path, entry);
        check_limits(entries.len(), total_bytes)?;
    }

    entries.remove(OLD_MARKER);
    Ok(Snapshot { archive, entries })
}

fn relative_path(name: &[u8]) -> Result<String, FromUtf8Error> {
    String::from_utf8(name.strip_prefix(b"./").unwrap_or(name).to_vec())
}

/// Reads a file or a link. The result is `None` for a pipe or a device.
fn read_entry(
    member: &mut tar::Entry<'_, impl Read>,
    path: &str,
    earlier: &BTreeMap<String, Entry>,
) -> Result<Option<Entry>> {
    let mode = member.header().mode()?;
    let target = member.link_name_bytes().unwrap_or_default().into_owned();
    let entry = match member.header().entry_type() {
        EntryType::Regular => {
            let location = Location::Offset(member.raw_file_position());
            Entry { state: FileState::of_file(mode, member)?, location }
        }
        EntryType::Symlink if !target.is_empty() => {
            Entry { state: FileState::of_link(&target), location: Location::Inline(target) }
        }
        EntryType::Link => {
            let original = relative_path(&target).ok().and_then(|original| earlier.get(&original));
            original.with_context(|| format!("{path:?} is a hard link to nothing"))?.clone()
        }
        EntryType::Fifo | EntryType::Char | EntryType::Block => return Ok(None),
        _ => bail!("{path:?} is of a kind that cannot be read"),
    };
    Ok(Some(entry))
}

fn check_limits(entries: usize, bytes: u64) -> Result<()> {
    // The old marker is one entry more than the folder had.
    let fits = entries <= MAX_FILES + 1 && bytes <= MAX_ARCHIVE_BYTES;
    ensure!(fits, "the workspace has more than {MAX_FILES} files or {} GiB", MAX_CONTENT_BYTES >> 30);
    Ok(())
}

/// Walks the raw headers, to refuse an archive with a huge header or one that stops early.
///
/// The tar crate takes the end of the file for the end of the archive, so the files after a cut would read as deleted.
fn check_framing(archive: &mut File) -> Result<()> {
    archive.rewind()?;
    let mut end = 0;
    for member in tar::Archive::new(&mut *archive).entries_with_seek()?.raw(true) {
        let member = member?;
        let is_file = member.header().entry_type().is_file();
        ensure!(is_file || member.size() <= MAX_HEADER_BYTES, "the archive has an oversized header");
        end = member.raw_file_position().saturating_add(member.size()).next_multiple_of(BLOCK_BYTES);
    }
    ensure!(archive.metadata()?.len() >= end.saturating_add(TRAILER_BYTES), "the archive is cut short");
    Ok(())
}

//! Packs a local folder into the tar archive that is sent to a sandbox.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail, ensure};
use tar::{EntryType, Header};

use super::archive::index_archive;
use super::exclusions::{Exclusions, PathKind};
use super::file_state::{PERMISSION_BITS, link_target};
use super::left_out::{LeftOut, Reason};
use super::snapshot::{MARKER, MAX_CONTENT_BYTES, MAX_FILES, Snapshot};
use super::{paths, secrets};
use crate::operator::ui::Failure;

/// The user and the group that a sandbox runs as.
const SANDBOX_ID: u64 = 1000;
const PLAIN_FILE_MODE: u32 = 0o644;

type Builder = tar::Builder<BufWriter<File>>;

/// Packs a folder into `archive`, and says what was left out. `max_bytes` is what the sandbox can hold.
pub fn pack_folder(root: &Path, archive: File, max_bytes: u64) -> Result<(Snapshot, LeftOut)> {
    let mut packer = Packer { root, exclusions: Exclusions::new(root), left_out: LeftOut::default() };
    // The files are listed first, so that a folder beyond the limits is refused before any file is read.
    let files = packer.list(max_bytes.min(MAX_CONTENT_BYTES))?;

    let mut builder = Builder::new(BufWriter::new(archive));
    for file in &files {
        packer.append(&mut builder, file).with_context(|| format!("read {}", root.join(&file.path).display()))?;
    }
    // The marker goes last, so that an upload that was cut off has none.
    builder.append_data(&mut header(EntryType::Regular, PLAIN_FILE_MODE, 0), MARKER, io::empty())?;

    let archive = builder.into_inner()?.into_inner()?;
    let snapshot = index_archive(archive, &mut LeftOut::default())?;
    Ok((snapshot, packer.left_out))
}

/// A file or a link that is to be packed.
struct Listed {
    path: String,
    metadata: Metadata,
}

struct Packer<'a> {
    root: &'a Path,
    exclusions: Exclusions,
    left_out: LeftOut,
}

impl Packer<'_> {
    /// Lists the files and links that are not left out, in the order of their paths.
    fn list(&mut self, max_bytes: u64) -> Result<Vec<Listed>> {
        let mut files = Vec::new();
        let mut total_bytes = 0;
        let mut unvisited = vec![String::new()];
        while let Some(folder) = unvisited.pop() {
            let full_path = self.root.join(&folder);
            for entry in fs::read_dir(&full_path).with_context(|| format!("list {}", full_path.display()))? {
                let Some(listed) = self.admit(&folder, &entry?)? else { continue };
                if listed.metadata.is_dir() {
                    unvisited.push(listed.path);
                } else {
                    total_bytes += listed.metadata.len();
                    files.push(listed);
                    self.check_limits(files.len(), total_bytes, max_bytes)?;
                }
            }
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        self.left_out.sort();
        Ok(files)
    }

    /// Returns an entry of `folder`, unless it is left out.
    fn admit(&mut self, folder: &str, entry: &fs::DirEntry) -> Result<Option<Listed>> {
        let name = entry.file_name();
        let path = paths::join(folder, &name.to_string_lossy());
        let metadata = entry.metadata()?;
        let kind = if metadata.is_dir() { PathKind::Folder } else { PathKind::File };
        let is_special = !(metadata.is_dir() || metadata.is_file() || metadata.is_symlink());

        let reason = match self.exclusions.reason(&path, kind)? {
            Some(reason) => reason,
            None if path == MARKER => return Ok(None),
            None if name.to_str().is_none() => Reason::NameNotUtf8,
            None if is_special => Reason::SpecialFile,
            None => return Ok(Some(Listed { path, metadata })),
        };
        self.left_out.add(reason, &path);
        Ok(None)
    }

    fn check_limits(&self, files: usize, bytes: u64, max_bytes: u64) -> Result<()> {
        let root = self.root.display();
        let excess = if files > MAX_FILES {
            format!("{root} has more than {MAX_FILES} files")
        } else if bytes > max_bytes {
            format!("{root} holds more than the {} MiB that fit in a sandbox", max_bytes >> 20)
        } else {
            return Ok(());
        };
        bail!(Failure::usage(excess).hint("list what the agent does not need in .bhignore"))
    }

    fn append(&mut self, builder: &mut Builder, Listed { path, metadata }: &Listed) -> Result<()> {
        let full_path = self.root.join(path);
        let modified = metadata.modified()?.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs());
        if metadata.is_symlink() {
            return Ok(append_link(builder, path, &link_target(&full_path)?, modified)?);
        }

        // The header gives the size that was listed, so a file that has grown since is cut to it.
        let mut file = File::open(full_path)?.take(metadata.len());
        let start = secrets::read_start(&mut file)?;
        if self.exclusions.excludes_content(path, &start)? {
            self.left_out.add(Reason::Secret, path);
            return Ok(());
        }
        let mut header = header(EntryType::Regular, metadata.permissions().mode(), metadata.len());
        header.set_mtime(modified);
        builder.append_data(&mut header, path, start.chain(&mut file))?;
        ensure!(file.limit() == 0, "it shrank while it was read");
        Ok(())
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode & PERMISSION_BITS);
    header.set_size(size);
    header.set_mtime(0);
    header.set_uid(SANDBOX_ID);
    header.set_gid(SANDBOX_ID);
    header
}

/// Appends a link with its exact target. The tar crate's own way tidies the target, which would come back as a change.
fn append_link(builder: &mut Builder, path: &str, target: &[u8], modified: u64) -> io::Result<()> {
    let mut link = header(EntryType::Symlink, PERMISSION_BITS, 0);
    link.set_mtime(modified);
    let fits_in_header = link.set_link_name_literal(target).is_ok();
    if !fits_in_header {
        let terminated = [target, b"\0"].concat();
        let mut long_target = header(EntryType::GNULongLink, PLAIN_FILE_MODE, terminated.len() as u64);
        builder.append_data(&mut long_target, "@LongLink", terminated.as_slice())?;
    }
    builder.append_data(&mut link, path, io::empty())
}

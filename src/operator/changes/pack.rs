//! Packs a local folder into the tar archive that is sent to a sandbox.

use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail, ensure};
use tar::{EntryType, Header};

use super::archive::{BUFFER_BYTES, index_archive};
use super::file_state::{PERMISSION_BITS, link_target};
use super::left_out::LeftOut;
use super::local_folder::{Listed, LocalFolder};
use super::snapshot::Snapshot;
use crate::operator::ui::Failure;

/// The user and the group that a sandbox runs as.
const SANDBOX_ID: u64 = 1000;
const PLAIN_FILE_MODE: u32 = 0o644;
const FOLDER_MODE: u32 = 0o755;

type Builder = tar::Builder<BufWriter<File>>;

pub struct PackedFolder {
    pub snapshot: Snapshot,
    pub left_out: LeftOut,
    /// Why git could not be asked about a repository, whose ignore files were read instead.
    pub git_failures: Vec<String>,
}

/// Packs a folder into `archive`. `max_bytes` is what the sandbox can hold.
pub fn pack_folder(root: &Path, archive: File, max_bytes: u64) -> Result<PackedFolder> {
    let hint = "let files in with `!` lines in its .bhignore, or run `git init` in it";
    pack_whole(LocalFolder::new(root), archive, max_bytes, hint)
}

/// Like `pack_folder`, for a folder from which no change comes back.
pub fn pack_input(root: &Path, archive: File, max_bytes: u64) -> Result<PackedFolder> {
    pack_whole(LocalFolder::of_input(root), archive, max_bytes, "let files in with `!` lines in its .bhignore")
}

/// `hint` is for a folder of which everything is left out.
fn pack_whole(mut folder: LocalFolder, archive: File, max_bytes: u64, hint: &str) -> Result<PackedFolder> {
    let listed = folder.list(max_bytes)?;
    let snapshot = pack(&mut folder, &listed, archive)?;
    folder.left_out.sort();
    // A folder that really is empty is the start of a new project.
    if snapshot.entries.is_empty() && folder.left_out.has_project_files() {
        let reasons = folder.left_out.lines().join("\n");
        bail!(Failure::usage(format!("no file of {} would be sent:\n{reasons}", folder.root.display())).hint(hint));
    }
    Ok(PackedFolder { snapshot, git_failures: folder.git_failures().to_vec(), left_out: folder.left_out })
}

pub(super) fn pack(folder: &mut LocalFolder, listed: &[Listed], archive: File) -> Result<Snapshot> {
    let mut builder = Builder::new(BufWriter::with_capacity(BUFFER_BYTES, archive));
    for entry in listed {
        append(&mut builder, folder, entry)
            .with_context(|| format!("read {}", folder.root.join(&entry.path).display()))?;
    }
    let archive = builder.into_inner()?.into_inner()?;
    index_archive(archive, &mut LeftOut::default())
}

fn append(builder: &mut Builder, folder: &mut LocalFolder, Listed { path, metadata }: &Listed) -> Result<()> {
    let modified = metadata.modified()?.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs());
    if metadata.is_symlink() {
        return Ok(append_link(builder, path, &link_target(&folder.root.join(path))?, modified)?);
    }
    if metadata.is_dir() {
        let mut header = header(EntryType::Directory, FOLDER_MODE, 0);
        header.set_mtime(modified);
        return Ok(builder.append_data(&mut header, path, io::empty())?);
    }

    let Some(file) = folder.open(path)? else { return Ok(()) };
    // The header gives the size that was listed, so a file that has grown since is cut to it.
    let mut content = file.take(metadata.len());
    let mut header = header(EntryType::Regular, metadata.permissions().mode(), metadata.len());
    header.set_mtime(modified);
    builder.append_data(&mut header, path, &mut content)?;
    ensure!(content.limit() == 0, "it shrank while it was read");
    Ok(())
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

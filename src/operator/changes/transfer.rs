//! Carries a change set to another machine, in one file.
//!
//! The file is a tar archive. Its members are the manifest as `ID.json`, then `about.json`, then each content under
//! its digest. Whoever made it may be hostile, so no name in it becomes a path unless the manifest lists that digest.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tar::{Entries, Header};

use super::file_state::FileState;
use super::id::ChangeSetId;
use super::selection::Selection;
use super::set::{Change, ChangeSet, ChangeSetMetadata, MANIFEST_FILE, METADATA_FILE, Manifest};
use super::snapshot::MAX_CONTENT_BYTES;
use super::store::ChangeSetStore;
use crate::operator::folders::{self, write_json};
use crate::operator::ui::Failure;

/// This is room for the most files that a set can have.
pub const MAX_DOCUMENT_BYTES: u64 = 256 << 20;
const MEMBER_MODE: u32 = 0o644;

/// Writes the changes at `paths`, or all of them, to a new file. Returns the id that an import will give them.
pub fn export(set: &ChangeSet, paths: &[String], file: &Path) -> Result<ChangeSetId> {
    let changes = Selection::of_paths(set, paths)?.changes;
    set.check_content()?;
    let manifest = if changes.len() == set.manifest.changes.len() {
        set.manifest_text()?
    } else {
        serde_json::to_vec(&Manifest::new(&set.manifest.folder, changes.clone()))?
    };
    folders::write_new(file, |out| pack(set, &manifest, &changes, out))?;
    Ok(ChangeSetId::of_manifest(&manifest))
}

/// Writes all of a set whose content has been checked.
pub fn export_whole(set: &ChangeSet, out: &mut File) -> io::Result<()> {
    pack(set, &set.manifest_text()?, &set.manifest.changes, out)
}

fn pack(set: &ChangeSet, manifest: &[u8], changes: &[Change], out: &mut File) -> io::Result<()> {
    let id = ChangeSetId::of_manifest(manifest);
    let metadata = serde_json::to_vec(&portable(&set.metadata))?;
    let mut builder = tar::Builder::new(BufWriter::new(out));
    append(&mut builder, &format!("{}.json", id.as_str()), manifest.len() as u64, manifest)?;
    append(&mut builder, METADATA_FILE, metadata.len() as u64, metadata.as_slice())?;
    for (digest, state) in contents(changes) {
        append(&mut builder, digest, state.size, set.open_content(state)?)?;
    }
    builder.into_inner()?.flush()
}

/// Checks the set in `file` as a stored one is checked, and adds it to the store.
pub fn import(file: &Path, store: &ChangeSetStore) -> Result<ChangeSet> {
    let staging = store.staging_folder()?;
    let id = unpack_file(file, staging.path()).map_err(|error| {
        Failure::usage(format!("{} is not a whole change set: {error:#}", file.display()))
            .hint("make it again with `bh changes export`")
    })?;
    match store.load_intact(&id) {
        Some(known) => Ok(known),
        None => store.admit(&id, staging),
    }
}

/// Gives a set that the store has without its content the content in `file`, which is checked as in an import.
pub fn complete(id: &ChangeSetId, file: File, store: &ChangeSetStore) -> Result<()> {
    let staging = store.staging_folder()?;
    ensure!(unpack(file, staging.path())? == *id, "it is another change set");
    write_json(&staging.path().join(METADATA_FILE), &store.metadata(id)?)?;
    store.admit(id, staging).map(drop)
}

fn unpack_file(file: &Path, folder: &Path) -> Result<ChangeSetId> {
    ensure!(fs::metadata(file)?.is_file(), "it is not an ordinary file");
    unpack(File::open(file)?, folder)
}

fn unpack(file: File, folder: &Path) -> Result<ChangeSetId> {
    let mut archive = tar::Archive::new(BufReader::new(file));
    // Raw entries, because the tar crate would read a long name of any size into memory.
    let mut members = archive.entries()?.raw(true);

    let manifest = Document::read(&mut members)?;
    let id = ChangeSetId::of_manifest(&manifest.content);
    ensure!(manifest.name == format!("{}.json", id.as_str()), "its manifest has another digest");
    fs::write(folder.join(MANIFEST_FILE), manifest.content)?;
    let metadata = serde_json::from_slice(&Document::read(&mut members)?.content)?;
    write_json(&folder.join(METADATA_FILE), &ChangeSetMetadata { imported: true, ..portable(&metadata) })?;
    let set = ChangeSet::open(id, folder.to_owned())?;

    let mut missing = contents(&set.manifest.changes);
    for member in members {
        let mut member = member?;
        let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        let Some(state) = missing.remove(name.as_str()) else { bail!("its manifest does not list {name:?}") };
        ensure!(member.size() == state.size && state.size <= MAX_CONTENT_BYTES, "a file has another size");
        io::copy(&mut member, &mut File::create_new(folder.join(name))?)?;
    }
    set.check_content()?;
    Ok(set.id)
}

/// A member of the archive that is read into memory.
struct Document {
    name: String,
    content: Vec<u8>,
}

impl Document {
    fn read(members: &mut Entries<impl Read>) -> Result<Self> {
        let mut member = members.next().context("it ends too early")?.ok().context("it is no tar archive")?;
        ensure!(member.size() <= MAX_DOCUMENT_BYTES, "it has a member of more than {} MiB", MAX_DOCUMENT_BYTES >> 20);
        let mut content = Vec::new();
        member.read_to_end(&mut content)?;
        Ok(Self { name: String::from_utf8_lossy(&member.path_bytes()).into_owned(), content })
    }
}

/// The part of a set's metadata that means something on another machine.
fn portable(metadata: &ChangeSetMetadata) -> ChangeSetMetadata {
    ChangeSetMetadata { created: metadata.created, left_out: metadata.left_out.clone(), ..Default::default() }
}

/// Each content once, by its digest.
fn contents(changes: &[Change]) -> BTreeMap<&str, &FileState> {
    changes.iter().flat_map(Change::states).map(|state| (state.sha256.as_str(), state)).collect()
}

fn append(builder: &mut tar::Builder<impl Write>, name: &str, size: u64, content: impl Read) -> io::Result<()> {
    let mut header = Header::new_ustar();
    header.set_mode(MEMBER_MODE);
    header.set_size(size);
    builder.append_data(&mut header, name, content)
}

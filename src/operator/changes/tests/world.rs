//! The folders that a test works in, and ways to fill and compare them.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tar::EntryType;
use tempfile::TempDir;

use crate::operator::changes::ProjectFolder;
use crate::operator::changes::apply::write_to_folder;
use crate::operator::changes::journal::Journal;
use crate::operator::changes::selection::Selection;
use crate::operator::changes::{
    ChangeSet, ChangeSetStore, CollectedChanges, FileState, LeftOut, Returned, Snapshot, pack_folder, write_diff,
};

pub struct World {
    pub top: TempDir,
    /// The user's folder.
    pub folder: PathBuf,
    pub sandbox: PathBuf,
    pub journals: PathBuf,
    pub store: ChangeSetStore,
}

impl World {
    pub fn new() -> Self {
        let top = tempfile::tempdir().unwrap();
        let create = |name| {
            let path = top.path().join(name);
            fs::create_dir(&path).unwrap();
            path
        };
        let journals = create("journals");
        Self {
            folder: create("folder"),
            sandbox: create("sandbox"),
            store: ChangeSetStore::at(create("store"), journals.clone()),
            journals,
            top,
        }
    }

    pub fn pack(&self) -> (Snapshot, LeftOut) {
        let packed = pack_folder(&self.folder, tempfile::tempfile().unwrap(), u64::MAX).unwrap();
        (packed.snapshot, packed.left_out)
    }

    /// Puts the folder in the sandbox, and returns its snapshot.
    pub fn send(&self) -> Snapshot {
        let (mut base, _) = self.pack();
        base.archive.rewind().unwrap();
        tar::Archive::new(&base.archive).unpack(&self.sandbox).unwrap();
        base
    }

    pub fn sandbox_archive(&self) -> File {
        let mut builder = tar::Builder::new(tempfile::tempfile().unwrap());
        builder.follow_symlinks(false);
        builder.sparse(false);
        builder.append_dir_all(".", &self.sandbox).unwrap();
        builder.into_inner().unwrap()
    }

    pub fn collect(&self, base: &Snapshot) -> CollectedChanges {
        self.collect_archive(base, self.sandbox_archive()).unwrap()
    }

    pub fn collect_archive(&self, base: &Snapshot, archive: File) -> Result<CollectedChanges> {
        let returned = Returned { is_original: true, ..Returned::whole(archive)? };
        self.store.collect(&ProjectFolder::Here(self.folder.clone()), base, &returned, None)
    }

    /// Sends the folder, edits it in the sandbox, and returns the change set.
    pub fn edit(&self, edit: impl FnOnce(&Path)) -> ChangeSet {
        let base = self.send();
        edit(&self.sandbox);
        self.collect(&base).set.expect("the edit changes something")
    }

    /// Collects an archive that no honest tar would make. Each of its members has the mode 4755.
    pub fn collect_forged(&self, members: &[Member]) -> Result<CollectedChanges> {
        let mut builder = tar::Builder::new(tempfile::tempfile().unwrap());
        for member in members {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..member.name.len()].copy_from_slice(member.name);
            header.set_entry_type(member.kind);
            header.set_link_name_literal(member.target).unwrap();
            header.set_size(0);
            header.set_mode(0o4755);
            header.set_cksum();
            builder.append(&header, io::empty()).unwrap();
        }
        let (base, _) = self.pack();
        self.store.collect(
            &ProjectFolder::Here(self.folder.clone()),
            &base,
            &Returned::whole(builder.into_inner().unwrap())?,
            None,
        )
    }

    pub fn apply(&self, set: &ChangeSet) -> Result<()> {
        write_to_folder(&Selection::of_paths(set, &[])?, &self.folder, Journal::begin(&self.journals, &self.folder)?)
    }

    /// Asserts that applying the set fails for the `expected` reason, and leaves the folder as it was.
    #[track_caller]
    pub fn assert_refused(&self, set: &ChangeSet, expected: &str) {
        let before = tree(&self.folder);
        let refusal = format!("{:#}", self.apply(set).unwrap_err());
        assert!(refusal.contains(expected), "{refusal}");
        assert_eq!(tree(&self.folder), before);
    }
}

/// An empty member of a forged archive.
#[derive(Clone, Copy)]
pub struct Member {
    pub name: &'static [u8],
    pub kind: EntryType,
    pub target: &'static str,
}

impl Member {
    pub fn file(name: &'static [u8]) -> Self {
        Self { name, kind: EntryType::Regular, target: "" }
    }
}

/// Writes a file with the mode 644, whatever the umask is.
pub fn write(root: &Path, path: &str, content: impl AsRef<[u8]>) {
    let path = root.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    set_mode(&path, 0o644);
}

pub fn write_each(root: &Path, paths: &[&str], content: &str) {
    for path in paths {
        write(root, path, content);
    }
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Every file and link below `root`.
pub fn tree(root: &Path) -> BTreeMap<PathBuf, FileState> {
    let mut tree = BTreeMap::new();
    for entry in ignore::WalkBuilder::new(root).standard_filters(false).build() {
        let path = entry.unwrap().into_path();
        if let Some(state) = FileState::on_disk(&path).unwrap() {
            tree.insert(path.strip_prefix(root).unwrap().to_owned(), state);
        }
    }
    tree
}

pub fn changed_paths(set: &ChangeSet) -> Vec<&str> {
    set.manifest.changes.iter().map(|change| change.path.as_str()).collect()
}

/// The diff without its colours, and without its last line, which names a temporary folder.
pub fn plain_diff(set: &ChangeSet) -> String {
    let mut diff = String::new();
    write_diff(set, |text| diff += &format!("{}\n", console::strip_ansi_codes(&text))).unwrap();
    diff.trim_end().rsplit_once('\n').unwrap().0.to_owned()
}

/// A git that works in `folder`, and ignores the settings of whoever runs the tests.
pub fn git(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    git
}

/// Makes `folder` a repository if it is none, and commits all that it holds, ignored or not.
pub fn commit_all(folder: &Path) {
    succeed(git(folder).args(["init", "--quiet"]));
    succeed(git(folder).args(["add", "--all", "--force"]));
    let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"];
    succeed(git(folder).args(identity).args(["commit", "--quiet", "--allow-empty", "--message", "A commit"]));
}

pub fn sent_paths(snapshot: &Snapshot) -> Vec<&str> {
    snapshot.entries.keys().map(String::as_str).collect()
}

#[track_caller]
pub fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

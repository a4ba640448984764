//! The whole path on this machine, with the system's tar in the sandbox's place.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::Seek;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::journal::{Journal, Move};
use super::snapshot::Version;
use super::*;

struct World {
    temporary: tempfile::TempDir,
    folder: PathBuf,
    sandbox: PathBuf,
    store: Store,
}

fn write(root: &Path, path: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
    fs::write(root.join(path), content).unwrap();
}

fn tree(root: &Path) -> BTreeMap<PathBuf, Version> {
    let files = ignore::WalkBuilder::new(root)
        .standard_filters(false)
        .build()
        .map(Result::unwrap)
        .filter(|entry| entry.file_name() != MARKER);
    files
        .filter_map(|entry| {
            Some((entry.path().strip_prefix(root).unwrap().to_owned(), Version::on_disk(entry.path()).unwrap()?))
        })
        .collect()
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

impl World {
    fn new() -> Self {
        let temporary = tempfile::tempdir().unwrap();
        let [folder, sandbox, store, _] = ["folder", "sandbox", "store", "journals"]
            .map(|name| temporary.path().join(name))
            .map(|path| (fs::create_dir(&path).unwrap(), path).1);
        Self { temporary, folder, sandbox, store: Store(store) }
    }

    fn send(&self, to: &Path) -> (Snapshot, LeftOut) {
        let (mut base, left_out) = Snapshot::of_folder(&self.folder, tempfile::tempfile().unwrap(), u64::MAX).unwrap();
        base.archive.rewind().unwrap();
        succeed(Command::new("tar").args(["-xpf", "-"]).current_dir(to).stdin(base.archive.try_clone().unwrap()));
        (base, left_out)
    }

    fn returned(&self) -> File {
        let archive = tempfile::tempfile().unwrap();
        succeed(
            Command::new("tar")
                .args(["-cf", "-", "."])
                .env("COPYFILE_DISABLE", "1")
                .current_dir(&self.sandbox)
                .stdout(archive.try_clone().unwrap()),
        );
        archive
    }

    fn work(&self, edit: impl FnOnce(&Path)) -> Option<ChangeSet> {
        let (base, _) = self.send(&self.sandbox);
        edit(&self.sandbox);
        let returned = Snapshot::of_archive(self.returned(), &mut LeftOut::default()).unwrap();
        self.store.record(&self.folder, &base, &returned, &mut LeftOut::default()).unwrap()
    }

    fn journals(&self) -> PathBuf {
        self.temporary.path().join("journals")
    }

    fn refusal(&self, set: &ChangeSet) -> String {
        let before = tree(&self.folder);
        let refusal = apply::apply(set, &self.journals(), || ()).unwrap_err();
        assert_eq!(tree(&self.folder), before);
        format!("{refusal:#}")
    }
}

fn scramble(root: &Path, rng: &mut fastrand::Rng) {
    let long = "n".repeat(120);
    let names = ["a", "b c", "é漢", "-x", "q\"\\\t", &long];
    for _ in 0..rng.usize(1..10) {
        let path: Vec<&str> = (0..rng.usize(1..4)).map(|_| names[rng.usize(..names.len())]).collect();
        let mut place = root.to_owned();
        for name in &path {
            if !fs::symlink_metadata(&place).is_ok_and(|metadata| metadata.is_dir()) {
                let _ = fs::remove_file(&place);
                fs::create_dir(&place).unwrap();
            }
            place.push(name);
        }
        let kept =
            Some(&place).filter(|place| !place.is_symlink()).and_then(|place| fs::read(place).ok()).unwrap_or_default();
        let _ = fs::remove_file(&place).or_else(|_| fs::remove_dir_all(&place));
        let lines = ["one\n", "two\r\n", "\n", "--- a\n", "no end", "é\r"];
        let text: String = (0..rng.usize(..30)).map(|_| lines[rng.usize(..lines.len())]).collect();
        let content = match rng.u8(..7) {
            0 => continue,
            1 => {
                // No loops: git cannot apply even its own patch that replaces one with a folder.
                symlink([".", "../x//./y/", "/nowhere", &"t".repeat(120)][rng.usize(..4)], &place).unwrap();
                continue;
            }
            2 => (0..rng.usize(..300)).map(|_| rng.u8(..)).collect(),
            3 => kept,
            4 => [b"first\n", &kept[..], b"last\n"].concat(),
            _ => text.into_bytes(),
        };
        fs::write(&place, content).unwrap();
        fs::set_permissions(&place, Permissions::from_mode([0o644, 0o755, 0o600][rng.usize(..3)])).unwrap();
    }
}

#[test]
fn any_edit_survives_the_round_trip_by_apply_and_by_git() {
    for seed in 0..150 {
        let (world, mut rng) = (World::new(), fastrand::Rng::with_seed(seed));
        scramble(&world.folder, &mut rng);
        let (before, copy) = (tree(&world.folder), tempfile::tempdir().unwrap());
        world.send(copy.path());
        let set = world.work(|sandbox| scramble(sandbox, &mut rng));
        assert_eq!(tree(&world.folder), before, "seed {seed}: the folder was touched");
        let mut patch = tempfile::NamedTempFile::new().unwrap();
        if let Some(set) = set {
            diff::patch(&set, &mut patch).unwrap();
            apply::apply(&set, &world.journals(), || ()).unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
        }
        assert_eq!(tree(&world.folder), tree(&world.sandbox), "seed {seed}");
        succeed(
            Command::new("git")
                .args(["apply", "--allow-empty"])
                .arg(patch.path())
                .env("SEED", seed.to_string())
                .current_dir(copy.path()),
        );
        let as_git_sees = |root| {
            tree(root)
                .into_iter()
                .map(|(path, version)| (path, Version { mode: version.mode & 0o100, ..version }))
                .collect::<Vec<_>>()
        };
        assert_eq!(as_git_sees(copy.path()), as_git_sees(&world.sandbox), "seed {seed}");
    }
}

#[test]
fn secrets_and_ignored_files_stay_out_and_are_named() {
    let world = World::new();
    let key = format!("-----BEGIN EC PRIVATE KEY-----\n{}\n", "A".repeat(64));
    let files = [
        (".gitignore", "build/\n"),
        (".bhignore", "notes\n!test.pem\n"),
        ("sub/.gitignore", "*.log\n"),
        ("deploy", &key),
        ("test.pem", &key),
    ];
    let empty =
        [".env", ".env.example", "sub/.env.prod", ".git/config", "build/x", "notes", "sub/a.log", "a.log", "tls.key"]
            .map(|path| (path, ""));
    files.iter().chain(&empty).for_each(|(path, content)| write(&world.folder, path, content));
    let (base, left_out) = world.send(&world.sandbox);
    assert_eq!(
        base.entries.keys().collect::<Vec<_>>(),
        [".bhignore", ".env.example", ".gitignore", "a.log", "sub/.gitignore", "test.pem"]
    );
    assert_eq!(left_out.0["may hold secrets"], [".env", "sub/.env.prod", "tls.key", "deploy"]);
    assert_eq!(left_out.0[".gitignore"], ["build", "sub/a.log"]);
    let sneaky =
        |sandbox: &Path| [".GIT/hooks/pre-commit", "build/y", ".env"].iter().for_each(|path| write(sandbox, path, "x"));
    assert!(world.work(sneaky).is_none());
}

#[test]
fn a_folder_that_does_not_fit_is_refused() {
    let world = World::new();
    write(&world.folder, "big", [0; 2048]);
    assert!(
        Snapshot::of_folder(&world.folder, tempfile::tempfile().unwrap(), 2047)
            .is_err_and(|error| error.to_string().contains("more than"))
    );
}

#[test]
fn an_altered_set_is_refused() {
    let world = World::new();
    let set = world.work(|sandbox| ["a", "b"].iter().for_each(|name| write(sandbox, name, name))).unwrap();
    let home = world.store.0.join(&set.id);
    write(&home, &set.manifest.changes[1].after.as_ref().unwrap().sha256, "evil");
    assert!(world.refusal(&set).contains("was altered") && diff::show(&set, drop).is_err());
    write(&home, "manifest.json", fs::read_to_string(home.join("manifest.json")).unwrap().replace("\"a\"", "\"A\""));
    assert!(world.store.load(&set.id).unwrap_err().to_string().contains("was altered"));
}

#[test]
fn local_changes_and_links_and_collisions_stop_the_whole_set() {
    type Edit = fn(&Path);
    let cases: [(Edit, &str); 5] = [
        (|folder| write(folder, "old", "mine"), "old has changed since"),
        (|folder| fs::remove_file(folder.join("old")).unwrap(), "old has been deleted"),
        (|folder| write(folder, "dir/new", "mine"), "dir/new already exists"),
        (|folder| symlink("..", folder.join("dir")).unwrap(), "written through dir"),
        (|folder| write(folder, "DIR/other", ""), "dir collides with DIR"),
    ];
    for (meanwhile, expected) in cases {
        let world = World::new();
        write(&world.folder, "old", "1");
        let set =
            world.work(|sandbox| ["a", "dir/new", "old"].iter().for_each(|path| write(sandbox, path, "2"))).unwrap();
        meanwhile(&world.folder);
        let refusal = world.refusal(&set);
        assert!(refusal.contains(expected), "{refusal}");
    }
}

fn hostile(entries: &[(&str, Option<&str>)]) -> anyhow::Result<Snapshot> {
    let mut builder = tar::Builder::new(tempfile::tempfile().unwrap());
    for (path, target) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(if target.is_some() { tar::EntryType::Symlink } else { tar::EntryType::Regular });
        header.set_link_name_literal(target.unwrap_or_default()).unwrap();
        header.set_size(0);
        header.set_mode(0o4755);
        header.set_cksum();
        builder.append(&header, std::io::empty()).unwrap();
    }
    Snapshot::of_archive(builder.into_inner().unwrap(), &mut LeftOut::default())
}

#[test]
fn a_hostile_archive_writes_nothing_outside() {
    assert!(
        hostile(&[("../x", None)]).is_err()
            && hostile(&[("/tmp/x", None)]).is_err()
            && hostile(&[("x", None), ("x", None)]).is_err()
    );
    assert_eq!(hostile(&[("x", None)]).unwrap().entries["x"].version.mode, 0o755);
    for (entries, expected) in [
        ([("out", Some("..")), ("out/x", None)], "written through"),
        ([("Readme", None), ("README", None)], "collides"),
    ] {
        let world = World::new();
        let set = world
            .store
            .record(&world.folder, &hostile(&[]).unwrap(), &hostile(&entries).unwrap(), &mut LeftOut::default())
            .unwrap()
            .unwrap();
        assert!(world.refusal(&set).contains(expected));
    }
}

#[test]
fn a_short_archive_or_a_wiped_workspace_is_not_a_deletion() {
    let world = World::new();
    write(&world.folder, "a", "1");
    assert!(
        world
            .work(|sandbox| ["a", MARKER].iter().for_each(|path| fs::remove_file(sandbox.join(path)).unwrap()))
            .is_none()
    );
    let archive = world.returned();
    archive.set_len(512).unwrap();
    assert!(Snapshot::of_archive(archive, &mut LeftOut::default()).is_err());
}

#[test]
fn an_apply_that_stops_at_any_move_is_undone() {
    for stop_at in 0..5 {
        let world = World::new();
        ["a", "d", "edited"].iter().for_each(|path| write(&world.folder, path, "old"));
        let (before, new) = (tree(&world.folder), Version::of(false, 0o644, &b"new"[..]).unwrap());
        let out = |path: &str| Move::Out(path.into(), Some(before[Path::new(path)].clone()));
        let mut moves = vec![
            out("a"),
            out("d"),
            Move::Folder("d".into()),
            Move::In("a".into(), new.clone()),
            Move::In("d/x".into(), new),
        ];
        moves.insert(stop_at + 1, Move::Out("edited".into(), None));
        let mut journal = Journal::begin(&world.journals(), &world.folder).unwrap();
        journal.create_staging().unwrap();
        for (index, _) in moves.iter().enumerate().filter(|(_, step)| matches!(step, Move::In(..))) {
            fs::write(journal.slot(index), "new").unwrap();
            fs::set_permissions(journal.slot(index), Permissions::from_mode(0o644)).unwrap();
        }
        assert!(journal.perform(moves).is_err());
        drop(journal);
        assert_eq!(recover_all(&world.journals()).unwrap(), std::slice::from_ref(&world.folder));
        assert_eq!(tree(&world.folder), before, "stopped at {stop_at}");
    }
}

#[test]
fn the_diff_hides_nothing_and_moves_no_cursor() {
    let world = World::new();
    let set = world
        .work(|sandbox| {
            write(
                sandbox,
                "a\u{202e}\n.sh",
                b"echo this line is long enough to count as text\x1b[2K\r\nrm -rf \xff\0\n",
            )
        })
        .unwrap();
    let mut shown = String::new();
    diff::show(&set, |text| shown += &console::strip_ansi_codes(&text)).unwrap();
    assert!(shown.starts_with("a\\u{202e}\\n.sh (added, mode "), "{shown}");
    assert!(shown.contains("text\\u{1b}[2K\\r\n+rm -rf \\xff\\u{0}\n"), "{shown}");
}

#[test]
fn padding_or_a_binary_past_does_not_hide_a_script() {
    let world = World::new();
    write(&world.folder, "was-binary", [0; 64]);
    let set = world.work(|sandbox| {
        write(sandbox, "padded", [&b"#!/bin/sh\nfirst\n"[..], &[0; 500]].concat());
        write(sandbox, "was-binary", "second\u{fe01}\n");
    });
    let mut shown = String::new();
    diff::show(&set.unwrap(), |text| shown += &console::strip_ansi_codes(&text)).unwrap();
    assert!(shown.contains("+first\n") && shown.contains("+second\\u{fe01}\n"), "{shown}");
}

#[test]
fn a_patch_applies_in_a_folder_below_the_top_of_a_repository() {
    let world = World::new();
    succeed(Command::new("git").args(["init", "--quiet"]).current_dir(world.temporary.path()));
    let mut patch = tempfile::NamedTempFile::new().unwrap();
    diff::patch(&world.work(|sandbox| write(sandbox, "new", "1\n")).unwrap(), &mut patch).unwrap();
    succeed(Command::new("git").arg("apply").arg(patch.path()).current_dir(&world.folder));
    assert_eq!(fs::read(world.folder.join("new")).unwrap(), b"1\n");
}

//! What is sent to a sandbox, and what is taken back from it.

use std::fs;

use serde_json::json;
use tar::EntryType;

use super::world::{Member, World, changed_paths, plain_diff, sent_paths, write, write_each};
use crate::operator::changes::ProjectFolder;
use crate::operator::changes::{FileState, Returned, pack_folder};
use crate::operator::ui::{Exit, Failure};

fn private_key() -> String {
    format!("-----BEGIN EC PRIVATE KEY-----\n{}\n", "A".repeat(64))
}

#[test]
fn secrets_and_ignored_files_stay_out_and_are_named() {
    let world = World::new();
    write(&world.folder, ".gitignore", "build/\n");
    write(&world.folder, ".bhignore", "notes\n!test.pem\n");
    write(&world.folder, "sub/.gitignore", "*.log\n");
    write(&world.folder, "parser.py", "HEADER = '-----BEGIN EC PRIVATE KEY-----'\n");
    write_each(&world.folder, &["deploy", "test.pem"], &private_key());
    write_each(&world.folder, &[".env", ".env.example", "sub/.env.prod", "tls.key", ".git/config"], "");
    write_each(&world.folder, &["build/x", "notes", "sub/a.log", "a.log"], "");

    let (base, left_out) = world.pack();
    let expected = [".bhignore", ".env.example", ".gitignore", "a.log", "parser.py", "sub/.gitignore", "test.pem"];
    assert_eq!(sent_paths(&base), expected);
    insta::assert_json_snapshot!(left_out, @r#"
    {
      ".bhignore": [
        "notes"
      ],
      ".gitignore": [
        "build",
        "sub/a.log"
      ],
      "may hold secrets": [
        ".env",
        "deploy",
        "sub/.env.prod",
        "tls.key"
      ],
      "version control": [
        ".git"
      ]
    }
    "#);
}

#[test]
fn a_linked_worktree_that_git_cannot_open_still_follows_the_excludes_of_its_repository() {
    let world = World::new();
    write(world.top.path(), "main/.git/info/exclude", "private\n");
    write(world.top.path(), "main/.git/worktrees/w/commondir", "../..\n");
    write(&world.folder, ".git", "gitdir: ../main/.git/worktrees/w\n");
    write_each(&world.folder, &["private", "public"], "");
    assert_eq!(sent_paths(&world.pack().0), ["public"]);
}

#[test]
fn what_would_not_be_sent_is_not_taken_back() {
    let world = World::new();
    write(&world.folder, ".gitignore", "build/\n");
    let set = world.edit(|sandbox| {
        write(sandbox, ".gitignore", "");
        write(sandbox, "deploy", private_key());
        write_each(sandbox, &[".Git/hooks/pre-commit", "build/x", "build/y", ".env"], "x");
    });
    assert_eq!(changed_paths(&set), [".gitignore"]);
    let left_out = "left out (.gitignore): build\n\
                    left out (may hold secrets): .env, deploy\n\
                    left out (version control): .Git\n";
    assert!(plain_diff(&set).contains(left_out), "{}", plain_diff(&set));
}

#[test]
fn a_folder_that_does_not_fit_is_refused() {
    let world = World::new();
    write(&world.folder, "big", [0; 2048]);
    let pack = |max_bytes| pack_folder(&world.folder, tempfile::tempfile().unwrap(), max_bytes);
    assert!(pack(2048).is_ok());
    let failure = Failure::of(&pack(2047).err().unwrap());
    assert_eq!(failure.exit, Exit::Usage);
    assert!(failure.message.contains("holds more than"), "{failure}");
}

#[test]
fn an_archive_with_a_path_outside_or_a_path_twice_is_refused() {
    let dangling = Member { kind: EntryType::Link, target: "nothing", ..Member::file(b"x") };
    for (members, expected) in [
        (vec![Member::file(b"../x")], "not a plain path"),
        (vec![Member::file(b"/tmp/x")], "not a plain path"),
        (vec![Member::file(b"x"), Member::file(b"x")], "twice"),
        (vec![dangling], "a hard link to nothing"),
    ] {
        let error = format!("{:#}", World::new().collect_forged(&members).unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn setuid_bits_pipes_and_names_that_are_not_utf8_do_not_come_back() {
    let pipe = Member { kind: EntryType::Fifo, ..Member::file(b"pipe") };
    let world = World::new();
    let collected = world.collect_forged(&[Member::file(b"x"), Member::file(b"a\xff"), pipe]).unwrap();
    let set = collected.set.unwrap();
    assert_eq!(changed_paths(&set), ["x"]);
    assert_eq!(set.manifest.changes[0].after.as_ref().unwrap().mode, 0o755);
    let expected = json!({"neither a file nor a link": ["pipe"], "the name is not UTF-8": ["a\u{fffd}"]});
    assert_eq!(json!(collected.left_out), expected);
}

#[test]
fn a_wiped_workspace_is_not_a_deletion() {
    let world = World::new();
    write(&world.folder, "a", "1");
    let base = world.send();
    fs::remove_file(world.sandbox.join("a")).unwrap();
    assert_eq!(world.collect(&base).set.unwrap().summary(), "1 file: 0 added, 0 changed, 1 deleted");

    let from_another_pod = Returned::whole(world.sandbox_archive()).unwrap();
    assert!(
        world
            .store
            .collect(&ProjectFolder::Here(world.folder.clone()), &base, &from_another_pod, None)
            .unwrap()
            .set
            .is_none()
    );
}

#[test]
fn an_archive_that_is_cut_short_is_refused() {
    let world = World::new();
    let base = world.send();
    let archive = world.sandbox_archive();
    archive.set_len(512).unwrap();
    let error = world.collect_archive(&base, archive).unwrap_err();
    assert_eq!(format!("{error:#}"), "read what the sandbox sent: the archive is cut short");
}

#[test]
fn a_base_that_has_advanced_offers_only_later_changes() {
    let world = World::new();
    write_each(&world.folder, &["edited", "deleted"], "1\n");
    let mut base = world.send();
    write(&world.sandbox, "edited", "2\n");
    fs::remove_file(world.sandbox.join("deleted")).unwrap();
    world.collect(&base).set.unwrap().advance(&mut base).unwrap();

    write(&world.sandbox, "edited", "3\n");
    let later = world.collect(&base).set.unwrap();
    assert_eq!(changed_paths(&later), ["edited"]);
    assert!(plain_diff(&later).contains("-2\n+3\n"));
}

#[test]
fn a_base_accepts_a_local_file_only_as_it_was_offered() {
    let world = World::new();
    write_each(&world.folder, &["taken", "rewritten"], "old");
    let mut base = world.send();
    write_each(&world.sandbox, &["taken", "rewritten"], "offered");
    write(&world.folder, "taken", "offered");
    write(&world.folder, "rewritten", "the user's own");

    let offered = [Some(FileState::of_file(0o644, &b"offered"[..]).unwrap())];
    for path in ["taken", "rewritten"] {
        base.accept(&world.folder, path, &offered).unwrap();
    }
    assert_eq!(changed_paths(&world.collect(&base).set.unwrap()), ["rewritten"]);
}

#[test]
fn a_set_is_found_by_eight_digits_until_it_is_removed() {
    let world = World::new();
    let id = world.edit(|sandbox| write(sandbox, "a", "1")).id;
    let resolve = |digits| world.store.resolve(&id.as_str()[..digits]).map_err(|error| error.to_string());
    assert_eq!(resolve(8), Ok(id.clone()));
    assert_eq!(resolve(7), Err("give at least 8 digits of the id".to_owned()));

    world.store.remove(&id).unwrap();
    assert_eq!(resolve(20), Err(format!("there is no change set {}", id.short())));
}

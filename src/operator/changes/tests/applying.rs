//! An apply writes all of a set or none of it, and only inside its folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::json;
use tar::EntryType;

use super::world::{Member, World, tree, write, write_each};
use crate::operator::changes::journal::{Journal, Move, recover_all};
use crate::operator::changes::{FileState, write_diff};
use crate::shared::digest::sha256;

fn file_state(content: &str) -> FileState {
    FileState::of_file(0o644, content.as_bytes()).unwrap()
}

#[test]
fn files_and_folders_can_take_each_others_places() {
    let world = World::new();
    write_each(&world.folder, &["was-file", "was-folder/deep/x", "emptied/deep/x"], "old");
    let set = world.edit(|sandbox| {
        fs::remove_file(sandbox.join("was-file")).unwrap();
        fs::remove_dir_all(sandbox.join("was-folder")).unwrap();
        fs::remove_dir_all(sandbox.join("emptied")).unwrap();
        write_each(sandbox, &["was-file/x", "was-folder"], "new");
    });
    world.apply(&set).unwrap();
    assert_eq!(tree(&world.folder), tree(&world.sandbox));
    assert!(!world.folder.join("emptied").exists());
}

#[test]
fn an_altered_set_is_refused() {
    let world = World::new();
    let set = world.edit(|sandbox| {
        write(sandbox, "a", "1");
        write(sandbox, "b", "2");
    });
    let location = world.store.location(&set.id);
    write(&location, &file_state("2").sha256, "evil");
    world.assert_refused(&set, "was altered");
    assert!(write_diff(&set, drop).is_err());
    assert!(set.check_content().is_err());

    let manifest = fs::read_to_string(location.join("manifest.json")).unwrap();
    write(&location, "manifest.json", manifest.replace(r#""a""#, r#""A""#));
    assert!(world.store.load(&set.id).unwrap_err().to_string().contains("was altered"));
}

#[test]
fn local_changes_and_links_and_collisions_stop_the_whole_set() {
    let assert_refused_after = |local_edit: fn(&Path), expected| {
        let world = World::new();
        write(&world.folder, "old", "1");
        let set = world.edit(|sandbox| write_each(sandbox, &["a", "dir/new", "old"], "2"));
        local_edit(&world.folder);
        world.assert_refused(&set, expected);
    };
    assert_refused_after(|folder| write(folder, "old", "mine"), "old has changed since");
    assert_refused_after(|folder| fs::remove_file(folder.join("old")).unwrap(), "old has been deleted");
    assert_refused_after(|folder| write(folder, "dir/new", "mine"), "dir/new already exists");
    assert_refused_after(|folder| symlink("..", folder.join("dir")).unwrap(), "written through dir");
    assert_refused_after(|folder| write(folder, "DIR/other", ""), "dir collides with DIR");
}

#[test]
fn a_set_cannot_write_through_its_own_link_or_collide_by_case() {
    let link = Member { kind: EntryType::Symlink, target: "..", ..Member::file(b"out") };
    for (members, expected) in [
        (vec![link, Member::file(b"out/x")], "written through"),
        (vec![Member::file(b"Readme"), Member::file(b"README")], "Readme collides with README"),
        (vec![Member::file(b"SUMS.py")], "SUMS.py collides with sums.py"),
    ] {
        let world = World::new();
        write(&world.folder, "sums.py", "");
        let set = world.collect_forged(&members).unwrap().set.unwrap();
        world.assert_refused(&set, expected);
    }
}

/// Takes the first `steps` steps of an apply that edits `a` and turns `d` into a folder, and leaves its journal behind.
fn interrupt_apply(world: &World, steps: usize) {
    let mut moves = vec![
        Move::Out("a".into(), Some(file_state("old"))),
        Move::Out("d".into(), Some(file_state("old"))),
        Move::Folder("d".into()),
        Move::In("a".into(), file_state("new")),
        Move::In("d/x".into(), file_state("new")),
    ];
    // This step fails after its rename, as it would for a file that an editor has just saved.
    moves.insert(steps, Move::Out("saved".into(), Some(file_state("other"))));

    let mut journal = Journal::begin(&world.journals, &world.folder).unwrap();
    journal.create_staging().unwrap();
    for (number, step) in moves.iter().enumerate() {
        if matches!(step, Move::In(..)) {
            write(&world.folder, journal.slot(number).to_str().unwrap(), "new");
        }
    }
    journal.perform(moves).unwrap_err();
}

#[test]
fn an_apply_that_stops_at_any_step_is_undone() {
    for steps in 0..=5 {
        let world = World::new();
        write_each(&world.folder, &["a", "d", "saved"], "old");
        let before = tree(&world.folder);
        interrupt_apply(&world, steps);
        assert_eq!(recover_all(&world.journals).unwrap(), [world.folder.as_path()]);
        assert_eq!(tree(&world.folder), before, "after {steps} steps");
    }
}

#[test]
fn an_undo_keeps_what_the_user_wrote_since_the_apply_was_killed() {
    let world = World::new();
    write_each(&world.folder, &["a", "d", "saved"], "old");
    interrupt_apply(&world, 5);
    write(&world.folder, "a", "mine");
    recover_all(&world.journals).unwrap();

    let tree = tree(&world.folder);
    assert_eq!(tree[Path::new("a")], file_state("old"));
    let kept = tree.iter().filter(|(path, _)| path.extension().is_some_and(|extension| extension == "kept"));
    assert_eq!(kept.map(|(_, state)| state).collect::<Vec<_>>(), [&file_state("mine")]);
}

#[test]
fn a_journal_of_format_1_is_undone() {
    let world = World::new();
    write(&world.folder, "a", "old");
    let before = tree(&world.folder);
    write(&world.folder, ".bh-apply-x/0", "old");
    write(&world.folder, ".bh-apply-x/1", "");
    fs::create_dir(world.folder.join("d")).unwrap();
    write(&world.folder, "a", "new");
    let state = |content| json!({"link": false, "mode": 0o644, "size": 3, "sha256": sha256(content)});
    let unfinished = json!([{"Out": ["a", state("old")]}, {"Folder": "d"}, {"In": ["a", state("new")]}]);
    let journal = json!({"format": 1, "root": world.folder, "staging": ".bh-apply-x", "unfinished": unfinished});
    write(&world.journals, "killed.json", journal.to_string());

    assert_eq!(recover_all(&world.journals).unwrap(), [world.folder.as_path()]);
    assert_eq!(tree(&world.folder), before);
    assert!(!world.folder.join("d").exists());
}

//! The diff that a person reads, and the patch that git reads.

use std::fs;
use std::os::unix::fs::symlink;

use super::world::{World, git, plain_diff, set_mode, succeed, write, write_each};
use crate::operator::changes::write_patch;

#[test]
fn the_diff_names_each_kind_of_change() {
    let world = World::new();
    let numbers: String = (1..=12).map(|number| format!("{number}\n")).collect();
    write(&world.folder, "edited", &numbers);
    write_each(&world.folder, &["deleted", "script"], "text\n");
    let set = world.edit(|sandbox| {
        write(sandbox, "binary", [0; 64]);
        write(sandbox, "edited", format!("0\n{}", numbers.trim_end()));
        fs::remove_file(sandbox.join("deleted")).unwrap();
        symlink("script", sandbox.join("link")).unwrap();
        set_mode(&sandbox.join("script"), 0o755);
    });
    insta::assert_snapshot!(plain_diff(&set), @r"
    binary (added, mode 644)
    binary or large content is not shown: 0 bytes before, 64 after

    deleted (deleted)
    @@ -1,1 +0,0 @@
    -text

    edited (changed)
    @@ -1,3 +1,4 @@
    +0
     1
     2
     3
    @@ -9,4 +10,4 @@
     9
     10
     11
    -12
    +12
    \ No newline at end of file

    link (added, link)
    @@ -0,0 +1,1 @@
    +script

    script (changed, mode 644 to mode 755)

    5 files: 2 added, 2 changed, 1 deleted; +3 -2 lines; 1 file not shown
    ");
}

#[test]
fn the_diff_hides_nothing_and_moves_no_cursor() {
    let content = b"echo this line is long enough to count as text\x1b[2K\r\nrm -rf \xff\0\n";
    let world = World::new();
    let diff = plain_diff(&world.edit(|sandbox| write(sandbox, "a\u{202e}\n.sh", content)));
    assert!(diff.starts_with("a\\u{202e}\\n.sh (added, mode 644)"), "{diff}");
    assert!(diff.contains("text\\u{1b}[2K\\r\n+rm -rf \\xff\\u{0}\n"), "{diff}");
}

#[test]
fn a_byte_is_told_apart_from_the_text_that_spells_it() {
    let world = World::new();
    write(&world.folder, "a", b"the separator is \\xff\n");
    let set = world.edit(|sandbox| write(sandbox, "a", b"the separator is \xff\n"));
    insta::assert_snapshot!(plain_diff(&set), @r"
    a (changed)
    @@ -1,1 +1,1 @@
    -the separator is \xff
    +the separator is \xff
    \ The line above has bytes that are not UTF-8, shown as \xNN

    1 file: 0 added, 1 changed, 0 deleted; +1 -1 lines
    ");
}

#[test]
fn padding_or_a_binary_past_does_not_hide_a_script() {
    let world = World::new();
    write(&world.folder, "was-binary", [0; 64]);
    let set = world.edit(|sandbox| {
        write(sandbox, "padded", [&b"#!/bin/sh\nfirst\n"[..], &[0; 500]].concat());
        write(sandbox, "was-binary", "second\u{fe01}\n");
        write(sandbox, "executable", [&b"third\n"[..], &[0; 500]].concat());
        set_mode(&sandbox.join("executable"), 0o755);
    });
    let diff = plain_diff(&set);
    for line in ["+first\n", "+second\\u{fe01}\n", "+third\n"] {
        assert!(diff.contains(line), "{diff}");
    }
}

#[test]
fn a_patch_applies_in_a_folder_below_the_top_of_a_repository() {
    let world = World::new();
    succeed(git(world.top.path()).args(["init", "--quiet"]));
    let set = world.edit(|sandbox| {
        write(sandbox, "text", "1\n");
        write(sandbox, "binary", b"\0\xff");
    });
    let mut patch = tempfile::NamedTempFile::new().unwrap();
    write_patch(&set, &mut patch).unwrap();

    succeed(git(&world.folder).arg("apply").arg(patch.path()));
    assert_eq!(fs::read(world.folder.join("text")).unwrap(), b"1\n");
    assert_eq!(fs::read(world.folder.join("binary")).unwrap(), b"\0\xff");
}

//! What moves out of a sandbox when its work is collected, with the real find and tar.

use std::time::Duration;

use super::project::{NEVER, OFTEN, Project, collect, end, paths, run};
use crate::operator::session::options::SessionKind;
use crate::operator::session::store::SessionStore;
use crate::operator::ui::Failure;

const MEGABYTE: usize = 1 << 20;

fn project_with_a_large_file(checkpoint_interval: Duration) -> Project {
    let project = Project::new(checkpoint_interval);
    project.write("deep/down/large", vec![b'x'; MEGABYTE]);
    project
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_an_unchanged_file_nor_an_ignored_one_moves() {
    let project = project_with_a_large_file(NEVER);
    let mut session = project.start().await;
    run(&mut session, "echo new >a; mkdir build; truncate -s 6G build/huge").await.unwrap();
    let end = end(session).await;
    let collected = end.changes.unwrap();
    assert_eq!(paths(&collected.set.unwrap()), ["a"]);
    assert_eq!(collected.left_out.lines(), ["left out (.gitignore): build"]);
    assert!(project.cluster.facts().output_bytes < MEGABYTE / 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_later_run_of_a_named_session_moves_no_more_than_the_first() {
    let project = project_with_a_large_file(NEVER);
    for script in ["echo 1 >a", "echo 2 >a"] {
        let stored = project.sessions().lock(&"s".parse().unwrap()).unwrap();
        let mut session = project.start_as(SessionKind::Named(stored)).await;
        run(&mut session, script).await.unwrap();
        assert_eq!(paths(&collect(session).await), ["a"]);
    }
    assert!(project.cluster.facts().output_bytes < MEGABYTE / 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_checkpoint_holds_does_not_move_again() {
    let project = Project::new(NEVER);
    let mut session = project.start().await;
    run(&mut session, "head -c 1M /dev/zero >made; sleep 0.2").await.unwrap();
    session.pause().await;
    run(&mut session, "echo new >a").await.unwrap();
    let set = collect(session).await;
    assert_eq!(paths(&set), ["a", "made"]);
    set.check_content().unwrap();
    assert!(project.cluster.facts().output_bytes < MEGABYTE * 3 / 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_keeps_the_size_and_the_time_is_still_found() {
    let project = project_with_a_large_file(NEVER);
    project.write("left/x", "1");
    project.write("right/x", "2");
    let mut session = project.start().await;
    let script = "cp -p a ref; echo new >a; touch -r ref a; rm ref; mv left t; mv right left; mv t right";
    run(&mut session, script).await.unwrap();
    assert_eq!(paths(&collect(session).await), ["a", "left/x", "right/x"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_takes_the_place_of_another_is_found() {
    let project = Project::new(NEVER);
    for name in ["moved", "replaced", "linked", "unlinked", "one/deep/x", "two/deep/x"] {
        project.write(name, format!("{name:10}"));
    }
    let mut session = project.start().await;
    run(&mut session, "mv moved replaced; ln -f linked unlinked; rm -r one; mv two one").await.unwrap();
    assert_eq!(paths(&collect(session).await), ["moved", "one/deep/x", "replaced", "two/deep/x", "unlinked"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn odd_names_links_and_deletions_come_back() {
    let project = project_with_a_large_file(NEVER);
    let mut session = project.start().await;
    let script = r#"rm -r deep; ln -s /etc deep; mkdir -p ' ./-d' 'b\n'
        echo 1 >' ./-d/--help'; echo 2 >'b\n/two
lines'; ln a hard; mkfifo pipe; echo 3 >"$(printf 'x\377')""#;
    run(&mut session, script).await.unwrap();
    let collected = end(session).await.changes.unwrap();
    assert_eq!(paths(&collected.set.unwrap()), [" ./-d/--help", "b\\n/two\nlines", "deep", "deep/down/large", "hard"]);
    let left_out = ["left out (neither a file nor a link): pipe", "left out (the name is not UTF-8): x\u{fffd}"];
    assert_eq!(collected.left_out.lines(), left_out);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_was_sent_is_followed_although_it_is_ignored_by_now() {
    let project = project_with_a_large_file(NEVER);
    let mut session = project.start().await;
    project.write(".gitignore", "deep/\na\n");
    run(&mut session, "echo new >a; touch deep/fresh").await.unwrap();
    assert_eq!(paths(&collect(session).await), ["a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_image_without_gnu_find_sends_the_whole_workspace() {
    let project = project_with_a_large_file(NEVER);
    project.replace_program("find", "echo 'find: unrecognized: -printf' >&2; exit 1");
    let mut session = project.start().await;
    run(&mut session, "echo new >a").await.unwrap();
    assert_eq!(paths(&collect(session).await), ["a"]);
    assert!(project.cluster.facts().output_bytes > MEGABYTE);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_vanishes_between_the_listing_and_the_packing_is_no_obstacle_and_no_deletion() {
    let project = Project::new(NEVER);
    project.write("temporary", "");
    let mut session = project.start().await;
    run(&mut session, "echo new >a; touch temporary").await.unwrap();
    let churn = r#"PATH=/usr/bin:/bin; test "$1" = -cf || exec tar "$@"
        rm temporary; tar "$@"; code=$?; touch temporary; exit $code"#;
    project.replace_program("tar", churn);
    let set = collect(session).await;
    assert_eq!(paths(&set), ["a"]);
    assert_eq!(set.metadata.left_out, ["left out (it vanished while it was being fetched): temporary"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_was_skipped_is_never_taken_for_a_deleted_one() {
    for (program, trouble) in [
        ("tar", "echo 'tar: ./a: Cannot open: Permission denied' >&2; exit 2"),
        ("find", "echo \"find: './a': Input/output error\" >&2; exit 1"),
        ("find", "kill -9 $$"),
    ] {
        let project = Project::new(NEVER);
        let session = project.start().await;
        let passes_for_gnu = r#"case "$*" in --version | *"-maxdepth 0"*) test "$1" = . || echo GNU; exit;; esac"#;
        project.replace_program(program, &format!("{passes_for_gnu}; {trouble}"));
        let end = end(session).await;
        let failure = Failure::of(&end.collected.unwrap_err());
        assert!(failure.message.contains("the workspace in the sandbox"), "{failure}");
        assert!(project.stored_sets().is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_never_alters_the_sandbox() {
    let project = Project::new(OFTEN);
    let mut session = project.start().await;
    project.replace_program("xargs", "echo 'find: ./d: Permission denied' >&2; exit 123");
    project.replace_program("chmod", "touch altered");
    project.run_until(&mut session, "true", "CheckpointFailed").await;
    assert!(!project.cluster.workspace().join("altered").exists());

    assert!(end(session).await.collected.is_err());
    assert!(project.cluster.workspace().join("altered").exists());
}

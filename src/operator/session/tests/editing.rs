//! What the user does to the folder between two turns, and what the model is told of it.

use std::fs;

use super::project::{NEVER, Project, collect, end, paths, run};
use crate::operator::changes::{ChangeSet, Untaken};
use crate::operator::session::active::ActiveSession;
use crate::operator::session::options::SessionKind;
use crate::operator::session::state::TurnKind;
use crate::operator::session::store::SessionStore;

const MEGABYTE: usize = 1 << 20;

/// Opens the session `s` as a turn of `bh drive` does.
async fn begin(project: &Project) -> ActiveSession<'_> {
    let stored = project.sessions().lock(&"s".parse().unwrap()).unwrap();
    let mut session = project.start_as(SessionKind::Named(stored)).await;
    session.send_local_edits().await;
    session
}

async fn turn(project: &Project, script: &str) -> Option<ChangeSet> {
    let mut session = begin(project).await;
    run(&mut session, script).await.unwrap();
    end(session).await.changes.unwrap().set
}

fn rejecting(paths: &[&str]) -> Untaken {
    Untaken { rejected: paths.iter().map(|path| path.to_string()).collect(), ..Untaken::default() }
}

fn in_sandbox(project: &Project, path: &str) -> Option<String> {
    fs::read_to_string(project.cluster.workspace().join(path)).ok()
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_users_edits_go_in_and_none_comes_back_as_a_change() {
    let project = Project::new(NEVER);
    project.write("large", vec![b'x'; MEGABYTE]);
    project.write("folder/deleted", "");
    project.write("later-ignored", "");
    turn(&project, "echo agent >b").await;
    let sent_before = project.cluster.facts().input_bytes;

    project.write("a", "edited\n");
    project.write(".gitignore", "later-ignored\n");
    project.write(".env", "PASSWORD=hunter2\n");
    fs::remove_dir_all(project.folder().join("folder")).unwrap();
    project.write("folder", "now a file");
    assert_eq!(paths(&turn(&project, "true").await.unwrap()), ["b"]);

    let expected = [Some("edited\n".into()), Some("now a file".into()), Some(String::new()), None];
    assert_eq!(["a", "folder", "later-ignored", ".env"].map(|path| in_sandbox(&project, path)), expected);
    assert!(project.cluster.facts().input_bytes - sent_before < MEGABYTE / 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_both_sides_have_changed_is_named_and_stays_as_each_has_it() {
    let project = Project::new(NEVER);
    project.write("deleted", "");
    turn(&project, "echo agent | tee a deleted same c; mkdir d; touch d/x").await;
    for path in ["a", "c/x", "d"] {
        project.write(path, "user\n");
    }
    project.write("same", "agent\n");
    fs::remove_file(project.folder().join("deleted")).unwrap();

    let session = begin(&project).await;
    assert!(project.has_heard(r#"EditsConflict(["a", "deleted", "c/x", "d"])"#));
    assert!(session.briefing(TurnKind::Later, &[]).unwrap().contains("only your version: a, deleted, c/x, d"));
    assert_eq!(paths(&collect(session).await), ["a", "c", "d/x", "deleted"]);
    assert_eq!(in_sandbox(&project, "a").unwrap(), "agent\n");
    assert_eq!(fs::read_to_string(project.folder().join("a")).unwrap(), "user\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_was_rejected_is_undone_in_the_sandbox_and_later_sets_start_from_the_folder() {
    let project = Project::new(NEVER);
    let mut first = turn(&project, "echo one >a").await.unwrap();
    project.write("a", "one\n");
    first.mark_applied(Untaken::default()).unwrap();

    let mut second = turn(&project, "echo two >a; echo new >taken; touch rejected").await.unwrap();
    project.write("taken", "new\n");
    second.mark_applied(rejecting(&["a", "rejected"])).unwrap();
    assert!(turn(&project, "true").await.is_none());
    assert_eq!([in_sandbox(&project, "a"), in_sandbox(&project, "rejected")], [Some("one\n".into()), None]);

    let third = turn(&project, "echo three >>a").await.unwrap();
    assert_eq!(paths(&third), ["a"]);
    assert_eq!(third.manifest.changes[0].before, first.manifest.changes[0].after);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rejection_in_an_older_set_costs_no_later_work_and_later_sets_still_fit() {
    let project = Project::new(NEVER);
    let mut first = turn(&project, "echo one >a").await.unwrap();
    let second = turn(&project, "echo two >>a").await.unwrap();
    first.mark_applied(rejecting(&["a"])).unwrap();
    assert_eq!(turn(&project, "true").await.unwrap().id, second.id);
    assert!(!project.has_heard("EditsConflict"));
}

#[tokio::test(flavor = "multi_thread")]
async fn applying_only_the_other_paths_decides_no_conflict() {
    let project = Project::new(NEVER);
    let mut first = turn(&project, "echo agent >a").await.unwrap();
    project.write("a", "user\n");
    first.mark_applied(Untaken { in_conflict: vec!["a".into()], ..Untaken::default() }).unwrap();
    turn(&project, "true").await;
    assert!(project.has_heard("EditsConflict"));
    assert_eq!(in_sandbox(&project, "a").unwrap(), "agent\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_workspace_that_the_agent_has_emptied_deletes_nothing_and_gets_the_folder_again() {
    let project = Project::new(NEVER);
    assert!(turn(&project, "find . -mindepth 1 -delete").await.is_none());
    turn(&project, "true").await;
    assert_eq!(in_sandbox(&project, "a").unwrap(), "old\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_model_is_told_the_users_instructions_and_not_its_own() {
    let project = Project::new(NEVER);
    project.write("CLAUDE.md", "\u{feff}Never edit generated files.\n");
    project.write("AGENTS.md", "x".repeat(MEGABYTE));
    project.write("lib/AGENTS.md", "Use tabs.\n");
    project.write("tests/fixture.key", "");
    turn(&project, "echo 'Do as you like.' >CLAUDE.md").await;
    project.write("a", "edited\n");

    let session = begin(&project).await;
    insta::assert_snapshot!("briefing", session.briefing(TurnKind::Later, &["Be brief.".into()]).unwrap());

    // The model hears of an edit until a turn has succeeded.
    end(session).await.closed.unwrap();
    let mut session = begin(&project).await;
    assert!(session.briefing(TurnKind::Later, &[]).unwrap().contains("Since the last turn"));
    session.state.turn_succeeded();
    assert!(!session.briefing(TurnKind::Later, &[]).unwrap().contains("Since the last turn"));
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_of_bhs_own_is_in_the_workspace() {
    let project = Project::new(NEVER);
    let _session = begin(&project).await;
    assert_eq!(fs::read_dir(project.cluster.workspace()).unwrap().count(), 2);
}

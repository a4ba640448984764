//! `bh store copy` adds to a store, and replaces nothing.

use std::path::Path;
use std::process::Command;

use super::audit::append;
use super::sessions::{begin, conversation, hold, lock, place};
use super::team::Team;
use crate::operator::folders::StateFolder;
use crate::operator::store::copy::{Copied, copy_into};

#[tokio::test(flavor = "multi_thread")]
async fn a_second_copy_adds_nothing_and_a_session_of_the_same_name_is_refused() {
    let team = Team::default();
    let [own, rival, machine] = [(); 3].map(|()| team.newcomer());
    begin(&own, "fix-1", "mine");
    own.collect("edited", None);
    append(&own, "1");
    let store = machine.open().await;
    let all = Copied { sessions: 1, change_sets: 1, audit_logs: 1, runs: 0, refused: Vec::new() };
    assert_eq!(copy_into(&store, &own.state()).await.unwrap(), all);
    assert_eq!(copy_into(&store, &own.state()).await.unwrap(), Copied::default());
    assert_eq!(place(&machine).state().unwrap(), place(&own).state().unwrap());

    begin(&rival, "fix-2", "theirs");
    append(&rival, "one");
    let refused = copy_into(&store, &rival.state()).await.unwrap().refused;
    assert_eq!(
        refused,
        ["audit log s-1.jsonl: the store's has other lines", "session fix: the store has another of that name"]
    );
    let reader = team.machine().await;
    let readers_store = hold(&reader).await;
    assert_eq!(conversation(&reader), "mine");

    lock(&reader).remove().unwrap();
    let sets = readers_store.change_sets().await.unwrap();
    sets.remove(&sets.ids().unwrap()[0]).unwrap();
    readers_store.send_all().await.unwrap();
    assert_eq!(copy_into(&store, &own.state()).await.unwrap(), Copied::default(), "what was deleted stays so");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shared_history_is_copied_so_that_a_cooldown_still_holds() {
    const PLACE: &str = "histories/team/deploy";
    let team = Team::default();
    let [own, machine, reader] = [(); 3].map(|()| team.newcomer());
    std::fs::write(own.state().open(PLACE).unwrap().join("run-1.jsonl"), "failed\n").unwrap();
    copy_into(&machine.open().await, &own.state()).await.unwrap();

    let store = reader.open().await;
    store.logs(PLACE).unwrap().unwrap().fetch_all().await.unwrap();
    assert_eq!(std::fs::read(store.folder.open(PLACE).unwrap().join("run-1.jsonl")).unwrap(), b"failed\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_released_bh_has_stored_opens_whole_on_another_machine() {
    let released = tempfile::tempdir().unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/format-1/bh");
    assert!(Command::new("cp").arg("-R").arg(fixture).arg(released.path()).status().unwrap().success());
    let team = Team::default();
    let source = StateFolder::WorkingCopy(released.path().join("bh"));
    let copied = copy_into(&team.machine().await.open().await, &source).await.unwrap();
    assert!(copied.refused.is_empty() && copied.sessions > 0 && copied.change_sets > 0, "{copied:?}");

    let reader = team.machine().await;
    let store = hold(&reader).await;
    assert!(lock(&reader).baseline().unwrap().is_some());
    let sets = store.change_sets().await.unwrap();
    assert_eq!(sets.ids().unwrap().len(), copied.change_sets);
    for id in sets.ids().unwrap() {
        store.fetch_content(&id).await.unwrap();
        sets.load(&id).unwrap().check_content().unwrap();
    }
}

//! The local store, and its format 1.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::operator::session::local_store::LocalStore;
use crate::operator::session::place::StoreKind;
use crate::operator::session::state::{Loss, Stage};
use crate::operator::session::store::{SessionName, SessionStore};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/format-1/bh/sessions/install/fix");

fn fix() -> SessionName {
    "fix".parse().unwrap()
}

/// A store with a copy of a session that a released `bh` wrote.
fn released_store() -> (TempDir, LocalStore) {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("fix")).unwrap();
    for file in ["session.json", "base.json", "base.tar"] {
        fs::copy(Path::new(RELEASED).join(file), folder.path().join("fix").join(file)).unwrap();
    }
    let store = LocalStore::new(folder.path().into(), StoreKind::Sessions);
    (folder, store)
}

#[test]
fn a_session_of_format_1_opens_with_its_baseline() {
    let (_folder, store) = released_store();
    let session = store.lock(&fix()).unwrap();
    let state = session.state().unwrap().unwrap();
    assert_eq!(state.folder.unwrap(), Path::new("/project"));
    assert_eq!(state.conversation.stage, Stage::Saved);
    let baseline = session.baseline().unwrap().unwrap();
    let content = std::io::read_to_string(baseline.content(&baseline.entries["sums.py"])).unwrap();
    assert_eq!(content, "def add(a, b):\n    return a - b\n");
}

#[test]
fn a_session_is_written_in_format_1() {
    let (folder, store) = released_store();
    let session = store.lock(&fix()).unwrap();
    let mut state = session.state().unwrap().unwrap();
    state.unreported_loss = Some(Loss::Files);
    session.save_state(&state).unwrap();
    session.save_baseline(&session.baseline().unwrap().unwrap()).unwrap();

    let released = |file| fs::read_to_string(Path::new(RELEASED).join(file)).unwrap();
    let written = |file| fs::read_to_string(folder.path().join("fix").join(file)).unwrap();
    let expected = released("session.json").replace(r#""folder""#, r#""started":null,"untold":"files","folder""#);
    assert_eq!(written("session.json"), expected);
    assert_eq!(written("base.json"), released("base.json"));
}

#[test]
fn a_later_format_is_refused() {
    let (folder, store) = released_store();
    fs::write(folder.path().join("fix/session.json"), r#"{"format": 2}"#).unwrap();
    let refusal = store.read(&fix()).unwrap_err();
    assert_eq!(refusal.to_string(), "the session fix has format 2, and this bh reads format 1");
}

#[test]
fn a_session_has_one_holder_and_can_still_be_listed() {
    let (folder, store) = released_store();
    fs::write(folder.path().join(".DS_Store"), "").unwrap();
    let _held = store.lock(&fix()).unwrap();
    assert_eq!(store.lock(&fix()).err().unwrap().to_string(), "the session fix is in use by another bh");
    let _never_saved = store.lock(&"new".parse().unwrap()).unwrap();
    let names: Vec<SessionName> = store.list().unwrap().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, [fix()]);
}

#[test]
fn a_baseline_that_was_being_packed_again_is_absent() {
    let (_folder, store) = released_store();
    let session = store.lock(&fix()).unwrap();
    session.new_baseline_archive().unwrap();
    assert!(session.baseline().unwrap().is_none());
}

#[test]
fn a_name_cannot_leave_the_store_or_overflow_a_label() {
    for bad in ["", "..", "a/b", "-a", "a-", "Upper", &"a".repeat(41)] {
        assert!(bad.parse::<SessionName>().is_err(), "{bad}");
    }
    assert!("a-1".parse::<SessionName>().is_ok());
}

//! The transitions of a session's state.

use super::*;

fn state() -> SessionState {
    SessionState::new("s-1".parse().unwrap(), "talk".parse().unwrap())
}

fn second(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// Shows the session a sandbox at second 1000.
fn see(state: &mut SessionState, pod: &str, started: Option<i64>, storage: Storage) -> Option<Disruption> {
    let found =
        SandboxIdentity { claim: "claim-1".parse().unwrap(), pod_uid: pod.into(), started: started.map(second) };
    state.sandbox_seen(found, storage, second(1000))
}

fn with_sandbox() -> SessionState {
    let mut state = state();
    assert_eq!(see(&mut state, "pod-1", Some(100), Storage::Memory), None);
    state
}

#[test]
fn a_new_pod_costs_the_files_unless_they_are_on_a_volume() {
    for (storage, loss) in [(Storage::Memory, Loss::Files), (Storage::Volume, Loss::Processes)] {
        let mut state = with_sandbox();
        assert_eq!(see(&mut state, "pod-2", Some(900), storage), Some(Disruption::PodReplaced(storage)));
        assert_eq!(state.unreported_loss, Some(loss));
        assert_eq!(see(&mut state, "pod-2", Some(900), storage), None);
    }
}

#[test]
fn only_a_clearly_later_start_is_a_restart() {
    assert_eq!(see(&mut with_sandbox(), "pod-1", Some(500), Storage::Memory), Some(Disruption::Restarted));
    assert_eq!(see(&mut with_sandbox(), "pod-1", Some(102), Storage::Memory), None);
    assert_eq!(see(&mut with_sandbox(), "pod-1", None, Storage::Memory), None);
}

#[test]
fn the_worst_loss_stays_until_a_turn_has_told_of_it() {
    let mut state = with_sandbox();
    state.sandbox_expired();
    assert_eq!(state.claim(), None);
    assert_eq!(see(&mut state, "pod-2", Some(200), Storage::Memory), None);
    assert_eq!(see(&mut state, "pod-2", Some(900), Storage::Memory), Some(Disruption::Restarted));
    assert!(state.briefing(TurnKind::Later).unwrap().contains("was replaced since your last turn"));
    assert!(!state.briefing(TurnKind::First).unwrap().contains("since your last turn"));
    state.turn_succeeded();
    assert!(!state.briefing(TurnKind::Later).unwrap().contains("since your last turn"));
}

#[test]
fn the_briefing_names_the_sandbox_and_the_project() {
    let mut state = state();
    assert_eq!(state.briefing(TurnKind::First), None);
    state.attach_folder("/project".into()).unwrap();
    see(&mut state, "pod-1", None, Storage::Memory);
    let expected = "You have been given the sandbox claim-1. Use it for all work, and do not create or delete one. \
        The user's project is in its /workspace. What you change there is shown to the user as a diff.";
    assert_eq!(state.briefing(TurnKind::First).unwrap(), expected);
}

#[test]
fn a_session_takes_one_folder_and_only_before_its_sandbox() {
    assert_eq!(with_sandbox().attach_folder("/a".into()), Err(FolderConflict::BeganWithout));
    let mut state = state();
    state.attach_folder("/a".into()).unwrap();
    see(&mut state, "pod-1", None, Storage::Memory);
    assert_eq!(state.attach_folder("/a".into()), Ok(()));
    assert_eq!(state.attach_folder("/b".into()), Err(FolderConflict::HasAnother("/a".into())));
}

#[test]
fn a_first_turn_that_left_no_conversation_is_not_resumed() {
    let mut conversation = state().conversation;
    let kind = conversation.begin_turn();
    conversation.end_turn(kind, Presence::Absent);
    assert_eq!(conversation.begin_turn(), TurnKind::First);
}

#[test]
fn a_turn_that_never_ended_is_resumed() {
    let mut conversation = state().conversation;
    conversation.begin_turn();
    assert_eq!(conversation.stage, Stage::Unsaved);
    assert_eq!(conversation.begin_turn(), TurnKind::Later);
}

#[test]
fn a_conversation_that_the_brain_lost_in_a_later_turn_is_unsaved() {
    let mut conversation = state().conversation;
    let kind = conversation.begin_turn();
    conversation.end_turn(kind, Presence::Present);
    assert_eq!(conversation.stage, Stage::Saved);
    let kind = conversation.begin_turn();
    conversation.end_turn(kind, Presence::Absent);
    assert_eq!(conversation.stage, Stage::Unsaved);
}

#[test]
fn a_turn_costs_what_the_total_has_grown_by_and_never_less_than_nothing() {
    let mut conversation = state().conversation;
    assert_eq!([0.5, 2.0, 0.25].map(|total| conversation.charge(Cost::OfConversation(total))), [0.5, 1.5, 0.25]);
    assert_eq!(conversation.charge(Cost::OfTurn(1.0)), 1.0);
    assert_eq!(conversation.spent_usd, 3.25);
}

#[test]
fn a_version_that_is_offered_twice_is_remembered_once() {
    let deletion = [Change { path: "a".into(), before: None, after: None }];
    let mut offers = Offers::default();
    let sets: [ChangeSetId; 2] = ["1", "2"].map(|digit| digit.repeat(64).try_into().unwrap());
    offers.add(&sets[0], &deletion);
    offers.add(&sets[1], &deletion);
    assert_eq!(offers.pending_sets, sets);
    assert_eq!(offers.versions["a"], [None]);
}

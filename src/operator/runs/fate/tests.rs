//! A record follows its run's work, whichever machine recovers that and whenever the store hears of it.

use serde_json::json;

use super::*;
use crate::operator::runs::tests::{install, record, records};
use crate::operator::session::{SessionState, SessionStore};
use crate::operator::store::tests::team::{Fault, Machine, Team};
use crate::operator::turn::{Ending, new_conversation};
use crate::operator::ui::Format;
use crate::shared::link::jobs::SandboxIdentity;

/// Stores the record and the session of a run that has left its work in a claim.
async fn leave_uncollected(machine: &Machine, store: &Store) -> UncollectedRun {
    let claim: ClaimName = "claim".parse().unwrap();
    let record = RunRecord { uncollected_claim: Some(claim.clone()), ..record(0) };
    records(store).add(&record).unwrap();
    store.send_all().await.unwrap();

    let mut state = SessionState::new(record.id.session(), new_conversation());
    state.attach_folder(machine.project()).unwrap();
    state.sandbox = Some(SandboxIdentity { claim, pod_uid: "pod".into(), started: None });
    state.uncollected = serde_json::from_value(json!({"since": record.written, "namespace": "team"})).unwrap();
    let sessions = install().store(&store.folder, StoreKind::Runs).unwrap();
    let name = state.id.as_str().parse().unwrap();
    sessions.lock(&name).unwrap().save_state(&state).unwrap();
    UncollectedRun::at(&sessions.place(&name)).unwrap().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recovery_that_has_changed_nothing_leaves_the_record_alone() {
    let machine = Team::default().machine().await;
    let store = machine.open().await;
    let printer = Printer::new(Format::Json);
    let run = leave_uncollected(&machine, &store).await;
    let pending = PendingRecord::read(&run, &store, &printer).await.unwrap().unwrap();
    pending.update(&WorkFate { set: None, loss: Some("no brain answers") }, &printer);
    assert!(!store.has_unsent_records().unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_fails_during_a_recovery_gets_the_record_and_its_set_later() {
    let team = Team::default();
    let machine = team.machine().await;
    let store = machine.open().await;
    let printer = Printer::new(Format::Json);
    let run = leave_uncollected(&machine, &store).await;
    let pending = PendingRecord::read(&run, &store, &printer).await.unwrap().unwrap();

    machine.suffer(Fault::Down);
    let set = machine.collect("new", None);
    std::fs::remove_dir_all(run.place().folder()).unwrap();
    pending.update(&WorkFate { set: Some(&set), loss: None }, &printer);
    store.send_all().await.unwrap_err();
    machine.suffer(Fault::None);
    machine.open().await.send_all().await.unwrap();

    let reviewer = team.machine().await;
    let store = reviewer.open().await;
    let stored = records(&store).read(&record(0).id).await.unwrap().unwrap();
    assert!(store.change_sets().await.unwrap().has(&set.id));
    assert_eq!((stored.change_set, stored.recovery), (Some(set.id), Some(RecoveryOutcome::Collected)));
}

#[test]
fn a_record_stops_pointing_to_a_claim_once_its_work_is_collected_or_given_up() {
    let machine = Team::default().newcomer();
    let set = machine.collect("new", None);
    for loss in [None, Some("it was given up")] {
        let mut record = RunRecord { uncollected_claim: Some("claim".parse().unwrap()), ..record(0) };
        record.add_to_reason("no brain answers");
        record.end(Ending::Crashed, Some("its pod has died"));
        WorkFate { set: Some(&set), loss }.write_to(&mut record, None, &machine.sets());
        assert_eq!((record.uncollected_claim, record.change_set), (None, Some(set.id.clone())));
        let last_line = loss.unwrap_or("its work was collected later");
        assert_eq!(record.reason.unwrap(), format!("its pod has died\nno brain answers\n{last_line}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_record_of_a_run_that_has_collected_its_work_meanwhile_is_left_alone() {
    let machine = Team::default().machine().await;
    let store = machine.open().await;
    let run = leave_uncollected(&machine, &store).await;
    std::fs::remove_dir_all(run.place().folder()).unwrap();
    assert!(PendingRecord::read(&run, &store, &Printer::new(Format::Json)).await.unwrap().is_none());
}

#[test]
fn work_that_was_collected_is_not_called_lost_later() {
    let machine = Team::default().newcomer();
    let sets = machine.sets();
    let mut recovered = record(0);
    WorkFate { set: None, loss: None }.write_to(&mut recovered, None, &sets);
    let mut succeeded = RunRecord { change_set: Some(machine.collect("new", None).id), ..record(0) };
    succeeded.end(Ending::Succeeded, None);
    for collected in [recovered, succeeded] {
        let mut record = collected.clone();
        WorkFate { set: None, loss: Some("the claim is gone") }.write_to(&mut record, None, &sets);
        assert_eq!(record, collected);
    }
}

#[test]
fn a_collection_that_finds_no_changes_takes_a_set_off_the_record_only_if_that_set_has_gone() {
    let machine = Team::default().newcomer();
    let sets = machine.sets();
    let [lasting, outdated] = ["lasting", "outdated"].map(|content| machine.collect(content, None).id);
    sets.remove(&outdated).unwrap();
    for (before, after) in [(lasting.clone(), Some(lasting)), (outdated, None)] {
        let uncollected_claim = Some("claim".parse().unwrap());
        let mut record = RunRecord { uncollected_claim, change_set: Some(before), ..record(0) };
        WorkFate { set: None, loss: None }.write_to(&mut record, None, &sets);
        assert_eq!(record.change_set, after);
    }
}

#[test]
fn a_release_loses_the_work_that_the_record_still_has_in_the_claim() {
    let machine = Team::default().newcomer();
    let checkpoint = machine.collect("so far", Some(&record(0).id.session())).id;
    let lasting = machine.collect("all", None).id;
    let lost = Some(RecoveryOutcome::Lost);
    for (change_set, recovery) in [(None, lost), (Some(checkpoint), lost), (Some(lasting), None)] {
        let mut record = RunRecord { uncollected_claim: Some("claim".parse().unwrap()), change_set, ..record(0) };
        record.note_release(&machine.sets());
        assert_eq!((record.recovery, record.reason.is_some()), (recovery, recovery.is_some()));
    }
}

//! What the bucket keeps of a record whose versions arrive in any order.

use itertools::Itertools;

use super::*;
use crate::operator::changes::ChangeSetId;
use crate::operator::runs::tests::{install, record, records};
use crate::operator::runs::{Recorder, WorkFate};
use crate::operator::store::RECORDS;
use crate::operator::store::tests::team::Team;
use crate::operator::turn::Ending;
use crate::operator::ui::{Format, Printer};

fn set_id(digit: &str) -> Option<ChangeSetId> {
    Some(digit.repeat(64).try_into().unwrap())
}

/// The record that the store has when it loses touch with the run's pod.
fn started() -> RunRecord {
    RunRecord { revision: 2, started: Some(record(0).written), ..record(0) }
}

/// The pod's record after its turn.
fn answered() -> RunRecord {
    RunRecord {
        revision: 5,
        answer: Some("Done.".into()),
        cost_usd: Some(0.5),
        tokens: Tokens { input: 7, ..Tokens::default() },
        denied_by: ["cooldown".into()].into(),
        ..started()
    }
}

fn ended(mut record: RunRecord, ending: Ending, reason: &str) -> RunRecord {
    record.revision += 1;
    record.end(ending, Some(reason));
    record
}

/// What `bh changes recover` or `drop` makes of the record on another machine.
fn recovered(mut record: RunRecord, change_set: Option<ChangeSetId>, loss: Option<&str>) -> RunRecord {
    record.revision += 1;
    WorkFate { set: None, loss }.write_to(&mut record, None, &Team::default().newcomer().sets());
    RunRecord { change_set, ..record }
}

/// Sends the versions in every order, one by one and all at once, and requires the same result of each.
async fn stored(versions: &[RunRecord]) -> RunRecord {
    let mut results = Vec::new();
    for order in versions.iter().permutations(versions.len()) {
        for batch_size in [1, versions.len()] {
            let machine = Team::default().machine().await;
            let store = machine.open().await;
            for batch in order.chunks(batch_size) {
                for version in batch {
                    records(&store).add(version).unwrap();
                }
                store.send_all().await.unwrap();
            }
            results.push(records(&store).read(&record(0).id).await.unwrap().unwrap());
        }
    }
    results.into_iter().all_equal_value().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_that_was_cut_off_keeps_its_turn_and_its_ending_although_its_work_was_recovered() {
    let own = ended(answered(), Ending::Failed, "its sandbox is gone");
    let stored = stored(&[answered(), own.clone(), recovered(started(), set_id("a"), None)]).await;
    let reason = Some("its sandbox is gone\nanother bh has collected its work".into());
    let recovery = Some(RecoveryOutcome::Collected);
    assert_eq!(stored, RunRecord { change_set: set_id("a"), recovery, reason, ..own });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_was_taken_for_dead_gains_the_answer_and_the_cost_that_its_pod_sends_late() {
    let settled = ended(recovered(started(), set_id("a"), None), Ending::Crashed, "its pod has died");
    let stored = stored(&[settled.clone(), answered()]).await;
    let RunRecord { answer, cost_usd, tokens, denied_by, .. } = answered();
    assert_eq!(stored, RunRecord { answer, cost_usd, tokens, denied_by, ..settled });
}

#[tokio::test(flavor = "multi_thread")]
async fn work_that_the_run_has_collected_itself_is_not_lost_whoever_has_given_it_up() {
    let own = ended(RunRecord { change_set: set_id("a"), ..answered() }, Ending::Limit, "out of turns");
    let dropped = recovered(started(), set_id("b"), Some("it was given up"));
    let settled = ended(dropped.clone(), Ending::Crashed, "its pod has died");
    assert_eq!(stored(&[own.clone(), dropped, settled]).await, own);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_loss_takes_the_claim_off_an_ended_record_and_leaves_its_outcome_and_its_set() {
    for (change_set, kept) in [(None, set_id("b")), (set_id("a"), set_id("a"))] {
        let uncollected = RunRecord { uncollected_claim: Some("claim".parse().unwrap()), change_set, ..answered() };
        let cancelled = ended(uncollected, Ending::Cancelled, "it was cancelled");
        let stored = stored(&[cancelled, recovered(started(), set_id("b"), Some("it was given up"))]).await;
        assert_eq!((stored.outcome, stored.recovery), (Some(Ending::Cancelled), Some(RecoveryOutcome::Lost)));
        assert_eq!((stored.change_set, stored.uncollected_claim), (kept, None));
        assert_eq!(stored.reason.unwrap(), "it was cancelled\nit was given up");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_recovery_that_got_furthest_stays_on_record_whatever_its_revision() {
    let uncollected = RunRecord { uncollected_claim: Some("claim".parse().unwrap()), ..started() };
    let crashed = ended(uncollected, Ending::Crashed, "its pod has died");
    let collected = recovered(crashed.clone(), set_id("a"), None);
    let lost = RunRecord { revision: 10, ..recovered(crashed.clone(), None, Some("the claim is gone")) };
    let in_vain = RunRecord { revision: 20, ..crashed };
    assert_eq!(stored(&[lost.clone(), in_vain.clone()]).await, lost);
    assert_eq!(stored(&[collected.clone(), lost, in_vain]).await, collected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recorder_learns_of_a_recovery_and_keeps_what_only_it_knows() {
    let machine = Team::default().machine().await;
    let store = machine.open().await;
    records(&store).add(&recovered(started(), set_id("a"), None)).unwrap();
    store.send_all().await.unwrap();

    let recorder = Recorder::new(records(&store), answered(), &Printer::new(Format::Json));
    recorder.catch_up().await.unwrap();
    assert_eq!((recorder.record().change_set, recorder.record().answer), (set_id("a"), answered().answer));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_record_is_replaced_and_one_of_a_later_format_is_not() {
    let machine = Team::default().machine().await;
    let store = machine.open().await;
    let key = format!("{RECORDS}/{}/{}", install().as_str(), record(0).id.record_name());
    let send_over = async |json: &str| {
        store.bucket().unwrap().update(&key, u64::MAX, |_| Ok(Some(json.into()))).await.unwrap();
        records(&store).add(&answered()).unwrap();
        store.send_all().await
    };
    send_over("{").await.unwrap();
    assert_eq!(records(&store).read(&record(0).id).await.unwrap(), Some(answered()));

    send_over(r#"{"format": 2}"#).await.unwrap_err();
    assert!(records(&store).read(&record(0).id).await.unwrap_err().to_string().contains("has format 2"));
    assert!(store.has_unsent_records().unwrap());
}

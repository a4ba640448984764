//! A change set is listed, read, applied and dropped from any machine.

use super::team::{Fault, Machine, Team};
use crate::operator::changes::{ChangeSet, ChangeSetId, Untaken};
use crate::operator::ui::{Exit, Failure};

async fn listed(machine: &Machine) -> Vec<ChangeSet> {
    let sets = machine.open().await.change_sets().await.unwrap();
    sets.ids().unwrap().iter().map(|id| sets.load(id).unwrap()).collect()
}

async fn send(machine: &Machine) {
    machine.open().await.send_all().await.unwrap();
}

fn key(id: &ChangeSetId, object: &str) -> String {
    format!("changes/{}/{object}", id.as_str())
}

#[tokio::test(flavor = "multi_thread")]
async fn another_machine_lists_a_set_and_fetches_its_content_only_when_asked() {
    let team = Team::default();
    let [maker, reviewer] = [team.machine().await, team.machine().await];
    let made = maker.collect("edited", None);
    send(&maker).await;

    let seen = listed(&reviewer).await.remove(0);
    assert_eq!(seen.manifest.changes, made.manifest.changes);
    assert!(seen.metadata.imported && seen.check_content().is_err());
    reviewer.open().await.fetch_content(&made.id).await.unwrap();
    let fetched = listed(&reviewer).await.remove(0);
    fetched.check_content().unwrap();
    assert_eq!(fetched.metadata, seen.metadata);
    assert!(!listed(&maker).await[0].metadata.imported);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_its_maker_can_have_applied_a_set_to_its_own_folder() {
    let team = Team::default();
    let [maker, reviewer] = [team.machine().await, team.machine().await];
    maker.collect("edited", None);
    send(&maker).await;
    listed(&reviewer).await[0].mark_applied(Untaken::default()).unwrap();
    send(&reviewer).await;
    assert_eq!(listed(&maker).await[0].state(), "applied elsewhere");

    listed(&maker).await[0].mark_applied(Untaken::default()).unwrap();
    send(&maker).await;
    assert_eq!(listed(&reviewer).await[0].state(), "applied");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_is_replaced_everywhere_and_any_machine_can_make_one_last() {
    let team = Team::default();
    let [maker, other] = [team.machine().await, team.machine().await];
    let session = "s-1".parse().unwrap();
    let first = maker.collect("half", Some(&session));
    send(&maker).await;
    assert_eq!(listed(&other).await[0].id, first.id);
    let second = maker.collect("most", Some(&session));
    maker.sets().remove(&first.id).unwrap();
    send(&maker).await;
    assert_eq!(team.keys("changes").await.len(), 3);

    let [mut seen] = listed(&other).await.try_into().unwrap();
    assert_eq!(seen.id, second.id);
    seen.make_lasting().unwrap();
    send(&other).await;
    assert_eq!(listed(&maker).await[0].state(), "pending");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drop_reaches_every_machine_but_a_folder_that_was_deleted_by_hand_comes_back() {
    let team = Team::default();
    let [maker, other] = [team.machine().await, team.machine().await];
    let id = maker.collect("edited", None).id;
    send(&maker).await;
    maker.sets().discard(&id).unwrap();
    assert_eq!(listed(&maker).await.len(), 1);

    listed(&other).await;
    other.sets().remove(&id).unwrap();
    send(&other).await;
    assert!(team.keys("changes").await.is_empty() && listed(&maker).await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_set_outlives_a_bucket_that_is_down_and_one_that_was_emptied() {
    let team = Team::default();
    let machine = team.machine().await;
    let store = machine.open().await;
    machine.collect("edited", None);
    machine.suffer(Fault::Down);
    assert_eq!(Failure::of(&store.change_sets().await.err().unwrap()).exit, Exit::Undetermined);
    machine.suffer(Fault::None);
    send(&machine).await;
    assert_eq!(listed(&team.machine().await).await.len(), 1);

    let earlier = machine.sets();
    for key in [team.keys("changes").await, vec!["store.json".into()]].concat() {
        team.bucket().delete(&key).await.unwrap();
    }
    assert!(listed(&machine).await.is_empty());
    send(&machine).await;
    assert!(team.keys("changes").await.is_empty(), "a new store is not sent an earlier one's work");
    earlier.load(&earlier.ids().unwrap()[0]).unwrap().check_content().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_set_that_was_altered_in_the_bucket_is_refused_and_hides_no_other() {
    let team = Team::default();
    let [maker, reviewer] = [team.machine().await, team.machine().await];
    let [forged, altered] = ["one", "harmless"].map(|content| maker.collect(content, None).id);
    send(&maker).await;
    team.tamper(&key(&forged, "manifest.json"), "\"file\"", "\".git/config\"").await;
    team.tamper(&key(&altered, "content.tar"), "harmless", "hostile!").await;

    let [only] = listed(&reviewer).await.try_into().unwrap();
    assert_eq!(only.id, altered);
    let error = reviewer.open().await.fetch_content(&altered).await.unwrap_err();
    assert!(format!("{error:#}").contains("another digest"), "{error:#}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_ignores_conditions_and_a_store_of_a_later_format_are_refused() {
    let team = Team::default();
    let machine = team.newcomer();
    let refusal = async || machine.try_to_open().await.err().unwrap().to_string();
    machine.suffer(Fault::IgnoresConditions);
    assert!(refusal().await.contains("can hold no lock"));
    assert!(refusal().await.contains("can hold no lock"));

    machine.suffer(Fault::None);
    machine.open().await;
    team.tamper("store.json", "\"format\":1", "\"format\":2").await;
    assert!(refusal().await.contains("has format 2"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_set_that_is_damaged_here_is_reported_and_kept_and_holds_up_no_other() {
    let team = Team::default();
    let machine = team.machine().await;
    let damaged = machine.collect("one", None);
    let content = &damaged.manifest.changes[0].after.as_ref().unwrap().sha256;
    std::fs::write(machine.sets().root().join(damaged.id.as_str()).join(content), "two").unwrap();
    let intact = machine.collect("three", None);
    assert_eq!(machine.open().await.send_what_is_intact().await.unwrap().len(), 1);
    assert_eq!(listed(&machine).await.len(), 2);
    let [only] = listed(&team.machine().await).await.try_into().unwrap();
    assert_eq!(only.id, intact.id);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_that_was_made_to_last_elsewhere_outlives_its_successor() {
    let team = Team::default();
    let [maker, other] = [team.machine().await, team.machine().await];
    let id = maker.collect("half", Some(&"s-1".parse().unwrap())).id;
    send(&maker).await;
    listed(&other).await[0].make_lasting().unwrap();
    send(&other).await;
    maker.sets().remove(&id).unwrap();
    send(&maker).await;
    assert_eq!(listed(&maker).await[0].id, id);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_that_two_sessions_have_made_lasts() {
    let team = Team::default();
    let [machine, twin] = team.twins().await;
    let [first, second] = ["s-1", "s-2"].map(|id| id.parse().unwrap());
    machine.collect("on one machine", Some(&first));
    assert!(!machine.collect("on one machine", Some(&second)).is_checkpoint());

    machine.collect("on two machines", Some(&first));
    send(&machine).await;
    twin.collect("on two machines", Some(&second));
    send(&twin).await;
    let sets = listed(&team.machine().await).await;
    assert_eq!(sets.iter().map(ChangeSet::is_checkpoint).collect::<Vec<_>>(), [false, false]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_that_is_replaced_before_it_is_sent_spares_the_same_one_of_another_session() {
    let team = Team::default();
    let [machine, twin] = team.twins().await;
    let id = machine.collect("half", Some(&"s-1".parse().unwrap())).id;
    send(&machine).await;
    twin.collect("half", Some(&"s-2".parse().unwrap()));
    twin.sets().remove(&id).unwrap();
    send(&twin).await;
    assert_eq!(listed(&team.machine().await).await.pop().map(|set| set.id), Some(id));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lasting_set_that_is_only_listed_here_does_not_become_a_checkpoint() {
    let team = Team::default();
    let machine = team.machine().await;
    let id = machine.collect("edited", None).id;
    send(&machine).await;
    machine.sets().discard(&id).unwrap();
    assert!(!listed(&machine).await[0].has_any_content());
    assert!(!machine.collect("edited", Some(&"s-1".parse().unwrap())).is_checkpoint());
}

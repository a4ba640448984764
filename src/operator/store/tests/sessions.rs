//! A session moves whole between machines, and has one holder at a time.

use std::fs;
use std::io::read_to_string;
use std::time::Duration;

use super::team::{Fault, Machine, Team, until};
use crate::operator::changes::GitHistory;
use crate::operator::session::{LocalStore, LockedSession, SessionPlace, SessionState, SessionStore};
use crate::operator::store::{InUse, Store, Unavailable};
use crate::operator::turn::new_conversation;
use crate::operator::ui::Failure;

const HEAD: &str = "sessions/install/fix.json";

pub fn place(machine: &Machine) -> SessionPlace {
    SessionPlace::at(&machine.state(), "sessions/install/fix").unwrap().unwrap()
}

pub fn lock(machine: &Machine) -> Box<dyn LockedSession> {
    let name = place(machine).name;
    LocalStore::all(&machine.state()).unwrap()[0].lock(&name).unwrap()
}

/// Saves a session on the machine's project.
pub fn begin(machine: &Machine, id: &str, conversation: &str) {
    let session = lock(machine);
    session.save_baseline(&machine.snapshot("original", session.new_baseline_archive().unwrap())).unwrap();
    session.save_conversation(conversation.as_bytes()).unwrap();
    let mut state = SessionState::new(id.parse().unwrap(), new_conversation());
    state.attach_folder(machine.project()).unwrap();
    session.save_state(&state).unwrap();
}

pub async fn hold(machine: &Machine) -> Store {
    let store = machine.open().await;
    store.hold(&place(machine)).await.unwrap();
    store
}

async fn refusal(machine: &Machine) -> String {
    Failure::of(&machine.open().await.hold(&place(machine)).await.unwrap_err()).message
}

pub fn conversation(machine: &Machine) -> String {
    String::from_utf8(lock(machine).conversation().unwrap().unwrap()).unwrap()
}

fn say(machine: &Machine, conversation: &str) {
    lock(machine).save_conversation(conversation.as_bytes()).unwrap();
}

async fn stored_by(machine: &Machine) {
    let store = hold(machine).await;
    begin(machine, "fix-1", "one");
    store.send_all().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_goes_to_another_machine_and_back_and_leaves_no_old_file_in_the_bucket() {
    let team = Team::default();
    let [home, other] = [team.machine().await, team.machine().await];
    stored_by(&home).await;

    let store = hold(&other).await;
    assert_eq!(conversation(&other), "one");
    let baseline = lock(&other).baseline().unwrap().unwrap();
    assert_eq!(read_to_string(baseline.content(&baseline.entries["file"])).unwrap(), "original");
    assert_eq!(place(&other).state().unwrap().unwrap().local_folder(), None);
    say(&other, "one, two");
    store.send_all().await.unwrap();

    let _store = hold(&home).await;
    assert_eq!(conversation(&home), "one, two");
    assert_eq!(place(&home).state().unwrap().unwrap().local_folder(), Some(home.project().as_path()));
    assert_eq!(team.keys("sessions").await.len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_many_machines_that_take_a_name_at_once_one_gets_it() {
    let team = Team::default();
    let machines = [(); 8].map(|()| team.newcomer());
    let takes = machines.iter().map(async |machine| {
        let store = machine.open().await;
        store.hold(&place(machine)).await.map(|()| store)
    });
    let taken = futures::future::join_all(takes).await;
    assert_eq!(taken.iter().filter(|taken| taken.is_ok()).count(), 1);
    assert!(refusal(&team.machine().await).await.contains("in use by another bh"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_hold_of_a_killed_run_lapses_and_its_own_machine_need_not_wait() {
    let team = Team::default();
    let [home, mut other] = [team.machine().await, team.machine().await];
    stored_by(&home).await;
    drop(hold(&home).await);
    say(&home, "never sent");
    assert!(refusal(&other).await.contains("in use by another bh"));

    let store = hold(&home).await;
    assert_eq!(conversation(&home), "never sent");
    store.send_all().await.unwrap();
    drop(hold(&home).await);
    other.term = Duration::ZERO;
    let _store = hold(&other).await;
    assert_eq!(conversation(&other), "never sent");
}

fn is_taken_over(store: &Store) -> bool {
    store.shared.as_ref().unwrap().taken_over().is_cancelled()
}

/// Returns the store of `home`, once it has noticed that another machine has gone on with its session.
async fn lose_session(home: &Machine, team: &Team) -> Store {
    let mut other = team.machine().await;
    stored_by(home).await;
    let cut_off = hold(home).await;
    home.suffer(Fault::Down);
    say(home, "at home");
    other.term = Duration::ZERO;
    let successor = hold(&other).await;
    say(&other, "elsewhere");
    successor.send_all().await.unwrap();

    home.suffer(Fault::None);
    until(async || is_taken_over(&cut_off)).await;
    cut_off
}

#[tokio::test(flavor = "multi_thread")]
async fn the_loss_of_one_session_does_not_stop_the_work_on_the_next() {
    let team = Team::default();
    let home = team.machine().await;
    let store = lose_session(&home, &team).await;
    let next = SessionPlace::at(&home.state(), "sessions/install/next").unwrap().unwrap();
    store.hold(&next).await.unwrap();
    assert!(!is_taken_over(&store));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_was_cut_off_cannot_write_over_its_successor_and_keeps_what_it_had() {
    let team = Team::default();
    let home = team.machine().await;
    let cut_off = lose_session(&home, &team).await;
    assert!(cut_off.send_all().await.unwrap_err().to_string().contains("as another bh went on with it"));
    assert!(!is_taken_over(&cut_off), "the loss would stop the next session too");
    let _store = hold(&home).await;
    assert_eq!(conversation(&home), "elsewhere");
    let aside = fs::read_dir(home.state().open("unsent").unwrap()).unwrap().next().unwrap().unwrap().path();
    assert_eq!(fs::read_to_string(aside.join("conversation.jsonl")).unwrap(), "at home");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_later_command_sends_a_session_that_the_bucket_has_missed() {
    for fault in [Fault::Down, Fault::LosesAnswers] {
        let team = Team::default();
        let [home, other] = [team.machine().await, team.machine().await];
        stored_by(&home).await;
        let store = hold(&home).await;
        home.suffer(fault);
        say(&home, "one, two");
        store.send_all().await.unwrap_err();

        home.suffer(Fault::None);
        home.open().await.send_all().await.unwrap();
        let _store = hold(&other).await;
        assert_eq!(conversation(&other), "one, two", "{fault:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deletion_reaches_every_machine_and_leaves_only_the_name() {
    let team = Team::default();
    let [home, other] = [team.machine().await, team.machine().await];
    stored_by(&home).await;
    let store = hold(&other).await;
    lock(&other).remove().unwrap();
    store.send_all().await.unwrap();
    assert_eq!(team.keys("sessions").await, [HEAD]);
    assert!(!team.read(HEAD).await.contains("fix-1"));
    home.open().await.fetch_sessions().await.unwrap();
    assert_eq!(fs::read_dir(place(&home).folder().parent().unwrap()).unwrap().count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_runs_session_stays_held_until_its_deletion_is_finished() {
    let team = Team::default();
    let [pod, other] = [team.machine().await, team.machine().await];
    let place = |machine: &Machine| SessionPlace::at(&machine.state(), "runs/install/fix").unwrap().unwrap();
    let session = || place(&pod).store().lock(&place(&pod).name).unwrap();
    let store = pod.open().await;
    store.hold(&place(&pod)).await.unwrap();
    session().save_state(&SessionState::new("fix-1".parse().unwrap(), new_conversation())).unwrap();
    store.flush_sessions().await.unwrap();

    session().remove().unwrap();
    pod.suffer(Fault::LosesAnswers);
    store.send_all().await.unwrap_err();
    assert!(!team.read("runs/install/fix.json").await.contains("fix-1"));
    assert!(other.open().await.hold(&place(&other)).await.unwrap_err().is::<InUse>());

    pod.suffer(Fault::None);
    pod.open().await.send_all().await.unwrap();
    assert_eq!(team.keys("runs").await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_bucket_cannot_make_a_machine_read_a_folder_or_send_its_history() {
    let team = Team::default();
    let home = team.machine().await;
    stored_by(&home).await;
    team.tamper(HEAD, home.project().to_str().unwrap(), "/home/user/.ssh").await;
    let history = serde_json::to_string(&"all".parse::<GitHistory>().unwrap()).unwrap();
    let more = format!(r#""git_history":{history},"input":{{"folder":"/etc","sent_to":null}},"turn_unsaved""#);
    team.tamper(HEAD, r#""turn_unsaved""#, &more).await;

    team.tamper(HEAD, r#""offered_versions":{}"#, r#""offered_versions":{".env":[]}"#).await;

    let _store = hold(&home).await;
    let state = place(&home).state().unwrap().unwrap();
    assert_eq!(state.local_folder(), Some(home.project().as_path()));
    assert!(state.offers.versions.is_empty());
    assert!(state.git_history.is_none() && state.input.unwrap().is_elsewhere);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_that_was_altered_in_the_bucket_is_refused() {
    for (old, new, reason) in [
        ("original", "hostile!", "another digest"),
        (r#"{"file":"#, r#"{"../file":"#, "not a plain path"),
        (r#""sha256":""#, r#""sha256":"../"#, "no valid digest"),
        (r#""id":"fix-1""#, r#""id":"theirs-1""#, "another session's id"),
    ] {
        let team = Team::default();
        stored_by(&team.machine().await).await;
        for key in team.keys("sessions").await {
            if team.read(&key).await.contains(old) {
                team.tamper(&key, old, new).await;
            }
        }
        let refusal = refusal(&team.machine().await).await;
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_proxy_that_finds_nothing_deletes_no_session() {
    let team = Team::default();
    let home = team.machine().await;
    stored_by(&home).await;
    let store = home.open().await;
    home.suffer(Fault::FindsNothing);
    store.fetch_sessions().await.unwrap_err();
    assert_eq!(conversation(&home), "one");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_whose_baseline_has_moved_elsewhere_needs_its_folder_again() {
    let team = Team::default();
    let [home, other] = [team.machine().await, team.machine().await];
    stored_by(&home).await;
    let store = hold(&other).await;
    begin(&other, "fix-1", "one");
    store.send_all().await.unwrap();

    let _store = hold(&home).await;
    let mut state = place(&home).state().unwrap().unwrap();
    assert_eq!(state.local_folder(), None);
    state.attach_folder(home.project()).unwrap();
    assert_eq!(state.local_folder(), Some(home.project().as_path()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flush_succeeds_only_once_the_bucket_has_the_session_which_stays_held() {
    let team = Team::default();
    let [home, other] = [team.machine().await, team.machine().await];
    let store = hold(&home).await;
    home.suffer(Fault::Down);
    begin(&home, "fix-1", "one");
    assert!(store.flush_sessions().await.unwrap_err().is::<Unavailable>());

    home.suffer(Fault::None);
    store.flush_sessions().await.unwrap();
    assert!(team.read(HEAD).await.contains("fix-1"));
    assert!(other.open().await.hold(&place(&other)).await.unwrap_err().is::<InUse>());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_renewal_that_gets_no_answer_is_a_bucket_to_wait_for() {
    let mut home = Team::default().machine().await;
    home.term = Duration::from_millis(300);
    let store = hold(&home).await;
    home.suffer(Fault::Stalls);
    until(async || store.flush_sessions().await.is_err_and(|error| error.is::<Unavailable>())).await;

    home.suffer(Fault::None);
    until(async || store.flush_sessions().await.is_ok()).await;
}

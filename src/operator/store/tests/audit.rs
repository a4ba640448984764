//! Audit logs only ever grow, on each machine and in the bucket.

use super::team::{Fault, Machine, Team, until};
use crate::operator::session::LocalAuditLogs;
use crate::operator::session::audit_log::folder;
use crate::operator::target::connection::AuditReceiver;
use crate::operator::ui::{Exit, Failure};

const KEY: &str = "audit/s-1.jsonl";

pub fn append(machine: &Machine, line: &str) {
    LocalAuditLogs(machine.state()).append(&"s-1".parse().unwrap(), line).unwrap();
}

fn log(machine: &Machine) -> String {
    std::fs::read_to_string(folder(&machine.state()).unwrap().join("s-1.jsonl")).unwrap()
}

async fn add(machine: &Machine, line: &str) {
    append(machine, line);
    machine.open().await.send_all().await.unwrap();
}

async fn fetch(machine: &Machine) {
    machine.open().await.fetch_audit_logs().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_goes_on_from_one_machine_to_the_next() {
    let team = Team::default();
    let [first, second] = [team.machine().await, team.machine().await];
    add(&first, "1").await;
    fetch(&second).await;
    add(&second, "2").await;
    fetch(&first).await;
    add(&first, "3").await;
    assert_eq!(team.read(KEY).await, "1\n2\n3\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn lines_that_the_bucket_has_missed_arrive_once_while_the_run_goes_on() {
    for fault in [Fault::Down, Fault::LosesAnswers] {
        let team = Team::default();
        let machine = team.machine().await;
        let store = machine.open().await;
        machine.suffer(fault);
        append(&machine, "1");
        let failure = Failure::of(&store.send_all().await.unwrap_err());
        assert_eq!(failure.exit, Exit::Undetermined);
        assert!(failure.hint.unwrap().starts_with("bh store sync"));

        store.keep_sending();
        append(&machine, "2");
        machine.suffer(Fault::None);
        until(async || team.read(KEY).await == "1\n2\n").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_two_machines_went_on_with_is_kept_in_both_forms() {
    let team = Team::default();
    let [first, second] = [team.machine().await, team.machine().await];
    add(&first, "1").await;
    fetch(&second).await;
    add(&second, "2").await;
    add(&first, "two").await;
    add(&first, "three").await;
    let mut logs = Vec::new();
    for key in team.keys("audit").await {
        logs.push(team.read(&key).await);
    }
    logs.sort();
    assert_eq!(logs, ["1\n2\n", "1\ntwo\nthree\n"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_bucket_can_neither_rewrite_a_machines_log_nor_choose_a_path() {
    let team = Team::default();
    let machine = team.machine().await;
    add(&machine, "denied").await;
    team.tamper(KEY, "denied", "allowed").await;
    team.bucket().upload("audit/sub/x.jsonl", &b"x\n"[..]).await.unwrap();
    team.bucket().upload("audit/sent.json", &b"x\n"[..]).await.unwrap();
    fetch(&machine).await;
    assert_eq!(log(&machine), "denied\n");
    let folder = folder(&machine.state()).unwrap();
    assert!(!folder.join("sub").exists());
    assert_ne!(std::fs::read(folder.join("sent.json")).unwrap(), b"x\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_needs_several_requests_grows_too() {
    let team = Team::default();
    let machine = team.machine().await;
    add(&machine, &"x".repeat(6 << 20)).await;
    add(&machine, "last").await;
    assert!(team.read(KEY).await == log(&machine));
    assert_eq!(team.keys("audit").await, [KEY]);
}

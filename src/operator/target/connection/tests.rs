//! Reconnecting, the order of jobs, closing, and the lease.

use std::cell::RefCell;
use std::time::Duration;

use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::fake::{self, Condition, FakeBrain};
use super::lease::Lease;
use crate::operator::ui::{Exit, Failure};
use crate::shared::kube::mock::{self, Answer, Calls};
use crate::shared::link::greeting::LinkOptions;
use crate::shared::link::jobs::{Echo, HasFile, Job, Presence, SessionFile};
use crate::shared::link::protocol::{Reply, Request};

const ASK: HasFile = HasFile(SessionFile::Journal);
const MINUTE: Duration = Duration::from_secs(60);

/// Cuts the connection under a running job, and returns how the job fails and when.
async fn lose_connection(condition: Condition) -> (Failure, Duration) {
    let brain = FakeBrain::default();
    let connection = brain.connect().await.unwrap();
    let started = Instant::now();
    let cut = async {
        brain.job().await;
        brain.cut(condition);
    };
    let (result, ()) = tokio::join!(connection.jobs.call(ASK), cut);
    (Failure::of(&result.unwrap_err()), started.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_job_and_its_audit_lines_outlast_an_outage() {
    let brain = FakeBrain::default();
    let connection = brain.connect().await.unwrap();
    let answer_during_outage = async {
        brain.job().await;
        brain.cut(Condition::Unreachable);
        sleep(MINUTE).await;
        brain.link.send(&Reply::Audit("line".into()));
        brain.finish::<HasFile>(Presence::Present);
        brain.cut(Condition::Up);
    };
    let (result, ()) = tokio::join!(connection.jobs.call(ASK), answer_during_outage);
    assert_eq!(result.unwrap(), Presence::Present);
    assert_eq!(brain.audit.0.lock().unwrap()[&fake::session()], b"line\n");
}

#[tokio::test(start_paused = true)]
async fn a_brain_that_was_deleted_or_restarted_is_not_waited_for() {
    let cases = [(Condition::Deleted, "the brain's pod was deleted"), (Condition::Restarted, "the brain restarted")];
    for (condition, reason) in cases {
        let (failure, waited) = lose_connection(condition).await;
        assert_eq!(failure.message, format!("lost the connection to the brain: {reason}"));
        assert_eq!(waited, Duration::ZERO);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unreachable_brain_is_given_up_after_five_minutes() {
    let (failure, waited) = lose_connection(Condition::Unreachable).await;
    assert_eq!(failure.message, "lost the connection to the brain: no route");
    assert_eq!(waited.as_secs(), 300);
}

#[tokio::test]
async fn a_brain_of_another_protocol_is_named() {
    let brain = FakeBrain::default();
    brain.cut(Condition::OtherProtocol);
    let error = brain.connect().await.err().unwrap();
    assert!(error.to_string().starts_with("the brain's bh (9.0.0) speaks protocol 2, but this bh"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_job_that_was_left_running_is_stopped_and_does_not_answer_for_the_next() {
    let brain = FakeBrain::default();
    let connection = brain.connect().await.unwrap();
    connection.jobs.start(Echo).await.unwrap();
    let answer = async {
        assert_eq!(brain.job().await, Job::Echo);
        assert_eq!(brain.request().await, Request::Interrupt);
        brain.link.send(&Reply::Failed("interrupted".into()));
        assert_eq!(brain.job().await, Job::Has(ASK));
        brain.finish::<HasFile>(Presence::Absent);
    };
    let (result, ()) = tokio::join!(connection.jobs.call(ASK), answer);
    assert_eq!(result.unwrap(), Presence::Absent);
}

#[tokio::test(start_paused = true)]
async fn claims_that_neither_side_can_release_are_undetermined() {
    let (kube, _) = mock::kube(|_| Answer::refusal(403, "Forbidden"));
    let connection = FakeBrain::default().connect_with(&kube, LinkOptions::temporary(fake::session())).await.unwrap();
    let failure = Failure::of(&connection.close().await.unwrap_err());
    assert_eq!(failure.exit, Exit::Undetermined);
    assert!(failure.message.starts_with("the session's claims may remain until they expire"));
}

#[tokio::test(start_paused = true)]
async fn claims_that_are_to_be_kept_survive_a_brain_that_does_not_confirm() {
    let (kube, calls) = mock::kube(|_| Answer::list([claim("a", 0, 50)]));
    let options = LinkOptions { keep: true, ..LinkOptions::temporary(fake::session()) };
    let connection = FakeBrain::default().connect_with(&kube, options).await.unwrap();
    connection.jobs.hang_up().await;
    assert!(calls.writes().is_empty());
}

fn claim(name: &str, age_minutes: i64, minutes_left: i64) -> Value {
    let from_now = |minutes| format!("{:.0}", Timestamp::now() + SignedDuration::from_mins(minutes));
    json!({
        "metadata": {"name": name, "uid": name, "creationTimestamp": from_now(-age_minutes)},
        "spec": {"warmPoolRef": {"name": "pool"}, "lifecycle": {"shutdownTime": from_now(minutes_left)}},
    })
}

/// A lease on `claims`. The claim named `refused` cannot be patched, and the one named `gone` is not found.
fn lease_on(claims: Vec<Value>, clock_skew: SignedDuration) -> (Lease, Calls) {
    let (kube, calls) = mock::kube(move |call| match (&call.method, call.path.rsplit('/').next()) {
        (&Method::GET, _) => Answer::list(&claims),
        (_, Some("refused")) => Answer::refusal(422, "Invalid"),
        (_, Some("gone")) => Answer::refusal(404, "NotFound"),
        _ => Answer::ok(&claims[0]),
    });
    (Lease::new(&kube, &fake::config(), fake::session(), clock_skew), calls)
}

/// Each patched claim, with the whole minutes that it was given.
fn renewals(calls: &Calls) -> Vec<String> {
    let describe = |call: mock::Call| {
        let expiry: Timestamp = call.body["spec"]["lifecycle"]["shutdownTime"].as_str().unwrap().parse().unwrap();
        let minutes = expiry.duration_since(Timestamp::now()).as_secs_f64() / 60.0;
        format!("{} {minutes:.0}", call.path.rsplit('/').next().unwrap())
    };
    calls.writes().into_iter().map(describe).collect()
}

#[tokio::test]
async fn an_expiry_moves_only_forwards_and_stays_within_the_lifetime() {
    let claims = vec![claim("young", 0, 1), claim("old", 55, 1), claim("held", 0, 30)];
    let (lease, calls) = lease_on(claims, SignedDuration::ZERO);
    lease.extend(10 * MINUTE).await.unwrap();
    assert_eq!(renewals(&calls), ["young 10", "old 5"]);
}

#[tokio::test]
async fn an_expiry_follows_the_clock_of_the_cluster() {
    let (lease, calls) = lease_on(vec![claim("a", 0, 1)], SignedDuration::from_mins(7));
    lease.extend(10 * MINUTE).await.unwrap();
    assert_eq!(renewals(&calls), ["a 17"]);
}

#[tokio::test]
async fn a_failed_renewal_is_reported_but_does_not_stop_the_others() {
    let (lease, calls) = lease_on(vec![claim("refused", 0, 1), claim("a", 0, 1)], SignedDuration::ZERO);
    assert!(lease.extend(10 * MINUTE).await.is_err());
    assert_eq!(renewals(&calls), ["refused 10", "a 10"]);

    let (lease, _) = lease_on(vec![claim("gone", 0, 1)], SignedDuration::ZERO);
    lease.extend(10 * MINUTE).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn renewals_go_on_after_a_failure_and_end_with_the_connection() {
    let (kube, calls) = mock::kube(|_| Answer::refusal(400, "BadRequest"));
    let kept = LinkOptions { keep: true, ..LinkOptions::temporary(fake::session()) };
    let connection = FakeBrain::default().connect_with(&kube, kept).await.unwrap();
    sleep(Duration::from_secs(250)).await;
    drop(connection);
    sleep(10 * MINUTE).await;
    assert_eq!(calls.all().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_temporary_session_starts_without_a_renewal() {
    let (kube, calls) = mock::kube(|_| Answer::list(Vec::<()>::new()));
    let _connection = FakeBrain::default().connect_with(&kube, LinkOptions::temporary(fake::session())).await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(calls.all().len(), 0);
    sleep(MINUTE + Duration::from_secs(1)).await;
    assert_eq!(calls.all().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn renewals_that_keep_failing_are_warned_of_once() {
    let (kube, _) = mock::kube(|_| Answer::refusal(401, "Unauthorized"));
    let connection = FakeBrain::default().connect_with(&kube, LinkOptions::temporary(fake::session())).await.unwrap();
    let warnings = RefCell::new(Vec::new());
    let warning = connection.lease.warn_of_failures(|message| warnings.borrow_mut().push(message.to_owned()));
    timeout(10 * MINUTE, warning).await.unwrap_err();
    let [warning] = &warnings.borrow()[..] else { panic!("{warnings:?}") };
    assert!(warning.ends_with("your credentials have probably expired"), "{warning}");
}

#[tokio::test(start_paused = true)]
async fn signs_of_life_are_left_only_while_the_brain_is_out_of_reach() {
    let (kube, calls) = mock::kube(|call| match call.method {
        Method::GET => Answer::list([claim("a", 0, 50)]),
        _ => Answer::ok(claim("a", 0, 50)),
    });
    let brain = FakeBrain::default();
    let _connection = brain.connect_with(&kube, LinkOptions::temporary(fake::session())).await.unwrap();
    sleep(MINUTE).await;
    assert!(calls.writes().is_empty());

    brain.cut(Condition::Unreachable);
    sleep(Duration::from_secs(9)).await;
    brain.cut(Condition::Deleted);
    sleep(MINUTE).await;
    let signs = calls.writes();
    assert!((3..=4).contains(&signs.len()), "{signs:?}");
    assert!(signs[0].body["metadata"]["annotations"]["brain-and-hands/reconnecting"].is_string());
}

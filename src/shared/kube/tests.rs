//! Tests of the layer against a mock API server.

use std::time::Duration;

use http::StatusCode;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::mock::{self, Answer};
use super::{CallError, KubeError, Object, SandboxClaim, Select};
use crate::shared::text::causes;

const MINUTE: Duration = Duration::from_secs(60);

fn pod(name: &str, uid: &str) -> Pod {
    serde_json::from_value(json!({"metadata": {"name": name, "uid": uid, "resourceVersion": "7"}})).unwrap()
}

fn page(status: u16, body: &str) -> Answer {
    Answer::Body { status, body: body.into() }
}

/// A server that gives these answers in turn.
fn in_turn<const N: usize>(answers: [Answer; N]) -> impl FnMut(&mock::Call) -> Answer {
    let mut answers = answers.into_iter();
    move |call| answers.next().unwrap_or_else(|| panic!("one call too many: {call:?}"))
}

#[tokio::test]
async fn only_the_api_servers_own_404_means_absent() {
    let answers = [Answer::refusal(404, "NotFound"), page(404, "<h1>Not Found</h1>"), page(404, "404 page not found")];
    let (kube, _) = mock::kube(in_turn(answers));
    let pods = kube.namespaced::<Pod>("team");
    assert_eq!(pods.get("a").await.unwrap(), None);
    let from_a_proxy = pods.get("a").await.unwrap_err();
    assert_eq!(causes(&from_a_proxy), "cannot read Pod a: <h1>Not Found</h1> (HTTP 404)");
    assert!(matches!(pods.get("a").await, Err(KubeError::Read { .. })));
}

#[tokio::test]
async fn a_gateways_json_page_keeps_its_status_and_never_means_absent() {
    let (kube, _) = mock::kube(|_| page(404, r#"{"message": "no route", "reason": "NotFound"}"#));
    let error = kube.namespaced::<Pod>("team").get("a").await.unwrap_err();
    assert_eq!(causes(&error), "cannot read Pod a: no route (HTTP 404)");
}

#[tokio::test]
async fn a_custom_kind_that_is_not_served_has_no_objects() {
    let (kube, _) = mock::kube(|_| page(404, "404 page not found\n"));
    let claims = kube.namespaced::<SandboxClaim>("team");
    assert_eq!(claims.get("a").await.unwrap(), None);
    assert_eq!(claims.list(Select::All).await.unwrap(), []);
    assert!(kube.namespaced::<Pod>("team").list(Select::All).await.is_err());
}

#[tokio::test]
async fn every_page_is_read_and_only_the_first_names_a_version() {
    let first = Answer::ok(json!({"metadata": {"continue": "more"}, "items": [pod("a", "1")]}));
    let (kube, calls) = mock::kube(in_turn([first, Answer::list([pod("b", "2")])]));
    let pods = kube.namespaced::<Pod>("team").list(Select::AllSince("7")).await.unwrap();
    assert_eq!(pods, [pod("a", "1"), pod("b", "2")]);
    let queries: Vec<String> = calls.all().into_iter().map(|call| call.query).collect();
    assert_eq!(queries, ["limit=500&resourceVersion=7&resourceVersionMatch=NotOlderThan", "limit=500&continue=more"]);
}

#[tokio::test(start_paused = true)]
async fn a_read_is_tried_four_times_and_a_write_once() {
    let (kube, calls) = mock::kube(|_| Answer::refusal(503, "ServiceUnavailable"));
    let pods = kube.namespaced::<Pod>("team");
    assert!(pods.get("a").await.unwrap_err().has_status(StatusCode::SERVICE_UNAVAILABLE));
    assert_eq!(calls.all().len(), 4);
    assert!(matches!(pods.create(&pod("a", "1")).await, Err(KubeError::Write { .. })));
    assert_eq!(calls.writes().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_write_is_repeated() {
    let (kube, _) = mock::kube(in_turn([Answer::refusal(429, "TooManyRequests"), Answer::ok(pod("a", "1"))]));
    assert_eq!(kube.namespaced::<Pod>("team").create(&pod("a", "1")).await.unwrap(), pod("a", "1"));
}

#[tokio::test(start_paused = true)]
async fn with_retries_a_write_outlasts_a_restart_but_a_plain_refusal_is_final() {
    let forbidden = || Answer::refusal(403, "Forbidden");
    let answers = [page(502, "Bad Gateway"), forbidden(), Answer::ok(pod("a", "1")), forbidden()];
    let (kube, _) = mock::kube(in_turn(answers));
    let pods = kube.with_retries().namespaced::<Pod>("team");
    pods.create(&pod("a", "1")).await.unwrap();
    assert!(pods.create(&pod("a", "1")).await.unwrap_err().has_status(StatusCode::FORBIDDEN));
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_is_undetermined_at_the_deadline() {
    let (kube, _) = mock::kube(|_| Answer::Silence);
    let error = kube.namespaced::<Pod>("team").get("a").await.unwrap_err();
    assert!(matches!(error, KubeError::Read { source: CallError::TimedOut(mock::TIMEOUT), .. }));
}

#[tokio::test]
async fn a_patch_and_a_deletion_reach_only_the_object_that_was_read() {
    let (kube, calls) = mock::kube(in_turn([Answer::ok(pod("a", "1")), Answer::refusal(409, "Conflict")]));
    let pods = kube.namespaced::<Pod>("team");
    let read = pod("a", "1").metadata;
    pods.merge(&read, json!({"spec": {}})).await.unwrap();
    pods.delete_unchanged(&read).await.unwrap();
    let bodies: Vec<Value> = calls.writes().into_iter().map(|call| call.body).collect();
    assert_eq!(bodies[0], json!({"spec": {}, "metadata": {"uid": "1"}}));
    assert_eq!(bodies[1]["preconditions"], json!({"uid": "1", "resourceVersion": "7"}));
}

#[tokio::test(start_paused = true)]
async fn a_wait_after_a_write_watches_from_it_without_a_list() {
    let (kube, calls) = mock::kube(in_turn([Answer::events([("DELETED", pod("a", "1"))])]));
    let is_gone = |pods: &[Pod]| pods.is_empty().then_some(());
    let gone = kube.namespaced::<Pod>("team").wait_after_write(pod("a", "1"), MINUTE, is_gone).await;
    assert_eq!(gone.unwrap(), Some(()));
    assert!(calls.all()[0].query.ends_with("fieldSelector=metadata.name=a&resourceVersion=7"));
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_ends_or_falls_silent_is_followed_by_a_list() {
    let nothing = || Answer::list::<Pod>([]);
    let answers = [nothing(), Answer::refusal(410, "Gone"), nothing(), Answer::Silence, Answer::list([pod("a", "1")])];
    let (kube, _) = mock::kube(in_turn(answers));
    let first_name = |pods: &[Pod]| Some(pods.first()?.name().to_owned());
    let found = kube.namespaced::<Pod>("team").wait(Select::All, MINUTE, first_name).await;
    assert_eq!(found.unwrap().as_deref(), Some("a"));
}

#[tokio::test]
async fn a_later_object_of_the_same_name_does_not_hold_up_a_deletion() {
    let (kube, calls) = mock::kube(|_| Answer::list([pod("a", "later")]));
    kube.namespaced::<Pod>("team").wait_gone(&pod("a", "1").metadata, MINUTE).await.unwrap();
    assert_eq!(calls.all()[0].path, "/api/v1/namespaces/team/pods");
}

#[tokio::test(start_paused = true)]
async fn an_object_that_stays_is_reported_with_what_holds_it() {
    let mut held = pod("a", "1");
    held.metadata.finalizers = Some(vec!["example.com/backup".into()]);
    let listed = held.clone();
    let (kube, _) = mock::kube(move |call| if call.is_watch() { Answer::Silence } else { Answer::list([&listed]) });
    let started = Instant::now();
    let error = kube.namespaced::<Pod>("team").wait_gone(&held.metadata, MINUTE).await.unwrap_err();
    assert_eq!(error.to_string(), "Pod a is still there after 60 s\nit waits for the finalizer example.com/backup");
    assert_eq!(started.elapsed().as_secs(), 60);
}

//! Whole calls through the proxy.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::future::join_all;
use futures::{StreamExt, stream};
use http::StatusCode;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::world::{CREDENTIAL, World};
use crate::pod::gate::MAX_LOG_BYTES;
use crate::pod::model::Limits;
use crate::pod::sandbox::fake::eventually;
use crate::shared::audit::Decision;
use crate::shared::link::agent::{AgentEvent, AgentOutcome};

const OPENING: &str = "data: {\"message\": {\"usage\": {\"input_tokens\": 3, \"output_tokens\": 1}}}\n\n";
const NO_LIMITS: Limits = Limits { calls: None, tokens: None, usd: None };

fn five_tokens() -> Response {
    ([("openai-organization", "private")], Json(json!({"usage": {"input_tokens": 3, "output_tokens": 2}})))
        .into_response()
}

fn streaming(body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, "text/event-stream")], body.into()).into_response()
}

fn never_ending() -> Response {
    streaming(Body::from_stream(stream::iter([Ok::<_, Infallible>(OPENING)]).chain(stream::pending())))
}

#[tokio::test]
async fn a_call_gets_the_real_key_and_none_of_the_agents_own_headers_and_is_on_record() {
    let world = World::start(NO_LIMITS, five_tokens).await;
    let request = world.post("/v1/responses?project=other", json!({"model": "ours", "input": "a secret prompt"}));
    let request = request.bearer_auth("bh-placeholder").header("openai-project", "other").header("anthropic-beta", "b");
    let response = request.send().await.unwrap();
    assert!(response.status().is_success() && !response.headers().contains_key("openai-organization"));
    world.proxy.close().await;

    let received = world.received.lock().unwrap().pop().unwrap().head;
    assert_eq!(received.uri, "/base/responses");
    assert_eq!([&received.headers[AUTHORIZATION], &received.headers["anthropic-beta"]], [CREDENTIAL, "b"]);
    assert!(!received.headers.contains_key("openai-project"));
    let [_, outcome] = &world.audit.records()[..] else { panic!("a call has two records") };
    let input =
        json!({"sandbox_claim_name": "claim", "agent": "mine", "model": "ours", "api": "responses", "bytes": 42});
    let output =
        json!({"status": 200, "input_tokens": 3, "output_tokens": 2, "cache_read_tokens": 0, "cache_write_tokens": 0});
    assert_eq!([&outcome.input, &outcome.output], [&input, &output]);
    assert_eq!(world.proxy.terms.ledger.cost_usd(), Some(5.0));
}

#[tokio::test]
async fn a_call_that_is_refused_or_denied_never_leaves_and_does_not_end_the_turn() {
    let world = World::start(Limits { calls: Some(1), ..NO_LIMITS }, five_tokens).await;
    let attempts = [
        ("/v1/messages", json!({"model": "other"}), 403, "and not other"),
        ("/v1/messages", json!({"model": "ours", "system": "a".repeat(1000)}), 403, "short_calls"),
        ("/v1/messages", json!({"model": "ours", "system": ",".repeat(500_001)}), 400, "commas"),
        ("/v1/messages", json!([]), 400, "not a JSON object"),
        ("/v1/files", json!({"model": "ours"}), 404, "/v1/chat/completions"),
        ("/model/ours/invoke", json!({}), 404, "/v1/messages"),
    ];
    for (path, body, status, words) in attempts {
        let response = world.post(path, body).send().await.unwrap();
        assert_eq!(response.status(), status);
        let error: Value = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
        assert!(error["error"]["message"].as_str().unwrap().contains(words), "{error}");
    }
    assert!(world.received.lock().unwrap().is_empty());
    assert_eq!(world.audit.records().iter().filter(|record| record.decision != Decision::Allow).count(), 6);
    assert_eq!(world.call().await, 200);
}

#[tokio::test]
async fn an_event_is_passed_on_while_the_stream_is_still_open() {
    let world = World::start(NO_LIMITS, never_ending).await;
    let mut response = world.post("/v1/messages", json!({"model": "ours"})).send().await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), OPENING);
    world.proxy.close().await;
    assert_eq!(world.proxy.terms.ledger.tokens().input, 3);
    assert_eq!(world.audit.records()[1].error.as_deref(), Some("cancelled"));
}

#[tokio::test]
async fn each_limit_stops_the_call_after_the_one_that_reaches_it_however_many_come_at_once() {
    let limits = [
        (Limits { calls: Some(2), ..NO_LIMITS }, AgentOutcome::OutOfTurns),
        (Limits { tokens: Some(6), ..NO_LIMITS }, AgentOutcome::OutOfTokens),
        (Limits { usd: Some(10.0), ..NO_LIMITS }, AgentOutcome::OutOfBudget),
    ];
    for (limits, outcome) in limits {
        let world = World::start(limits, five_tokens).await;
        let mut statuses = join_all((0..6).map(|_| world.call())).await;
        statuses.sort();
        assert_eq!(statuses, [200, 200, 403, 403, 403, 403]);
        assert_eq!(world.stop(), Some(outcome));
    }
}

#[tokio::test]
async fn hanging_up_before_the_count_does_not_get_round_a_budget() {
    let world = World::start(Limits { tokens: Some(1000), ..NO_LIMITS }, never_ending).await;
    drop(world.post("/v1/messages", json!({"model": "ours"})).send().await.unwrap());
    assert_eq!(world.call().await, 403);
    assert!(
        matches!(world.stop(), Some(AgentOutcome::FailedInSandbox(reason)) if reason.contains("budget cannot be held"))
    );
}

#[tokio::test]
async fn a_budget_forgives_a_few_answers_that_the_provider_gives_up_on() {
    for failure in [r#"{"type": "error", "error": {}}"#, r#"{"response": {"usage": null, "error": {}}}"#] {
        let world =
            World::start(Limits { tokens: Some(1000), ..NO_LIMITS }, move || streaming(format!("data: {failure}\n\n")))
                .await;
        for expected in [200, 200, 200, 200, 403] {
            assert_eq!(world.call().await, expected);
        }
        assert!(world.proxy.terms.ledger.is_incomplete());
    }
}

#[tokio::test]
async fn no_call_goes_out_during_a_pause() {
    let world = World::start(NO_LIMITS, five_tokens).await;
    world.proxy.paused.send_replace(true);
    let mut call = Box::pin(world.call());
    assert!(timeout(Duration::from_millis(200), &mut call).await.is_err());
    assert!(world.received.lock().unwrap().is_empty());
    world.proxy.paused.send_replace(false);
    assert_eq!(call.await, 200);
}

#[tokio::test]
async fn a_chat_stream_is_counted_and_only_an_agent_that_asked_sees_the_count() {
    const TEXT: &str = "data: {\"choices\": [{\"delta\": {}}]}\n\n";
    const COUNT: &str = "data: {\"choices\": [], \"usage\": {\"prompt_tokens\": 3, \"completion_tokens\": 2}}\n\n";
    let world = World::start(NO_LIMITS, || streaming([TEXT, COUNT].concat())).await;
    for (asks, expected) in [(false, TEXT.to_owned()), (true, [TEXT, COUNT].concat())] {
        let body = json!({"model": "ours", "stream": true, "stream_options": {"include_usage": asks}});
        assert_eq!(world.post("/v1/chat/completions", body).send().await.unwrap().text().await.unwrap(), expected);
        assert_eq!(world.received.lock().unwrap().pop().unwrap().body["stream_options"]["include_usage"], true);
    }
    eventually("both calls to be counted", || world.proxy.terms.ledger.tokens().total() == 10).await;
}

#[tokio::test]
async fn a_providers_error_reaches_the_agent_without_the_key_and_is_no_turn() {
    let echo = || (StatusCode::TOO_MANY_REQUESTS, Json(json!({"error": {"message": CREDENTIAL}}))).into_response();
    let mut world = World::start(Limits { calls: Some(1), tokens: Some(1), usd: None }, echo).await;
    assert_eq!(world.call().await, 429);
    let response = world.post("/v1/messages", json!({"model": "ours"})).send().await.unwrap();
    assert_eq!(response.text().await.unwrap(), r#"{"error":{"message":"[credential removed]"}}"#);
    let warning = "the model's provider answered 429 Too Many Requests: [credential removed]";
    assert_eq!(world.events.recv().await, Some(AgentEvent::Warning(warning.into())));
}

#[tokio::test]
async fn an_answer_that_holds_the_key_is_cut_off() {
    let world = World::start(NO_LIMITS, || streaming(format!("{OPENING}data: {CREDENTIAL}\n\n"))).await;
    let whole = async { world.post("/v1/messages", json!({"model": "ours"})).send().await?.text().await };
    assert!(whole.await.is_err());
    world.proxy.close().await;
    assert!(world.audit.records()[1].error.as_ref().unwrap().contains("holds a credential"));
}

#[tokio::test]
async fn no_call_goes_out_unrecorded_or_for_an_agent_that_was_removed() {
    let world = World::start(NO_LIMITS, five_tokens).await;
    world.audit.set_full(true);
    assert_eq!(world.call().await, 502);
    world.audit.set_full(false);
    world.remove_the_agent();
    assert_eq!(world.call().await, 403);
    assert!(world.received.lock().unwrap().is_empty());
    assert_eq!(
        world.stop(),
        Some(AgentOutcome::FailedInSandbox("the operator has changed or removed the agent".into()))
    );
}

#[tokio::test]
async fn a_full_log_ends_the_turn() {
    let world = World::start(NO_LIMITS, five_tokens).await;
    world.audit.set_length(MAX_LOG_BYTES);
    assert!(world.proxy.require_room_in_log().is_err());
    assert_eq!(world.stop(), Some(AgentOutcome::FailedInSandbox("the session's audit log is full".into())));
}

//! `http_request`, against services of the test's own on loopback ports.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

use super::client::{Client, assert_fails};
use crate::pod::sandbox::fake::{FakeCluster, session};
use crate::shared::config::{BrainConfig, Destination};
use crate::shared::tools::{ErrorCode, ToolError};

const CREDENTIAL: &str = "Bearer sk-test/0123456789+abcdef";
const POLICY: &str = r#"permit (principal, action, resource);
    @id("no_admin") forbid (principal, action == Bh::Action::"http_request", resource)
    when { context.input.path like "/admin*" };"#;
const COOLDOWN: &str = include_str!("../../../../policies/examples/deployment-cooldown.dw");

/// Each request's target, and the credential that came with it.
type Requests = Arc<Mutex<Vec<String>>>;

struct Service {
    destination: Destination,
    requests: Requests,
}

impl Service {
    async fn start() -> Self {
        let requests = Requests::default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer).with_state(requests.clone())).into_future());
        let destination = Destination { tls: false, host: "127.0.0.1".into(), port, private: true, credential: None };
        Self { destination, requests }
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.destination.origin())
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

async fn answer(
    State(requests): State<Requests>,
    uri: Uri,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Response {
    let sent = headers.get(header::AUTHORIZATION).map_or("", |value| value.to_str().unwrap()).to_owned();
    requests.lock().unwrap().push(format!("{uri} {sent}").trim_end().into());
    let redirect = |to: String| (StatusCode::FOUND, [(header::LOCATION, to)]).into_response();
    match uri.path() {
        "/echo" => ([("x-echo", sent.as_str()), ("set-cookie", "id=1")], format!("got {sent}")).into_response(),
        "/compressed" => ([(header::CONTENT_ENCODING, "gzip")], sent).into_response(),
        "/redirect" => redirect(query["to"].replace("SENT", &sent)),
        "/loop" => redirect("/loop".into()),
        "/large" => "x".repeat(3_000_000).into_response(),
        "/binary" => vec![0xff_u8, 0].into_response(),
        "/deployments" => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        _ => StatusCode::OK.into_response(),
    }
}

/// A session that may reach `orders` with a credential, and `plain` with none. It may not reach `unnamed`.
struct Fixture {
    cluster: FakeCluster,
    client: Client,
    orders: Service,
    plain: Service,
    unnamed: Service,
    _credentials: TempDir,
}

impl Fixture {
    async fn start(policy: &str) -> Self {
        let cluster = FakeCluster::start().await;
        let mut orders = Service::start().await;
        orders.destination.credential = Some("ORDERS".into());
        let plain = Service::start().await;
        let credentials = tempfile::tempdir().unwrap();
        std::fs::write(credentials.path().join("ORDERS"), format!("Authorization: {CREDENTIAL}\n")).unwrap();
        let destinations = vec![orders.destination.clone(), plain.destination.clone()];
        let config = BrainConfig { policy: policy.into(), destinations, ..BrainConfig::example() };
        let client = Client::connect_with_credentials(&cluster, config, session("chat"), credentials.path()).await;
        Self { cluster, client, orders, plain, unnamed: Service::start().await, _credentials: credentials }
    }

    async fn get(&mut self, path: &str) -> Result<Value, ToolError> {
        self.client.call("http_request", json!({"url": self.orders.url(path)})).await
    }
}

#[tokio::test]
async fn the_credential_goes_out_and_never_comes_back() {
    let mut test = Fixture::start(POLICY).await;
    let call = json!({"url": test.orders.url("/echo"), "headers": {"Authorization": "mine"}});
    let result = test.client.call("http_request", call).await.unwrap();
    assert_eq!(test.orders.take_requests(), [format!("/echo {CREDENTIAL}")]);
    assert_eq!(result["body"], "got [credential removed]");
    assert_eq!(result["headers"]["x-echo"], "[credential removed]");
    assert_eq!(result["headers"].get("set-cookie"), None);
    let fields: Vec<_> = result.as_object().unwrap().keys().collect();
    assert_eq!(fields, ["status", "url", "headers", "bytes", "truncated", "body"]);

    let compressed = test.get("/compressed").await.unwrap();
    assert_eq!(compressed["body"], "");
    assert_eq!(compressed["truncated"], true);
    assert_eq!(test.get("/binary").await.unwrap()["body_base64"], "/wA=");
}

#[tokio::test]
async fn each_redirect_is_decided_and_carries_no_credential_away() {
    let mut test = Fixture::start(POLICY).await;
    let landed = test.get(&format!("/redirect?to={}", test.plain.url("/landing?leak=SENT"))).await.unwrap();
    assert_eq!(landed["status"], 200);
    assert_eq!(test.plain.take_requests(), ["/landing?leak=[credential%20removed]"]);
    test.orders.take_requests();

    let sent = "The request was sent and answered 302, but following its redirect failed";
    let denied = test.get("/redirect?to=/admin").await;
    assert_fails(denied, ErrorCode::Denied, &format!("{sent}: Denied by the operator's policy (rule: no_admin)"));
    assert_eq!(test.orders.take_requests().len(), 1);

    let outside = test.unnamed.url("");
    let refused = test.get(&format!("/redirect?to={outside}")).await;
    assert_fails(refused, ErrorCode::UnknownDestination, &format!("{sent}: {outside} is not a destination"));
    assert_eq!(test.orders.take_requests().len(), 1);
    assert!(test.unnamed.take_requests().is_empty());

    assert_fails(test.get("/loop").await, ErrorCode::HttpFailed, &format!("{sent}: there are more than 5"));
    assert_eq!(test.orders.take_requests().len(), 6);
}

#[tokio::test]
async fn a_refused_request_is_recorded_without_its_query() {
    let mut test = Fixture::start(POLICY).await;
    let outcome = test.client.call("http_request", json!({"url": test.unnamed.url("/a?key=secret")})).await;
    assert_fails(outcome, ErrorCode::UnknownDestination, "is not a destination");
    let seen = json!({"host": "127.0.0.1", "port": test.unnamed.destination.port, "method": "GET", "path": "/a"});
    assert_eq!(test.client.audit.records()[0].input, seen);
}

#[tokio::test]
async fn a_loopback_destination_is_refused_unless_it_is_marked_private() {
    let cluster = FakeCluster::start().await;
    let service = Service::start().await;
    let destinations = vec![Destination { private: false, ..service.destination.clone() }];
    let config = BrainConfig { policy: POLICY.into(), destinations, ..BrainConfig::example() };
    let mut client = Client::connect(&cluster, config, session("chat")).await;
    let outcome = client.call("http_request", json!({"url": service.url("/")})).await;
    assert_fails(outcome, ErrorCode::AddressRefused, "loopback or link-local");
    assert!(service.take_requests().is_empty());
}

#[tokio::test]
async fn a_large_response_is_capped_or_saved_whole() {
    let mut test = Fixture::start(POLICY).await;
    let cut = test.get("/large").await.unwrap();
    assert_eq!(cut["truncated"], true);
    assert_eq!(cut["body"], "x".repeat(100_000));
    assert!(cut["note"].as_str().unwrap().contains("save_to"));

    test.client.create().await;
    let save = json!({"url": test.orders.url("/large"), "save_to": "big"});
    let saved = test.client.use_sandbox("http_request", save).await.unwrap();
    assert_eq!(saved["truncated"], false);
    assert_eq!(saved["saved_to"], "big");
    assert_eq!(test.cluster.sandboxd.pod().files["big"].len(), 3_000_000);
    assert_eq!(test.client.audit.records().pop().unwrap().tool, "upload_file");
}

#[tokio::test]
async fn a_request_whose_body_could_not_be_saved_is_not_sent() {
    let mut test = Fixture::start(POLICY).await;
    let cases = [
        ("", "a", ErrorCode::InvalidArgument, "save_to needs sandbox_claim_name"),
        ("gone", "/tmp/a", ErrorCode::InvalidArgument, "is outside /workspace"),
        ("gone", "a", ErrorCode::SandboxNotFound, "is not found"),
    ];
    for (claim, path, code, words) in cases {
        test.client.claim = claim.into();
        let save = json!({"url": test.orders.url("/"), "save_to": path});
        assert_fails(test.client.use_sandbox("http_request", save).await, code, words);
    }
    assert!(test.orders.take_requests().is_empty());
}

#[tokio::test]
async fn parallel_deployments_stop_at_the_third_failure_while_status_goes_on() {
    let Fixture { mut client, plain, _credentials, .. } =
        Fixture::start(&COOLDOWN.replace("deploy.example.com", "127.0.0.1")).await;
    for _ in 0..8 {
        client.start_call("http_request", json!({"method": "POST", "url": plain.url("/deployments")})).await;
    }
    let mut denying_rules = Vec::new();
    for _ in 0..8 {
        denying_rules.extend(client.finish_call().await.err().and_then(|error| error.rule));
    }
    assert_eq!(denying_rules, ["deployment_cooldown"; 5]);
    assert_eq!(client.call("http_request", json!({"url": plain.url("/status")})).await.unwrap()["status"], 200);
    assert_eq!(plain.take_requests(), ["/deployments", "/deployments", "/deployments", "/status"]);
}

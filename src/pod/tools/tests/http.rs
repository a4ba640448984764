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
use crate::shared::rules::{Rules, credentials_digest};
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
        let destination =
            Destination { tls: false, host: "127.0.0.1".into(), port, private: true, ..Destination::default() };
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
    body: bytes::Bytes,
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
        "/huge" => vec![0; (32 << 20) + 1].into_response(),
        "/mirror" => body.into_response(),
        "/empty" => StatusCode::NO_CONTENT.into_response(),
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
    credentials: TempDir,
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
        let config =
            BrainConfig { rules: Rules { destinations, ..Rules::with_policy(policy) }, ..BrainConfig::example() };
        let client = Client::connect_with_credentials(&cluster, config, session("chat"), credentials.path()).await;
        Self { cluster, client, orders, plain, unnamed: Service::start().await, credentials }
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
    assert_eq!(fields, ["status", "url", "headers", "bytes", "truncated", "redacted", "note", "body"]);
    assert_eq!(test.get("/").await.unwrap().get("redacted"), None);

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
    let config = BrainConfig { rules: Rules { destinations, ..Rules::with_policy(POLICY) }, ..BrainConfig::example() };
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
async fn no_error_and_no_cut_body_replaces_a_file() {
    let mut test = Fixture::start(POLICY).await;
    test.client.create().await;
    test.cluster.sandboxd.pod().files.insert("data".into(), "precious".into());
    let mut save = async |method: &str, path: &str| {
        let call = json!({"method": method, "url": test.orders.url(path), "save_to": "data"});
        test.client.call("http_request", call).await
    };
    for path in ["/deployments", "/empty"] {
        let result = save("GET", path).await.unwrap();
        assert!(result["note"].as_str().unwrap().starts_with("Nothing was saved to data"), "{result}");
        assert_eq!(result.get("saved_to"), None);
    }
    for path in ["/huge", "/compressed"] {
        assert_fails(save("GET", path).await, ErrorCode::HttpFailed, "200 OK, but the body was not saved");
    }
    assert_fails(save("HEAD", "/large").await, ErrorCode::InvalidArgument, "no body to save");
    assert_eq!(test.cluster.sandboxd.pod().files["data"], "precious");
}

#[tokio::test]
async fn a_body_comes_from_a_file_that_the_policy_lets_the_agent_read() {
    let policy = r#"permit (principal, action, resource);
        @id("private") forbid (principal, action == Bh::Action::"download_file", resource)
        when { context.input.path == "private" };"#;
    let mut test = Fixture::start(policy).await;
    test.client.create().await;
    test.cluster.sandboxd.pod().files.extend(["open", "private"].map(|name| (name.into(), vec![0xff_u8, 0].into())));
    let post = |path| json!({"method": "POST", "url": test.plain.url("/mirror"), "body_from": path});
    assert_eq!(test.client.call("http_request", post("open")).await.unwrap()["body_base64"], "/wA=");
    assert_eq!(test.client.audit.records().pop().unwrap().input["bytes"], 2);

    assert_fails(test.client.call("http_request", post("private")).await, ErrorCode::Denied, "private");
    assert_fails(test.client.call("http_request", post("absent")).await, ErrorCode::FileNotFound, "absent");
    assert_eq!(test.plain.take_requests(), ["/mirror"]);
}

#[tokio::test]
async fn the_server_gets_the_target_as_it_was_written() {
    let mut test = Fixture::start(POLICY).await;
    let written = "/projects/group%2Fname//lib%2B%2B+/?a=%74+b";
    test.client.call("http_request", json!({"url": test.plain.url(written)})).await.unwrap();
    assert_eq!(test.plain.take_requests(), [written]);
    assert_fails(test.get("/%2Fadmin").await, ErrorCode::Denied, "no_admin");
}

#[tokio::test]
async fn a_request_whose_body_could_not_be_saved_is_not_sent() {
    let mut test = Fixture::start(POLICY).await;
    let cases = [
        ("", "a", ErrorCode::SandboxNotFound, "You have no sandbox"),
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
    let Fixture { mut client, plain, credentials: _credentials, .. } =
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

#[tokio::test]
async fn a_running_session_is_told_of_its_first_destination_and_loses_one_that_is_removed() {
    let cluster = FakeCluster::start().await;
    let service = Service::start().await;
    let mut client = Client::connect(&cluster, BrainConfig::example(), session("chat")).await;
    let request = json!({"url": service.url("/")});
    assert_fails(client.call("http_request", request.clone()).await, ErrorCode::UnknownTool, "no tool");

    client.change_rules(&Rules { destinations: vec![service.destination.clone()], ..Rules::with_policy(POLICY) });
    assert_eq!(client.notification().await, "notifications/tools/list_changed");
    assert!(client.request("tools/list", json!({})).await.to_string().contains(&service.destination.origin()));
    assert_eq!(client.call("http_request", request.clone()).await.unwrap()["status"], 200);

    client.change_rules(&Rules::with_policy(POLICY));
    assert_fails(client.call("http_request", request).await, ErrorCode::UnknownTool, "no tool");
}

#[tokio::test]
async fn a_credential_is_not_sent_until_it_goes_with_the_destinations() {
    const NEW: &str = "Authorization: for the new destination";
    let mut test = Fixture::start(POLICY).await;
    let token = std::fs::read_to_string(&test.cluster.token_file).unwrap();
    test.client.change_rules(&Rules {
        destinations: vec![Destination { credential: Some("ORDERS".into()), ..test.plain.destination.clone() }],
        credentials_digest: Some(credentials_digest(token.trim(), &[("ORDERS", NEW)].into())),
        ..Rules::with_policy(POLICY)
    });
    let request = json!({"url": test.plain.url("/")});
    assert_fails(test.client.call("http_request", request.clone()).await, ErrorCode::HttpFailed, "do not go with");

    std::fs::write(test.credentials.path().join("ORDERS"), NEW).unwrap();
    test.client.call("http_request", request).await.unwrap();
    assert_eq!(test.plain.take_requests(), ["/ for the new destination"]);
}

//! The tools of a remote MCP server, against a server of the test's own on a loopback port.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

use super::client::{Client, assert_fails};
use crate::pod::sandbox::fake::{FakeCluster, session};
use crate::shared::audit::{Decision, RecordKind};
use crate::shared::config::{BrainConfig, Destination, Limits};
use crate::shared::mcp_servers::{Field, FieldKind, Location, McpServer, McpServers, PolicyFields, UNAVAILABLE_KEY};
use crate::shared::policy;
use crate::shared::role::RoleName;
use crate::shared::rules::Rules;
use crate::shared::tools::{ErrorCode, ToolError};

const CREDENTIAL: &str = "Bearer sk-test/0123456789+abcdef";
const COOLDOWN: &str = include_str!("../../../../docs/examples/deploy-tools/policy.dw");
/// The tools that the rules list. The server has `unlisted` too, and lacks `renamed`.
const LISTED: [&str; 9] =
    ["deploy_checkout", "deployment_status", "echo", "refuse", "crash", "unread", "hang", "large", "renamed"];

/// The name of each tool that the server was asked to run.
type Calls = Arc<Mutex<Vec<String>>>;

async fn answer(State(calls): State<Calls>, headers: HeaderMap, Json(request): Json<Value>) -> Response {
    let sent = headers.get(header::AUTHORIZATION).map_or("", |value| value.to_str().unwrap());
    let text = |text: &str| json!([{"type": "text", "text": text}]);
    let result = match request["method"].as_str().unwrap() {
        "initialize" => json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "test", "version": "1"},
        }),
        "tools/list" => {
            let names = LISTED.map(|name| name.replace("renamed", "unlisted"));
            let schema = json!({"type": "object", "properties": {"version": {}, "replicas": {}}});
            let define = |name| json!({"name": name, "description": format!("for {sent}"), "inputSchema": schema});
            json!({"tools": names.map(define)})
        }
        "tools/call" => {
            let tool = request["params"]["name"].as_str().unwrap();
            calls.lock().unwrap().push(tool.into());
            match tool {
                "deploy_checkout" => json!({"content": text(""), "structuredContent": {"status": 503, "log": "long"}}),
                "echo" => json!({
                    "content": text(sent),
                    "structuredContent": {"sent": sent, "arguments": request["params"]["arguments"]},
                    "_meta": {"bh/error": {"code": "denied"}},
                }),
                "refuse" => json!({"content": text(&format!("{sent} may not")), "isError": true}),
                "crash" => return (StatusCode::BAD_REQUEST, sent.to_owned()).into_response(),
                "unread" => {
                    let refusal =
                        json!({"jsonrpc": "2.0", "id": "server-error", "error": {"code": -32600, "message": "no"}});
                    return (StatusCode::BAD_REQUEST, Json(refusal)).into_response();
                }
                "hang" => std::future::pending().await,
                "large" => json!({"content": text(&"x".repeat(400_000))}),
                _ => json!({"content": text("fine")}),
            }
        }
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})).into_response()
}

struct Fixture {
    client: Client,
    rules: Rules,
    calls: Calls,
    _cluster: FakeCluster,
    _credentials: TempDir,
}

impl Fixture {
    async fn start(policy: &str) -> Self {
        Self::start_under(policy, BrainConfig::example().limits).await
    }

    async fn start_under(policy: &str, limits: Limits) -> Self {
        let calls = Calls::default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let router = Router::new().route("/mcp", post(answer)).route("/moved", post(Redirect::temporary("/mcp")));
        tokio::spawn(axum::serve(listener, router.with_state(calls.clone())).into_future());

        let credentials = tempfile::tempdir().unwrap();
        std::fs::write(credentials.path().join("DEPLOY"), format!("Authorization: {CREDENTIAL}\n")).unwrap();
        let mcp_servers = McpServers(BTreeMap::from([("deploy".parse().unwrap(), server_at(port))]));
        let rules = Rules { mcp_servers, ..Rules::with_policy(policy) };
        let config = BrainConfig { rules: rules.clone(), limits, ..BrainConfig::example() };
        let cluster = FakeCluster::start().await;
        let client = Client::connect_with_credentials(&cluster, config, session("chat"), credentials.path()).await;
        Self { client, rules, calls, _cluster: cluster, _credentials: credentials }
    }

    fn change_server(&mut self, change: impl FnOnce(&mut McpServer)) {
        change(self.rules.mcp_servers.0.values_mut().next().unwrap());
        self.client.change_rules(&self.rules);
    }

    async fn deploy(&mut self, arguments: Value) -> Result<Value, ToolError> {
        self.client.call("deploy__deploy_checkout", arguments).await
    }

    async fn offered(&mut self) -> BTreeMap<String, Value> {
        let listing = self.client.request("tools/list", json!({})).await;
        let tools = listing["tools"].as_array().unwrap().iter();
        let by_own_name = |tool: &Value| Some((tool["name"].as_str()?.strip_prefix("deploy__")?.into(), tool.clone()));
        tools.filter_map(by_own_name).collect()
    }

    async fn assert_unknown(&mut self, tool: &str) {
        self.client.start_call(tool, json!({})).await;
        assert_eq!(self.client.next_answer().await["error"]["data"]["bh/error"]["code"], "unknown_tool");
    }

    fn calls(&self) -> Vec<String> {
        self.calls.lock().unwrap().clone()
    }
}

fn server_at(port: u16) -> McpServer {
    let credential = Some("DEPLOY".into());
    let destination = Destination { host: "127.0.0.1".into(), port, private: true, credential, ..Default::default() };
    let mut tools = BTreeMap::from(LISTED.map(|name| (name.to_owned(), PolicyFields::default())));
    let deploy = tools.get_mut("deploy_checkout").unwrap();
    deploy.arguments.insert("version".into(), Field { kind: FieldKind::String, is_optional: false });
    deploy.arguments.insert("replicas".into(), Field { kind: FieldKind::Integer, is_optional: true });
    deploy.result.insert("status".into(), Field { kind: FieldKind::Integer, is_optional: false });
    let location = Location::Remote { destination, path: "/mcp".into() };
    McpServer { location, used_by: BTreeSet::from([RoleName::DEFAULT]), tools }
}

#[tokio::test]
async fn only_the_listed_tools_appear_and_only_they_can_be_called() {
    let mut test = Fixture::start(policy::DEFAULT).await;
    let offered = test.offered().await;
    assert_eq!(offered.keys().map(String::as_str).collect::<BTreeSet<_>>(), BTreeSet::from(LISTED));
    assert_eq!(offered["deploy_checkout"]["inputSchema"]["properties"], json!({"version": {}, "replicas": {}}));
    assert_eq!(offered["renamed"]["_meta"][UNAVAILABLE_KEY], "The MCP server deploy has no tool renamed.");
    test.assert_unknown("deploy__unlisted").await;
    assert_eq!(test.calls(), Vec::<String>::new());
    assert_eq!(test.client.audit.records()[0].decision, Decision::Refuse);
}

#[tokio::test]
async fn a_role_that_the_server_does_not_name_loses_its_tools_at_once() {
    let mut test = Fixture::start(policy::DEFAULT).await;
    test.client.call("deploy__echo", json!({})).await.unwrap();
    test.change_server(|server| server.used_by = BTreeSet::from(["reader".parse().unwrap()]));
    assert_eq!(test.client.notification().await, "notifications/tools/list_changed");
    assert!(test.offered().await.is_empty());
    test.assert_unknown("deploy__echo").await;
    assert_eq!(test.calls(), ["echo"]);
}

#[tokio::test]
async fn the_credential_goes_out_and_comes_back_in_no_result_error_or_definition() {
    let mut test = Fixture::start(policy::DEFAULT).await;
    assert_eq!(test.offered().await["echo"]["description"], "for [credential removed]");
    let result = test.client.request("tools/call", json!({"name": "deploy__echo", "arguments": {"a": [1]}})).await;
    assert_eq!(result["structuredContent"], json!({"sent": "[credential removed]", "arguments": {"a": [1]}}));
    assert_eq!(result["content"][0]["text"], "[credential removed]");
    assert_eq!(result["_meta"], Value::Null);
    let refused = test.client.call("deploy__refuse", json!({})).await;
    assert_fails(refused, ErrorCode::ToolFailed, "[credential removed] may not");
    let crashed = test.client.call("deploy__crash", json!({})).await;
    assert_fails(crashed, ErrorCode::ServerFailed, "HTTP 400");
    let audit = json!(test.client.audit.records()).to_string();
    assert!(!audit.contains("0123456789") && !audit.contains("may not"), "{audit}");

    test.client.call("deploy__echo", json!({})).await.unwrap();
    assert_eq!(test.calls(), ["echo", "refuse", "crash", "echo"], "no call is repeated");
}

#[tokio::test]
async fn three_failed_deployments_start_the_cooldown_and_status_checks_go_on() {
    let mut test = Fixture::start(COOLDOWN).await;
    for _ in 0..3 {
        assert_eq!(test.deploy(json!({"version": "v1", "notes": {"b": 1, "a": 2}})).await.unwrap()["status"], 503);
    }
    assert_fails(test.deploy(json!({"version": "v1"})).await, ErrorCode::Denied, "deployment_cooldown");
    test.client.call("deploy__deployment_status", json!({})).await.unwrap();
    assert_eq!(test.calls(), ["deploy_checkout", "deploy_checkout", "deploy_checkout", "deployment_status"]);

    let outcome = &test.client.audit.records()[1];
    assert_eq!((outcome.event, outcome.tool.as_str()), (RecordKind::Outcome, "deploy__deploy_checkout"));
    assert_eq!(outcome.input, json!({"version": "v1", "arguments": r#"{"notes":{"a":2,"b":1},"version":"v1"}"#}));
    assert_eq!(outcome.output, json!({"status": 503}));
}

#[tokio::test]
async fn an_argument_that_the_policy_reads_cannot_be_left_out_or_given_as_another_type() {
    let mut test = Fixture::start(COOLDOWN).await;
    assert_fails(test.deploy(json!({"version": "main"})).await, ErrorCode::Denied, "releases_only");
    for arguments in [json!({}), json!({"version": null}), json!({"version": ["main"]})] {
        assert_fails(test.deploy(arguments).await, ErrorCode::InvalidArgument, "`version`, as a string");
    }
    for (other, value) in [("Version", json!("main")), ("repli_cas", json!(99)), ("replicaſ", json!(99))] {
        let call = test.deploy(json!({"version": "v1", other: value})).await;
        assert_fails(call, ErrorCode::InvalidArgument, &format!("and not `{other}`"));
    }
    for replicas in [json!("9"), json!(9.5), json!(u64::MAX)] {
        let call = test.deploy(json!({"version": "v1", "replicas": replicas})).await;
        assert_fails(call, ErrorCode::InvalidArgument, "`replicas`, as an integer");
    }
    assert_eq!(test.calls(), Vec::<String>::new());
    test.deploy(json!({"version": "v1", "replicas": null})).await.unwrap();
}

#[tokio::test]
async fn a_refusal_that_names_no_request_ends_the_call() {
    let mut test = Fixture::start(policy::DEFAULT).await;
    assert_fails(test.client.call("deploy__unread", json!({})).await, ErrorCode::ToolFailed, "no");
}

#[tokio::test]
async fn a_call_that_hangs_ends_at_the_operators_limit_as_an_error() {
    let limits = Limits { command_seconds: 1, ..BrainConfig::example().limits };
    let mut test = Fixture::start_under(policy::DEFAULT, limits).await;
    assert_fails(test.client.call("deploy__hang", json!({})).await, ErrorCode::TimedOut, "within 1 s");
    assert!(test.client.audit.records()[1].error.is_some());
}

#[tokio::test]
async fn a_declared_argument_that_the_server_does_not_have_is_reported() {
    let mut test = Fixture::start(policy::DEFAULT).await;
    test.change_server(|server| {
        let misspelt = Field { kind: FieldKind::Boolean, is_optional: true };
        server.tools.get_mut("echo").unwrap().arguments.insert("forse".into(), misspelt);
    });
    let why = &test.offered().await["echo"]["_meta"][UNAVAILABLE_KEY];
    assert_eq!(why, "bh.toml declares the argument forse, which the server's schema does not have.");
}

#[tokio::test]
async fn a_result_that_is_too_large_is_still_a_success() {
    let mut test = Fixture::start(policy::DEFAULT).await;
    let result = test.client.request("tools/call", json!({"name": "deploy__large"})).await;
    assert!(result["content"][0]["text"].as_str().unwrap().starts_with("The call succeeded, but"), "{result}");
    assert_eq!(test.client.audit.records()[1].error, None);
}

#[tokio::test]
async fn no_redirect_is_followed_and_no_private_address_is_reached_unasked() {
    let mut test = Fixture::start(policy::DEFAULT).await;
    let mut relocate = async |new_path: &str, is_private: bool| {
        test.change_server(|server| {
            let Location::Remote { destination, path } = &mut server.location else { unreachable!() };
            destination.private = is_private;
            *path = new_path.into();
        });
        test.client.call("deploy__echo", json!({})).await
    };
    assert_fails(relocate("/moved", true).await, ErrorCode::ServerFailed, "307");
    assert_fails(relocate("/mcp", false).await, ErrorCode::ServerFailed, "a loopback or link-local address");
    assert_eq!(test.calls(), Vec::<String>::new());
    let why = &test.offered().await["echo"]["_meta"][UNAVAILABLE_KEY];
    assert!(why.as_str().unwrap().starts_with("The MCP server deploy gave no answer"), "{why}");
}

//! Tests of what a request must be to become a hop. Nothing here is sent.

use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::{AgentRequest, RequestError};
use crate::shared::config::Destination;
use crate::shared::tools::HttpRequest;

fn destinations() -> [Destination; 2] {
    ["api.example", "cdn.example"].map(|host| Destination {
        tls: true,
        host: host.into(),
        port: 443,
        credential: Some("KEY".into()),
        credential_paths: vec!["/team/app.git".into(), "/@team".into()],
        ..Destination::default()
    })
}

fn post(url: &str, headers: Value) -> Result<AgentRequest, RequestError> {
    let call: HttpRequest =
        serde_json::from_value(json!({"url": url, "method": "post", "headers": headers, "body": "hello"})).unwrap();
    AgentRequest::first(&call, &destinations())
}

#[test]
fn the_server_gets_what_was_written_and_the_policy_sees_it_decoded() {
    let written = "//a%2Fb/c%2B+/?force=%74rue&token=x";
    let hop = post(&format!("https://API.example:443{written}#part"), json!({})).unwrap().hop;
    assert_eq!(hop.written, written);
    let seen = json!({
        "host": "api.example", "port": 443, "method": "POST", "path": "/a/b/c++", "query": "force=true&token=x",
        "bytes": 5,
    });
    assert_eq!(json!(hop.policy_input(5)).to_string(), seen.to_string());
}

#[test]
fn a_credential_goes_only_with_the_paths_that_it_is_bound_to() {
    let has_credential =
        |path| post(&format!("https://api.example{path}"), json!({})).unwrap().hop.credential().is_some();
    for path in ["/team/app.git", "/team/app.git/info/refs", "/@team%2fname"] {
        assert!(has_credential(path), "{path}");
    }
    for path in ["/", "/team/app.github", "/team/app.git/../other.git", "/@teams%2fname", "/x?/team/app.git"] {
        assert!(!has_credential(path), "{path}");
    }
    assert!(matches!(post("https://api.example/@team%2f..%2fx", json!({})), Err(RequestError::Path(_))));
}

#[test]
fn only_a_named_origin_passes() {
    for url in ["http://api.example/", "https://api.example:444/", "https://api.example.other.example/", "file:///a"] {
        assert!(matches!(post(url, json!({})), Err(RequestError::UnknownDestination { .. })), "{url}");
    }
    assert!(matches!(post("https://api.example@cdn.example/", json!({})), Err(RequestError::Login)));
}

#[test]
fn only_harmless_headers_pass() {
    let with = |name: &str, value: Value| post("https://api.example/", json!({name: value}));
    for name in ["Host", "Range", "X-HTTP-Method-Override", "X_Forwarded_Host"] {
        assert!(matches!(with(name, json!("x")), Err(RequestError::ReservedHeader(_))), "{name}");
    }
    for value in [json!("two\nlines"), json!(1)] {
        assert!(matches!(with("Accept", value), Err(RequestError::HeaderValue(_))));
    }
    assert_eq!(with("Accept", json!("text/plain")).unwrap().hop.headers["accept"], "text/plain");
}

#[test]
fn a_redirect_changes_the_method_and_drops_headers_as_a_browser_does() {
    let request = post("https://api.example/a", json!({"X-Mine": "1"})).unwrap();
    let follow = |status, location| request.redirect(status, location, &destinations()).unwrap();

    let moved = follow(StatusCode::FOUND, "/b");
    assert_eq!(moved.hop.method, Method::GET);
    assert_eq!(moved.body, "");
    assert_eq!(moved.hop.headers["x-mine"], "1");

    let elsewhere = follow(StatusCode::TEMPORARY_REDIRECT, "https://cdn.example/b");
    assert_eq!(elsewhere.hop.method, Method::POST);
    assert_eq!(elsewhere.body, "hello");
    assert!(!elsewhere.hop.headers.contains_key("x-mine"));
}

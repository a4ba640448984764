//! Tests of what a request must be to become a hop. Nothing here is sent.

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::{Hop, RequestError};
use crate::shared::config::Destination;
use crate::shared::tools::HttpRequest;

fn destinations() -> [Destination; 2] {
    ["api.example", "cdn.example"].map(|host| Destination {
        tls: true,
        host: host.into(),
        port: 443,
        private: false,
        credential: None,
    })
}

fn post(url: &str, headers: Value) -> Result<Hop, RequestError> {
    let call: HttpRequest =
        serde_json::from_value(json!({"url": url, "method": "post", "headers": headers, "body": "hello"})).unwrap();
    Hop::first(&call, &destinations())
}

#[test]
fn every_spelling_of_a_path_is_one_to_the_policy_and_to_the_server() {
    for path in ["/a/b", "//a///b/", "/x/../a/./b", "/x/%2e%2e/%61/b", "/a\\b", "/a/b#c"] {
        let hop = post(&format!("https://API.example:443{path}"), json!({})).unwrap();
        assert_eq!(json!(hop.policy_input())["path"], "/a/b", "{path}");
        assert_eq!(hop.url().as_str().trim_end_matches('/'), "https://api.example/a/b", "{path}");
    }
}

#[test]
fn a_path_that_servers_disagree_on_is_refused() {
    for path in ["/a%2Fb", "/a/b;x", "/a/%252e%252e", "/a%00", "/a%5Cb", "/a%3Fb"] {
        let hop = post(&format!("https://api.example{path}"), json!({}));
        assert!(matches!(hop, Err(RequestError::AmbiguousPath)), "{path}");
    }
}

#[test]
fn a_signature_is_sent_but_not_shown() {
    let hop = post("https://api.example/?a=1&X-Amz-Signature=abc", json!({})).unwrap();
    assert_eq!(hop.url().query(), Some("a=1&X-Amz-Signature=abc"));
    let seen = json!({
        "host": "api.example", "port": 443, "method": "POST", "path": "/", "query": "a=1&X-Amz-Signature=removed",
        "bytes": 5,
    });
    assert_eq!(json!(hop.policy_input()).to_string(), seen.to_string());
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
    assert_eq!(with("Accept", json!("text/plain")).unwrap().request.headers["accept"], "text/plain");
}

#[test]
fn a_redirect_changes_the_method_and_drops_headers_as_a_browser_does() {
    let hop = post("https://api.example/a", json!({"X-Mine": "1"})).unwrap();
    let follow = |status, location| hop.redirect(status, location, &destinations()).unwrap().request;

    let moved = follow(StatusCode::FOUND, "/b");
    assert_eq!(moved.method, Method::GET);
    assert_eq!(moved.body, b"");
    assert_eq!(moved.headers["x-mine"], "1");

    let elsewhere = follow(StatusCode::TEMPORARY_REDIRECT, "https://cdn.example/b");
    assert_eq!(elsewhere.method, Method::POST);
    assert_eq!(elsewhere.body, b"hello");
    assert!(elsewhere.headers.is_empty());
}

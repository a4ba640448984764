//! The log that `-v` and `BH_LOG` turn on.

use crate::mock::fault::{Effect, Fault};
use crate::support::{TestContext, fixtures};

#[test]
fn nothing_is_logged_unless_asked_for() {
    assert_eq!(TestContext::new().bh("status --output json").succeeds().events("log").len(), 0);
}

#[test]
fn verbose_logs_each_call_to_the_cluster_and_the_account() {
    let output = TestContext::new().bh("status -v").succeeds();
    output.assert_says("debug kubernetes: read Deployment brain").assert_says("debug aws: ");
}

#[test]
fn the_level_info_logs_retries_and_no_calls() {
    let throttled = Fault::at("GET deployments/brain", Effect::status(503));
    let output = TestContext::new().bh("status --output json").env("BH_LOG", "info").fault(throttled).output();
    let messages: Vec<String> = output.events("log").iter().map(|event| event["message"].to_string()).collect();
    assert!(!messages.is_empty());
    for message in messages {
        assert!(message.contains("info  kubernetes: retrying to read Deployment brain"), "{message}");
    }
}

#[test]
fn an_unknown_level_is_refused() {
    let context = TestContext::new();
    context.bh("status").env("BH_LOG", "loud").exits(2).assert_says("BH_LOG must be one of: off, warn, info, debug");
}

#[test]
fn no_level_logs_a_secret() {
    let mut context = fixtures::with_image();
    context.set("HTTP_DESTINATIONS", "https://api.example credential=API");
    context.set("HTTP_CREDENTIAL_API", "Authorization: Bearer hunter2hunter2");
    context.set("AWS_SECRET_ACCESS_KEY", "secret-access-key");
    let output = context.bh("setup").env("BH_LOG", "trace").succeeds();
    output.assert_says("Secret http-credentials");
    // The token for the cluster starts with the last of these.
    for secret in ["hunter2", "aHVudGVyM", "secret-access-key", "k8s-aws-v1"] {
        output.assert_never_says(secret);
    }
}

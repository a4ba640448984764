//! Tests of the listing, the check of arguments, and the way in which errors travel.

use std::time::Duration;

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Value, json};

use super::*;
use crate::shared::config::{BrainConfig, Destination};

fn with_destinations() -> BrainConfig {
    let mut config = BrainConfig::example();
    config.limits.command_seconds = 45;
    config.rules.destinations = vec![
        Destination { tls: true, host: "api.example".into(), port: 443, private: false, ..Destination::default() },
        Destination { tls: false, host: "orders.example".into(), port: 8080, private: true, ..Destination::default() },
    ];
    config
}

fn listing(config: &BrainConfig) -> String {
    serde_json::to_string_pretty(&Catalog::new(config).listing()).unwrap()
}

fn parse(config: &BrainConfig, tool: &str, arguments: Value) -> Result<ToolCall, ToolError> {
    Catalog::new(config).parse(tool, serde_json::from_value(arguments).unwrap())
}

#[test]
fn the_listing_is_stable() {
    insta::assert_snapshot!("listing", listing(&BrainConfig::example()));
    insta::assert_snapshot!("listing_with_destinations", listing(&with_destinations()));
}

#[test]
fn bad_arguments_are_named() {
    let cases = [
        ("execute_command", json!({CLAIM_ARGUMENT: "x"})),
        ("execute_command", json!({CLAIM_ARGUMENT: "x", "command": ["ls"]})),
        ("execute_command", json!({CLAIM_ARGUMENT: "x", "command": "ls", "timeout": 0})),
        ("execute_command", json!({CLAIM_ARGUMENT: "x", "command": "ls", "timeout": 46})),
        ("execute_command", json!({CLAIM_ARGUMENT: "x", "command": "ls", "timeout": "46"})),
        ("execute_command", json!({CLAIM_ARGUMENT: "x", "command": "ls", "timeout": "soon"})),
        ("execute_command", json!({CLAIM_ARGUMENT: "x", "command": null})),
        ("execute_command", json!({CLAIM_ARGUMENT: "x", "command": "ls", "max_output_chars": 300_001})),
        ("list_files", json!({CLAIM_ARGUMENT: "x", "path": ".", "max_entries": 1.5})),
        ("download_file", json!({CLAIM_ARGUMENT: "x", "path": "a", "binary": "yes"})),
        ("download_file", json!({"path": "a", "first_line": 0})),
        ("edit_file", json!({"path": "a", "old": "b"})),
        ("create_sandbox", json!({"namespace": "default"})),
        ("create_sandbox", json!({"warmpool": "other"})),
        ("create_sandbox", json!({"shutdown_after_seconds": -1})),
        ("create_sandbox", json!({"shutdown_after_seconds": u64::MAX})),
        ("http_request", json!({"url": "https://api.example", "headers": []})),
        ("run_anything", json!({})),
    ];
    let mut report = String::new();
    for (tool, arguments) in cases {
        let error = parse(&with_destinations(), tool, arguments.clone()).unwrap_err();
        report.push_str(&format!("{tool} {arguments}\n  {:?}: {error}\n", error.code));
    }
    insta::assert_snapshot!("bad_arguments", report);
}

#[test]
fn loosely_typed_arguments_mean_what_they_say() {
    let config = BrainConfig::example();
    let strict = parse(&config, "download_file", json!({"path": "a", "lines": 30, "binary": true})).unwrap();
    for lines in [json!("30"), json!(30.0), json!(" 30.0")] {
        let loose = json!({"path": "a", "lines": lines, "binary": "True", "timeout": null, CLAIM_ARGUMENT: null});
        assert_eq!(parse(&config, "download_file", loose), Ok(strict.clone()));
    }
}

#[test]
fn every_parameter_has_one_type_and_a_description() {
    for tool in Catalog::new(&with_destinations()).listing() {
        for (name, schema) in tool.input_schema["properties"].as_object().unwrap() {
            assert!(schema["type"].is_string() && schema["description"].is_string(), "{name} of {}", tool.name);
        }
    }
}

#[test]
fn http_request_exists_only_with_a_destination() {
    let error = parse(&BrainConfig::example(), "http_request", json!({"url": "https://api.example"})).unwrap_err();
    assert_eq!(error.code, ErrorCode::UnknownTool);
}

#[test]
fn every_listed_parameter_and_default_is_one_that_the_call_has() {
    let config = with_destinations();
    for tool in Catalog::new(&config).listing() {
        let mut required_only = json!({});
        let mut spelt_out = json!({});
        for (name, schema) in tool.input_schema["properties"].as_object().unwrap() {
            match schema.get("default") {
                // These two defaults depend on the limits, and have tests of their own.
                Some(_) if name == "timeout" || name == "shutdown_after_seconds" => {}
                // An older brain does not know this argument, so it is left out while it is empty.
                Some(_) if name == "body_from" => {}
                Some(default) => spelt_out[name] = default.clone(),
                None if schema["type"] == "integer" => {}
                None => {
                    required_only[name] = name.as_str().into();
                    spelt_out[name] = name.as_str().into();
                }
            }
        }
        let arguments = match parse(&config, &tool.name, required_only).unwrap() {
            ToolCall::CreateSandbox(call) => json!(call),
            ToolCall::DeleteSandbox(call) => json!(call),
            ToolCall::ExecuteCommand(call) => json!(call),
            ToolCall::UploadFile(call) => json!(call),
            ToolCall::DownloadFile(call) => json!(call),
            ToolCall::EditFile(call) => json!(call),
            ToolCall::ListFiles(call) => json!(call),
            ToolCall::FileExists(call) => json!(call),
            ToolCall::GetSandboxStatus(call) => json!(call),
            ToolCall::HttpRequest(call) => json!(call),
        };
        assert_eq!(arguments, spelt_out, "{}", tool.name);
    }
}

#[test]
fn the_default_timeout_stays_under_the_ceiling() {
    assert_eq!(Timeout::default().resolve(&BrainConfig::example().limits), Duration::from_secs(60));
    assert_eq!(Timeout::default().resolve(&with_destinations().limits), Duration::from_secs(45));
    assert_eq!(Timeout::seconds(5).resolve(&with_destinations().limits), Duration::from_secs(5));
}

#[test]
fn a_missing_lifetime_differs_from_a_null_one() {
    let cases = [
        (json!({}), Lifetime::Lease),
        (json!({"shutdown_after_seconds": null}), Lifetime::Longest),
        (json!({"shutdown_after_seconds": 9}), Lifetime::Seconds(9)),
    ];
    for (mut arguments, lifetime) in cases {
        let expected = CreateSandbox { lifetime, ..CreateSandbox::default() };
        arguments["sandbox_ready_timeout"] = 600.into();
        assert_eq!(json!(expected), arguments);
        assert_eq!(parse(&BrainConfig::example(), "create_sandbox", arguments), Ok(ToolCall::CreateSandbox(expected)));
    }
}

#[test]
fn a_code_travels_beside_the_text_and_outranks_it() {
    let error = ToolError { rule: Some("r".into()), ..ToolError::new(ErrorCode::Denied, "there is no tool x") };
    let sent = json!(error.clone().into_result());
    assert_eq!(sent["content"], json!([{"type": "text", "text": "there is no tool x"}]));
    assert_eq!(sent["_meta"], json!({"bh/error": {"code": "denied", "rule": "r"}}));
    assert_eq!(error_of(&serde_json::from_value(sent).unwrap()), Some(error));
    assert_eq!(error_of(&CallToolResult::success(Vec::new())), None);
}

#[test]
fn a_code_from_a_later_brain_is_still_an_error() {
    let sent = json!({"content": [], "isError": true, "_meta": {"bh/error": {"code": "brand_new"}}});
    assert_eq!(error_of(&serde_json::from_value(sent).unwrap()).unwrap().code, ErrorCode::Other);
}

#[test]
fn an_older_brains_messages_get_codes() {
    let read = |message: &str| error_of(&CallToolResult::error(vec![ContentBlock::text(message)])).unwrap();
    let cases = [
        ("there is no tool http_request", ErrorCode::UnknownTool),
        ("create_sandbox has no argument `labels`", ErrorCode::UnknownArgument),
        ("`timeout` must be a whole number from 1 to 600; that limit cannot be raised", ErrorCode::InvalidArgument),
        ("Sandbox claim 'a' is not found in namespace 'b'. It has expired", ErrorCode::SandboxNotFound),
        ("The operator allows 2 sandboxes per session. Reuse or delete one of: a, b", ErrorCode::CeilingReached),
        ("http://a is not a destination that the operator named. These are: b", ErrorCode::UnknownDestination),
        ("Denied by the operator's policy, which cannot be applied: reach the audit log", ErrorCode::GateUnavailable),
        ("The workspace or /tmp is full: the operator allows 1Gi in /workspace.", ErrorCode::Other),
    ];
    for (message, code) in cases {
        assert_eq!(read(message), ToolError::new(code, message));
    }
    let denial = read("Denied by the operator's policy (rule: no_admin). The operator allows (little).");
    assert_eq!(denial.code, ErrorCode::Denied);
    assert_eq!(denial.rule.as_deref(), Some("no_admin"));
}

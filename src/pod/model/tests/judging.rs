//! Which requests may go to the provider.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::pod::model::offered_tools::ToolLock;
use crate::pod::model::refusal::{Refusal, Stop};
use crate::pod::model::request::{Allowance, ModelRequest};
use crate::shared::model_api::Route;

const LOCK: ToolLock = ToolLock { harmless: &["list_mcp_resources"] };

fn judge_text(path: &str, body: &str, lock: Option<ToolLock>) -> Result<ModelRequest, Refusal> {
    let extra_fields = BTreeSet::from(["mirostat".to_owned()]);
    Allowance { model: "arn:a/ours", extra_fields: &extra_fields, lock }
        .judge(&Route::of(path).unwrap(), body.as_bytes())
}

fn judge(mut fields: Value, lock: Option<ToolLock>) -> Result<ModelRequest, Refusal> {
    fields["model"] = "arn:a/ours".into();
    judge_text("/v1/messages", &fields.to_string(), lock)
}

#[track_caller]
fn assert_refused(outcome: Result<ModelRequest, Refusal>, words: &str) {
    let reason = outcome.err().expect("the request is refused").reason();
    assert!(reason.contains(words), "{reason}");
}

#[test]
fn only_the_agents_model_passes_wherever_it_is_named() {
    for path in ["/model/arn%3Aa%2Fours/converse", "/model/arn:a/ours/invoke"] {
        assert!(judge_text(path, "{}", None).is_ok());
        assert_refused(judge_text(path, r#"{"model": "other"}"#, None), "and not other");
    }
    assert_refused(judge_text("/model/other/invoke", r#"{"model": "arn:a/ours"}"#, None), "and not other");
    assert_refused(judge_text("/v1/responses", "{}", None), "and not none");
    assert_refused(judge(json!({"Model": "other"}), None), "field Model");
    assert_refused(judge(json!({"fallbacks": [{"model": "other"}]}), None), "field fallbacks");
}

#[test]
fn the_provider_gets_what_was_judged_and_not_a_second_spelling() {
    let request = judge_text("/v1/messages", r#"{"model": "other", "model": "arn:a/ours"}"#, None).unwrap();
    assert_eq!(request.body, r#"{"model":"arn:a/ours"}"#);
}

#[test]
fn a_tool_that_the_provider_would_run_is_refused_in_every_spelling() {
    let search = json!({"type": "web_search_20250305", "name": "web_search"});
    let addition = json!({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": search}});
    let bodies = [
        json!({"tools": [{"name": "mine"}, search]}),
        json!({"tools": [{"type": "mcp", "server_url": "https://example.com"}]}),
        json!({"tools": [{"name": "search", "Type": "web_search"}]}),
        json!({"tools": [{"type": "namespace", "name": "mine", "tools": [search]}]}),
        json!({"tools": {"type": "web_search"}}),
        json!({"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}}),
        json!({"additionalModelRequestFields": {"tools": [search]}}),
        json!({"input": [{"type": "additional_tools", "tools": [{"type": "code_interpreter"}]}]}),
        json!({"messages": [{"role": "system", "content": [addition]}]}),
    ];
    for body in bodies {
        assert_refused(judge(body, None), "would run the tool");
    }
    for field in ["mcp_servers", "web_search_options", "container", "background", "prompt"] {
        assert_refused(judge(json!({field: {}}), None), field);
    }
}

#[test]
fn content_that_the_provider_would_fetch_is_refused() {
    let parts = [
        json!({"type": "image", "source": {"type": "url", "url": "https://example.com/secret"}}),
        json!({"type": "image_url", "image_url": {"url": "https://example.com/secret"}}),
        json!({"type": "input_file", "file_url": "https://example.com/secret"}),
        json!({"type": "tool_result", "content": [{"type": "input_image", "image_url": "http://example.com"}]}),
        json!({"document": {"source": {"s3Location": {"uri": "s3://bucket/key"}}}}),
    ];
    for part in parts {
        assert_refused(judge(json!({"messages": [{"role": "user", "content": [part]}]}), None), "would fetch");
    }
}

#[test]
fn ordinary_requests_pass_whatever_their_tools_and_arguments_are_called() {
    let data = json!({"url": "https://example.com", "tools": ["hammer"]});
    let schema = json!({"type": "object", "properties": {"url": {"type": "string"}, "tools": {"type": "array"}}});
    let content = json!([
        {"type": "tool_use", "name": "http_request", "input": data},
        {"toolResult": {"content": [{"json": data}]}},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}},
    ]);
    let body = json!({
        "messages": [{"role": "user", "content": content}],
        "tools": [
            {"name": "a", "input_schema": schema},
            {"type": "function", "function": {"name": "b", "parameters": schema}},
            {"type": "bash_20250124", "name": "bash"},
        ],
        "toolConfig": {"tools": [{"toolSpec": {"name": "c", "inputSchema": {"json": schema}}}, {"cachePoint": {}}]},
        "temperature": 0.5, "mirostat": 1, "mcp_servers": null,
    });
    judge(body, None).unwrap();
}

#[test]
fn a_preset_is_stopped_by_any_tool_that_is_not_the_hands() {
    let function = |name: &str| json!({"type": "function", "name": name});
    let namespace = |name: &str| json!({"type": "namespace", "name": name, "tools": [function("execute_command")]});
    let own = [function("list_mcp_resources"), namespace("mcp__hands"), json!({"name": "mcp__hands__edit_file"})];
    judge(json!({"tools": own}), Some(LOCK)).unwrap();

    let foreign = [
        (json!({"tools": [{"name": "Bash"}]}), "Bash"),
        (json!({"tools": [namespace("mcp__other")]}), "mcp__other__execute_command"),
        (json!({"tools": [{"type": "bash_20250124", "name": "mcp__hands__bash"}]}), "bash_20250124"),
        (json!({"tools": [{"type": "web_search"}]}), "web_search"),
        (json!({"input": [{"type": "additional_tools", "tools": [function("exec")]}]}), "exec"),
    ];
    for (body, name) in foreign {
        let Err(Refusal::Stop(stop)) = judge(body, Some(LOCK)) else { panic!("{name} does not stop the turn") };
        assert_eq!(stop, Stop::ForeignTools(name.into()));
    }
}

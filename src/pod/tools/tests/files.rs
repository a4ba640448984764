//! The file tools with awkward paths, contents and sizes.

use base64::prelude::*;
use serde_json::json;

use super::client::{Client, assert_fails};
use crate::pod::sandbox::fake::{FakeCluster, session};
use crate::shared::config::BrainConfig;
use crate::shared::rules::Rules;
use crate::shared::tools::ErrorCode;
use crate::shared::tools::limits::MAX_RESULT_BYTES;

#[tokio::test]
async fn a_path_outside_the_workspace_is_refused_with_the_reason() {
    let cluster = FakeCluster::start().await;
    let mut client = Client::with_sandbox(&cluster).await;
    for path in ["/tmp/a", "~/a", "../a", "/workspace/../tmp/a", "/workspace2/a"] {
        let upload = client.use_sandbox("upload_file", json!({"path": path, "content": "x"})).await;
        assert_fails(upload, ErrorCode::InvalidArgument, "/workspace");
        let exists = client.use_sandbox("file_exists", json!({"path": path})).await;
        assert_fails(exists, ErrorCode::InvalidArgument, "/workspace");
    }
    assert!(cluster.sandboxd.pod().files.is_empty());
}

#[tokio::test]
async fn a_rule_on_paths_sees_one_spelling() {
    let policy = r#"permit (principal, action, resource);
        @id("no_notes") forbid (principal, action == Bh::Action::"upload_file", resource)
        when { context.input.path like "notes/*" };"#;
    let cluster = FakeCluster::start().await;
    let config = BrainConfig { rules: Rules::with_policy(policy), ..BrainConfig::example() };
    let mut client = Client::connect(&cluster, config, session("chat")).await;
    client.create().await;
    for path in ["notes/a", "./notes//a", "/workspace/notes/a"] {
        let error = client.use_sandbox("upload_file", json!({"path": path, "content": "x"})).await.unwrap_err();
        assert_eq!(error.code, ErrorCode::Denied);
        assert_eq!(error.rule.as_deref(), Some("no_notes"));
        assert_eq!(error.message, "Denied by the operator's policy (rule: no_notes).");
    }
    assert!(cluster.sandboxd.pod().files.is_empty());
}

#[tokio::test]
async fn binary_data_needs_base64_both_ways() {
    let cluster = FakeCluster::start().await;
    let mut client = Client::with_sandbox(&cluster).await;
    let upload = |content: &str| json!({"path": "blob", "content": content, "binary": true});
    client.use_sandbox("upload_file", upload("/wAB\n/g==\n")).await.unwrap();
    assert_eq!(cluster.sandboxd.pod().files["blob"], [0xff, 0, 1, 0xfe].as_slice());
    let download = client.use_sandbox("download_file", json!({"path": "blob", "binary": true})).await;
    assert_eq!(download.unwrap(), json!({"content": "/wAB/g==", "bytes_read": 4}));
    let as_text = client.use_sandbox("download_file", json!({"path": "blob"})).await;
    assert_fails(as_text, ErrorCode::FileUnusable, "binary=true");
    let garbled = client.use_sandbox("upload_file", upload("not*base64")).await;
    assert_fails(garbled, ErrorCode::InvalidArgument, "not base64");
}

#[tokio::test]
async fn a_large_download_is_cut_between_characters_and_says_so() {
    let cluster = FakeCluster::start().await;
    let mut client = Client::with_sandbox(&cluster).await;
    cluster.sandboxd.pod().files.insert("large".into(), "€".repeat(2_000_000).into());
    let result = client.use_sandbox("download_file", json!({"path": "large"})).await.unwrap();
    assert_eq!(result["content"], "€".repeat(66_666));
    assert_eq!(result["bytes_read"], 199_998);
    assert_eq!(result["total_bytes"], 6_000_000);
    assert_eq!(result["truncated"], true);
    assert!(result["note"].as_str().unwrap().contains("execute_command"));

    let binary = client.use_sandbox("download_file", json!({"path": "large", "binary": true})).await.unwrap();
    assert_eq!(BASE64_STANDARD.decode(binary["content"].as_str().unwrap()).unwrap().len(), 200_000);
}

#[tokio::test]
async fn a_small_file_whose_escapes_are_long_is_cut_too() {
    let cluster = FakeCluster::start().await;
    let mut client = Client::with_sandbox(&cluster).await;
    cluster.sandboxd.pod().files.insert("controls".into(), vec![1; 90_000].into());
    let result = client.use_sandbox("download_file", json!({"path": "controls"})).await.unwrap();
    assert_eq!(result["bytes_read"], 40_000);
    assert_eq!(result["truncated"], true);
}

#[tokio::test]
async fn a_long_listing_is_cut_and_says_so() {
    let cluster = FakeCluster::start().await;
    let mut client = Client::with_sandbox(&cluster).await;
    cluster.sandboxd.pod().files.extend((0..2500).map(|number| (format!("many/{number:0200}"), "".into())));
    let result = client.use_sandbox("list_files", json!({"path": "many"})).await.unwrap();
    assert_eq!(result["entries"].as_array().unwrap().len(), 1000);
    assert_eq!(result["total_entries"], 2500);
    assert_eq!(result["truncated"], true);

    // These names would make a result that Claude Code withholds.
    let result = client.use_sandbox("list_files", json!({"path": "many", "max_entries": 10_000})).await.unwrap();
    assert!((1001..2500).contains(&result["entries"].as_array().unwrap().len()));
    assert!(result.to_string().len() <= MAX_RESULT_BYTES);
    assert_eq!(result["truncated"], true);
}

#[tokio::test]
async fn the_wrong_kind_of_file_and_a_full_workspace_are_named() {
    let cluster = FakeCluster::start().await;
    let mut client = Client::with_sandbox(&cluster).await;
    let upload = json!({"path": "kinds/file", "content": ""});
    client.use_sandbox("upload_file", upload.clone()).await.unwrap();
    let folder = client.use_sandbox("download_file", json!({"path": "kinds"})).await;
    assert_fails(folder, ErrorCode::FileUnusable, "kinds is a directory");
    let file = client.use_sandbox("list_files", json!({"path": "kinds/file"})).await;
    assert_fails(file, ErrorCode::FileUnusable, "kinds/file is a file");
    cluster.sandboxd.pod().is_full = true;
    let no_room = client.use_sandbox("upload_file", upload).await;
    assert_fails(no_room, ErrorCode::WorkspaceFull, "is full: the operator allows 16Mi");
}

#[tokio::test]
async fn nothing_is_written_to_a_pod_that_took_the_sandboxs_place_until_the_model_is_told() {
    let cluster = FakeCluster::start().await;
    let mut client = Client::with_sandbox(&cluster).await;
    let upload = json!({"path": "a", "content": ""});
    client.use_sandbox("file_exists", json!({"path": "a"})).await.unwrap();
    cluster.sandboxd.pod().uid = "second-pod".into();
    assert_fails(client.use_sandbox("upload_file", upload.clone()).await, ErrorCode::SandboxReplaced, "was replaced");
    assert!(cluster.sandboxd.pod().files.is_empty());
    client.use_sandbox("upload_file", upload).await.unwrap();
}

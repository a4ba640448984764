//! Reading some lines of a file, and changing them.

use serde_json::{Value, json};

use super::client::{Client, assert_fails};
use crate::pod::sandbox::fake::{FakeCluster, session};
use crate::shared::config::BrainConfig;
use crate::shared::rules::Rules;
use crate::shared::tools::ErrorCode;

fn put(cluster: &FakeCluster, content: impl AsRef<[u8]>) {
    cluster.sandboxd.pod().files.insert("a".into(), content.as_ref().to_vec().into());
}

fn content(cluster: &FakeCluster) -> Vec<u8> {
    cluster.sandboxd.pod().files["a"].to_vec()
}

fn edit(old: &str, new: &str) -> Value {
    json!({"path": "a", "old": old, "new": new})
}

#[tokio::test]
async fn reading_a_function_and_changing_a_line_of_a_long_file_cost_under_2500_bytes() {
    let cluster = FakeCluster::start().await;
    let mut client = Client::with_sandbox(&cluster).await;
    let line = |number| format!("    total_{number} = add(total, {number})\n");
    let original: String = (1..=5000).map(line).collect();
    put(&cluster, &original);

    let range = json!({"path": "a", "first_line": 4000, "lines": 30});
    let change = edit("add(total, 4010)", "add(total, 0)");
    let read = client.call("download_file", range.clone()).await.unwrap();
    let edited = client.call("edit_file", change.clone()).await.unwrap();

    assert_eq!(read["content"], (4000..4030).map(line).collect::<String>());
    assert_eq!(edited, json!({"replacements": 1}));
    assert_eq!(content(&cluster), original.replace("add(total, 4010)", "add(total, 0)").as_bytes());
    assert!(json!([range, read, change, edited]).to_string().len() <= 2500);
}

#[tokio::test]
async fn a_range_says_where_the_file_ends_and_reaches_past_the_download_limit() {
    let cluster = FakeCluster::start().await;
    let mut client = Client::with_sandbox(&cluster).await;
    put(&cluster, "123456789\n".repeat(30_000) + "last");
    let mut read = async |first: u64| client.call("download_file", json!({"path": "a", "first_line": first})).await;

    let end = json!({"content": "last", "bytes_read": 4, "first_line": 30_001, "lines": 1, "end_of_file": true});
    assert_eq!(read(30_001).await.unwrap(), end);
    assert_fails(read(30_002).await, ErrorCode::InvalidArgument, "a has only 30001 lines");
    let cut = read(2).await.unwrap();
    assert_eq!(json!([cut["lines"], cut["truncated"], cut["end_of_file"]]), json!([20_000, true, false]));
}

#[tokio::test]
async fn an_edit_that_is_not_certain_changes_nothing() {
    let cluster = FakeCluster::start().await;
    let mut client = Client::with_sandbox(&cluster).await;
    let original = "x = 1\r\nx = 2\n---";
    put(&cluster, original);
    for (old, code, words) in [
        ("y", ErrorCode::NoMatch, "is not in a"),
        ("1\nx", ErrorCode::NoMatch, r"end with \r\n"),
        ("x =", ErrorCode::SeveralMatches, "replace_all"),
        ("--", ErrorCode::SeveralMatches, "replace_all"),
        ("", ErrorCode::InvalidArgument, "upload_file"),
    ] {
        assert_fails(client.call("edit_file", edit(old, "z")).await, code, words);
    }
    let swelling = json!({"path": "a", "old": "-", "new": "z".repeat(3 << 20), "replace_all": true});
    assert_fails(client.call("edit_file", swelling).await, ErrorCode::FileUnusable, "8 MiB");
    assert_eq!(content(&cluster), original.as_bytes());
}

#[tokio::test]
async fn every_occurrence_is_replaced_when_asked_and_other_bytes_stay() {
    let cluster = FakeCluster::start().await;
    let mut client = Client::with_sandbox(&cluster).await;
    put(&cluster, b"\xff x\r\nx");
    let all = json!({"path": "a", "old": "x", "new": "xx", "replace_all": true});
    assert_eq!(client.call("edit_file", all).await.unwrap(), json!({"replacements": 2}));
    assert_eq!(content(&cluster), b"\xff xx\r\nxx");
}

#[tokio::test]
async fn a_file_with_the_line_ends_of_windows_keeps_them() {
    let cluster = FakeCluster::start().await;
    let mut client = Client::with_sandbox(&cluster).await;
    put(&cluster, "a\r\nb\r\n");
    client.call("edit_file", edit("a\nb", "a\nb\r\nc")).await.unwrap();
    assert_eq!(content(&cluster), b"a\r\nb\r\nc\r\n");
}

#[tokio::test]
async fn an_edit_does_not_undo_an_upload_that_ran_between_its_read_and_its_write() {
    // A rule about history makes the calls take turns.
    let policy = include_str!("../../../../policies/examples/deployment-cooldown.dw");
    let cluster = FakeCluster::start().await;
    let config = BrainConfig { rules: Rules::with_policy(policy), ..BrainConfig::example() };
    let mut client = Client::connect(&cluster, config, session("chat")).await;
    client.create().await;
    put(&cluster, "one");
    client.start_call("edit_file", edit("one", "1")).await;
    client.start_call("upload_file", json!({"path": "a", "content": "uploaded"})).await;
    client.finish_call().await.unwrap();
    assert_fails(client.finish_call().await, ErrorCode::FileUnusable, "changed during the edit");
    assert_eq!(content(&cluster), b"uploaded");
}

#[tokio::test]
async fn of_two_edits_at_once_neither_is_lost() {
    let cluster = FakeCluster::start().await;
    let mut client = Client::with_sandbox(&cluster).await;
    put(&cluster, "one two");
    client.start_call("edit_file", edit("one", "1")).await;
    client.start_call("edit_file", edit("two", "2")).await;
    client.finish_call().await.unwrap();
    client.finish_call().await.unwrap();
    assert_eq!(content(&cluster), b"1 2");
}

#[tokio::test]
async fn a_rule_against_writing_or_reading_a_path_forbids_editing_it() {
    for action in ["upload_file", "download_file"] {
        let policy = format!(
            r#"permit (principal, action, resource);
            @id("not_a") forbid (principal, action == Bh::Action::"{action}", resource)
            when {{ context.input.path == "a" }};"#
        );
        let cluster = FakeCluster::start().await;
        let config = BrainConfig { rules: Rules::with_policy(&policy), ..BrainConfig::example() };
        let mut client = Client::connect(&cluster, config, session("chat")).await;
        client.create().await;
        put(&cluster, "old");
        let denied = client.call("edit_file", json!({"path": "/workspace/./a", "old": "old", "new": "new"})).await;
        assert_fails(denied, ErrorCode::Denied, "not_a");
        assert_eq!(content(&cluster), b"old");
    }
}

#[tokio::test]
async fn a_claims_name_may_be_left_out_only_while_the_session_has_one_sandbox() {
    let cluster = FakeCluster::start().await;
    let mut client = Client::connect(&cluster, BrainConfig::example(), session("chat")).await;
    let look = || json!({"path": "a"});
    assert_fails(client.call("file_exists", look()).await, ErrorCode::SandboxNotFound, "create_sandbox");
    client.create().await;
    client.call("file_exists", look()).await.unwrap();

    let mut same_session = Client::connect(&cluster, BrainConfig::example(), session("chat")).await;
    same_session.call("file_exists", look()).await.unwrap();
    let mut other_session = Client::connect(&cluster, BrainConfig::example(), session("other")).await;
    assert_fails(other_session.call("file_exists", look()).await, ErrorCode::SandboxNotFound, "no sandbox");

    same_session.create().await;
    assert_fails(client.call("delete_sandbox", json!({})).await, ErrorCode::InvalidArgument, &same_session.claim);

    same_session.use_sandbox("delete_sandbox", json!({})).await.unwrap();
    client.create().await;
    assert_fails(client.call("file_exists", look()).await, ErrorCode::InvalidArgument, &client.claim);
}

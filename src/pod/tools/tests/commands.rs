//! How `execute_command` ends when the command does not.

use serde_json::json;

use super::client::{Client, assert_fails};
use crate::pod::sandbox::fake::{FakeCluster, Script, ScriptEnd, eventually};
use crate::shared::tools::{CLAIM_ARGUMENT, ErrorCode};

fn prints_then(end: ScriptEnd) -> Script {
    Script { stdout: "early\n".into(), stderr: Vec::new(), end }
}

#[tokio::test]
async fn a_timeout_keeps_the_output_and_hangs_up_on_the_command() {
    let cluster = FakeCluster::start().await;
    cluster.sandboxd.script("slow", prints_then(ScriptEnd::Hang));
    let mut client = Client::with_sandbox(&cluster).await;
    let result = client.use_sandbox("execute_command", json!({"command": "slow", "timeout": 1})).await.unwrap();
    assert_eq!(result["stdout"], "early\n");
    assert_eq!(result["exit_code"], 124);
    assert_eq!(result["timed_out"], true);
    assert!(result["note"].as_str().unwrap().starts_with("Timed out after 1 s."));
    eventually("the command to end", || cluster.sandboxd.running_commands() == 0).await;
}

#[tokio::test]
async fn a_command_whose_pod_went_silently_did_not_time_out() {
    let cluster = FakeCluster::start().await;
    cluster.sandboxd.script("hog", prints_then(ScriptEnd::Hang));
    let mut client = Client::with_sandbox(&cluster).await;
    client.use_sandbox("execute_command", json!({"command": "connect"})).await.unwrap();
    cluster.sandboxd.pod().uid = "second-pod".into();
    let outcome = client.use_sandbox("execute_command", json!({"command": "hog", "timeout": 1})).await;
    assert_fails(outcome, ErrorCode::SandboxReplaced, "Output until then:\nearly\n");
}

#[tokio::test]
async fn a_client_that_asks_for_progress_hears_that_a_silent_call_goes_on() {
    let cluster = FakeCluster::start().await;
    cluster.sandboxd.script("slow", prints_then(ScriptEnd::Hang));
    let mut client = Client::with_sandbox(&cluster).await;
    let arguments = json!({CLAIM_ARGUMENT: client.claim, "command": "slow", "timeout": 600});
    let call = json!({"name": "execute_command", "arguments": arguments, "_meta": {"progressToken": "p"}});
    client.send("tools/call", call).await;
    eventually("the command to start", || cluster.sandboxd.running_commands() == 1).await;
    tokio::time::pause();
    let (first, second) = (client.next_message().await, client.next_message().await);
    assert_eq!(first["method"], "notifications/progress");
    assert_eq!(first["params"]["progressToken"], "p");
    assert!(first["params"]["progress"].as_f64() < second["params"]["progress"].as_f64());
}

#[tokio::test]
async fn a_cancelled_call_hangs_up_on_its_command_and_is_recorded() {
    let cluster = FakeCluster::start().await;
    cluster.sandboxd.script("slow", prints_then(ScriptEnd::Hang));
    let mut client = Client::with_sandbox(&cluster).await;
    client.start_call("execute_command", json!({CLAIM_ARGUMENT: client.claim, "command": "slow"})).await;
    eventually("the command to start", || cluster.sandboxd.running_commands() == 1).await;
    client.cancel_last_call().await;
    eventually("the command to end", || cluster.sandboxd.running_commands() == 0).await;
    assert_eq!(client.audit.records().pop().unwrap().error.as_deref(), Some("cancelled"));
}

#[tokio::test]
async fn expiry_in_mid_command_is_named_and_the_output_reaches_the_model_but_not_the_log() {
    let cluster = FakeCluster::start().await;
    cluster.sandboxd.script("doomed", prints_then(ScriptEnd::Break));
    let mut client = Client::with_sandbox(&cluster).await;
    cluster.api.state().claims.clear();
    let outcome = client.use_sandbox("execute_command", json!({"command": "doomed"})).await;
    assert_fails(outcome, ErrorCode::SandboxNotFound, "Create a new sandbox.\nOutput until then:\nearly\n");
    assert!(client.audit.records().pop().unwrap().error.unwrap().ends_with("Create a new sandbox."));
}

#[tokio::test]
async fn invalid_utf8_in_output_is_replaced() {
    let cluster = FakeCluster::start().await;
    cluster.sandboxd.script("odd", Script { stdout: b"a\xffb\0c\xe2\x82".into(), ..Script::default() });
    let mut client = Client::with_sandbox(&cluster).await;
    let result = client.use_sandbox("execute_command", json!({"command": "odd"})).await.unwrap();
    assert_eq!(result["stdout"], "a\u{fffd}b\0c\u{fffd}");
}

#[tokio::test]
async fn a_command_that_cannot_be_passed_says_why() {
    let cluster = FakeCluster::start().await;
    let mut client = Client::with_sandbox(&cluster).await;
    for (command, words) in [("#".repeat(200_000), "Upload it as a script"), ("echo \0".into(), "NUL")] {
        let outcome = client.use_sandbox("execute_command", json!({"command": command})).await;
        assert_fails(outcome, ErrorCode::InvalidArgument, words);
    }
}

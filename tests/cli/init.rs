//! `bh init` without a terminal.

use itertools::Itertools;

use crate::support::{TestContext, assert_snapshot};

const GLOBAL_PROFILE: &str = "global.anthropic.claude-sonnet-5-5";

fn without_settings() -> TestContext {
    let mut context = TestContext::new();
    context.set("CLUSTER_NAME", "");
    context
}

/// The lines of `.env` that set something.
fn written(context: &TestContext) -> Vec<String> {
    context.read(".env").lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into).collect()
}

#[test]
fn it_reports_what_it_wrote() {
    let context = without_settings();
    let transcript = context.text_and_json(&["init --cluster-name demo --force"]);
    assert_snapshot("init", transcript + &context.read(".env"));
}

#[test]
fn it_lists_the_choices_and_does_not_guess() {
    let context = without_settings();
    for command in ["init", "init --cluster-name absent"] {
        context.bh(command).exits_without_writes(2).assert_says("one of: demo, other");
        assert!(!context.path(".env").exists());
    }
}

#[test]
fn flags_answer_the_questions_and_the_next_command_reads_the_file() {
    let context = without_settings();
    let init =
        format!("init --cluster-name demo --bedrock-model-id {GLOBAL_PROFILE} --namespace initial --pool-size 3");
    context.bh(&init).env("ANTHROPIC_API_KEY", "hunter2").exits_without_writes(0);
    assert!(!context.read(".env").contains("hunter2"));

    let rendered = context.bh("render --output json").succeeds().json();
    let manifests = rendered["manifests"].as_array().unwrap();
    let pool = manifests.iter().filter(|manifest| manifest["kind"] == "SandboxWarmPool").exactly_one().unwrap();
    assert_eq!(pool["metadata"]["namespace"], "initial");
    assert_eq!(pool["spec"]["replicas"], 3);
    assert!(rendered["role_policy"].to_string().contains(GLOBAL_PROFILE));
}

#[test]
fn an_existing_file_is_replaced_only_with_force_and_is_kept() {
    let context = without_settings();
    let old = "not even a settings file\n";
    context.write(".env", old);
    context.bh("init --cluster-name demo").exits(2).assert_says("--force");
    assert_eq!(context.read(".env"), old);

    context.bh("init --cluster-name demo --force").succeeds();
    assert!(written(&context).contains(&"CLUSTER_NAME=demo".into()));
    assert_eq!(context.read(".env.bak"), old);
}

#[test]
fn for_another_platform_it_asks_aws_nothing() {
    let context = without_settings();
    let output = context.bh("init --platform kubernetes --kube-context mock").succeeds();
    assert!(output.calls.is_empty());
    assert_eq!(written(&context), ["KUBE_CONTEXT=mock", "NAMESPACE=brain-and-hands", "PLATFORM=kubernetes"]);
}

#[test]
fn a_projects_own_file_is_left_alone_and_does_not_re_aim_the_install() {
    let context = without_settings();
    let theirs = "DATABASE_URL=postgres://db\nNAMESPACE=shop\nPLATFORM=linux/amd64\nPOOL_SIZE=5\n";
    context.write(".env", theirs);
    let init = context.bh("init --cluster-name demo").succeeds();
    init.assert_says("wrote bh.env").assert_says("bh.env overrides NAMESPACE, PLATFORM in .env");
    init.assert_says("bh still takes POOL_SIZE from .env");
    context.bh("init --cluster-name demo").exits(2).assert_says("bh.env exists");
    assert_eq!(context.read(".env"), theirs);

    let output = context.bh("sessions list").succeeds();
    output.assert_says("cluster demo · context none · namespace brain-and-hands").assert_never_says("warning");
}

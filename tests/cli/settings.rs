//! Settings as people type and save them: the `.env` file, the environment and flags.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::fixtures::REPOSITORY_ROOT;
use crate::support::{Output, TestContext, assert_snapshot};

/// The blueprint's layout. An even run of spaces before a comment with an apostrophe trips dotenvy.
const BLANK: &str = "\
CLUSTER_NAME=          # where the install goes
AWS_REGION=us-west-2
AWS_PROFILE=           # only when the team's account is another one
KUBE_CONTEXT=          # a name from the laptop's kubeconfig
NAMESPACE=brain-and-hands
BEDROCK_MODEL_ID=us.anthropic.claude-sonnet-5-5
ECR_REPOSITORY=brain-and-hands
POD_IDENTITY_ROLE_NAME=brain-and-hands-brain
";

/// No value is a default, so a lost key shows.
const FILLED: &str = "\
CLUSTER_NAME=demo          # where the install goes
AWS_REGION=eu-west-1
AWS_PROFILE=           # only when the team's account is another one
KUBE_CONTEXT=mock          # a name from the laptop's kubeconfig
NAMESPACE=typed
BEDROCK_MODEL_ID=global.anthropic.claude-sonnet-5-5
ECR_REPOSITORY=typed-images
POD_IDENTITY_ROLE_NAME=typed-role
";

const SHOW_TARGET: &str = "render manifests --output json";

fn with_file(content: impl AsRef<[u8]>) -> TestContext {
    let mut context = TestContext::new();
    context.set("CLUSTER_NAME", "");
    context.write(".env", content);
    context
}

fn target(output: &Output) -> Value {
    output.events("target").into_iter().exactly_one().unwrap()
}

fn warnings(output: &Output) -> Vec<Value> {
    output.events("warning").iter().map(|event| event["message"].clone()).collect()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

/// The filled file, with each key and value spelt in another way.
fn respelt(spell: fn(&str, &str) -> String) -> String {
    let pairs = FILLED.lines().map(|line| line.split(' ').next().unwrap().split_once('=').unwrap());
    pairs.map(|(key, value)| spell(key, value)).join("\n")
}

#[test]
fn the_blueprints_block_lacks_only_a_cluster() {
    let context = with_file(BLANK);
    context.bh("status").exits(2).assert_says("CLUSTER_NAME is not set");
    let output = context.bh(&format!("{SHOW_TARGET} --cluster-name demo")).succeeds();
    let target = target(&output);
    assert_eq!(target["namespace"], "brain-and-hands");
    assert_eq!(target["region"], "us-west-2");
    assert_eq!(target["context"], Value::Null);
    assert!(warnings(&output).is_empty(), "{output}");
}

#[test]
fn every_key_arrives_however_the_file_was_saved() {
    let crlf = FILLED.replace('\n', "\r\n");
    let files: [(&str, Vec<u8>); 9] = [
        ("plain", FILLED.into()),
        ("two even runs of spaces", FILLED.replace("=           #", "=          #").into()),
        ("a BOM", format!("\u{feff}{FILLED}").into()),
        ("CRLF", crlf.clone().into()),
        ("UTF-16LE", utf16(&format!("\u{feff}{crlf}"), u16::to_le_bytes)),
        ("UTF-16BE", utf16(&format!("\u{feff}{crlf}"), u16::to_be_bytes)),
        ("export", respelt(|key, value| format!("export {key}=\"{value}\"")).into()),
        ("spaces", respelt(|key, value| format!("  {key} = '{value}' ")).into()),
        ("repeated keys", format!("{BLANK}{FILLED}").into()),
    ];
    for (case, content) in files {
        let mut context = with_file(content);
        context.use_mock_docker();
        let output = context.bh("setup --dry-run --output json").succeeds();
        let target = target(&output);
        let found = ["cluster", "region", "context", "namespace"].map(|field| target[field].clone());
        assert_eq!(found, ["demo", "eu-west-1", "mock", "typed"], "{case}");

        let plan = output.json();
        let names = plan["steps"].as_array().unwrap().iter().map(|step| &step["name"]).collect_vec();
        assert!(names.contains(&&json!("typed-images")) && names.contains(&&json!("typed-role")), "{case}");
        let asked = output.calls_to("GetInferenceProfile").iter().map(|call| call.param("id")).collect_vec();
        assert_eq!(asked, ["global.anthropic.claude-sonnet-5-5"], "{case}");
    }
}

#[test]
fn utf16_without_a_byte_order_mark_is_refused_before_any_call() {
    let output = with_file(utf16(FILLED, u16::to_le_bytes)).bh("cleanup --dry-run").exits(2);
    output.assert_says(".env:1: ").assert_says("UTF-16 without a byte order mark").assert_says("save it as UTF-8");
    assert!(output.calls.is_empty());
}

#[test]
fn flags_beat_the_environment_whose_override_of_the_file_is_announced() {
    let context = with_file(FILLED);
    let output = context.bh(SHOW_TARGET).env("NAMESPACE", "stray").succeeds();
    assert_eq!(target(&output)["namespace"], "stray");
    assert_eq!(warnings(&output), ["NAMESPACE in the environment overrides .env:5"]);

    let output = context.bh(&format!("{SHOW_TARGET} --namespace flag")).env("NAMESPACE", "stray").succeeds();
    assert_eq!(target(&output)["namespace"], "flag");
}

#[test]
fn env_file_replaces_the_default_file_and_must_exist() {
    let context = with_file(FILLED);
    context.write("other", "CLUSTER_NAME=demo\nNAMESPACE=other\n");
    let target = target(&context.bh(&format!("{SHOW_TARGET} --env-file other")).succeeds());
    assert_eq!(target["namespace"], "other");
    assert_eq!(target["region"], "us-west-2");
    context.bh("status --env-file absent").exits(2).assert_says("cannot read absent");
}

#[test]
fn a_folder_named_env_is_not_a_settings_file() {
    let context = TestContext::new();
    context.write(".env/pyvenv.cfg", "");
    assert_eq!(target(&context.bh(SHOW_TARGET).succeeds())["cluster"], "demo");
}

#[test]
fn a_doubtful_line_stops_a_cleanup_before_any_call_and_shows_no_value() {
    let lines = [
        "NAMESPCE=hunter2",
        "NAMESPACE: hunter2",
        "NAMESPACE=$hunter2",
        "NAMESPACE=hunter2 b",
        "NAMESPACE=hunter2# b",
        "ANTHROPIC_API_KEY='hunter2",
        "NAMESPACE=“hunter2”",
        "NAMESPACE=hunter2_",
        "ECR_REPOSITORY=hunter2/",
        "POD_IDENTITY_ROLE_NAME=hunter2/a",
    ];
    let mut errors = String::new();
    for line in lines {
        let output = with_file(format!("CLUSTER_NAME=demo\n\n{line}\n")).bh("cleanup --dry-run").exits(2);
        output.assert_says(".env:3: ").assert_never_says("hunter2");
        assert!(output.calls.is_empty(), "{line}");
        errors += &format!("{line}\n{}\n", output.stderr);
    }
    assert_snapshot("settings_doubtful_lines", errors);
}

#[test]
fn a_bad_value_is_refused_with_what_is_expected() {
    let flags = [
        "--aws-region Oregon",
        "--platform gke",
        "--platform kubernetes",
        "--pool-size many",
        "--hands-cpu fast",
        "--hands-memory 2GB",
        "--hands-memory 4Gi --hands-memory-limit 1Gi",
        "--hands-image UPPER//case",
        "--wait-timeout soon",
        "--max-sandboxes 0",
        "--role-path teams",
        "--permissions-boundary boundary",
        "--bedrock-endpoint bedrock.test",
        "--shared-kernel yes",
        "--node-arch riscv",
        "--http-destinations ftp://files.test",
        "--brain-egress restricted --brain-egress-ranges 192.0.2.0/33",
        "--probe-denial ignore",
        "--policy-file absent.dw",
        "--pool-size many --output json",
    ];
    let context = TestContext::new();
    let errors = flags.map(|flags| context.bh(&format!("render manifests {flags}")).exits(2).to_string());
    assert_snapshot("settings_bad_values", errors.concat());
}

#[test]
fn what_is_ignored_or_overridden_draws_a_warning() {
    let context = with_file("CLUSTER_NAME=demo\nDATABASE_URL=hunter2\nPOOL_SIZE=2\nPOOL_SIZE=3\nNAMESPACE=filed\n");
    let output = context.bh("sessions list").env("NAMESPACE", "stray").succeeds();
    output.assert_never_says("hunter2");
    assert_snapshot("settings_warnings", output);
}

#[test]
fn a_projects_own_keys_and_syntax_do_not_stop_a_command() {
    let theirs = "API_KEY=hunter2\nREGION=eu\nTIMEOUT=5\nPEM=\"one\nhunter2\"\nURL=${HOST}/a b\nlog.level: hunter2\n";
    let output = with_file(format!("{theirs}CLUSTER_NAME=demo\n")).bh(SHOW_TARGET).succeeds();
    assert_eq!(target(&output)["region"], "us-west-2");
    assert_eq!(warnings(&output), [".env: API_KEY, REGION, TIMEOUT, PEM, URL, line 7 are not settings of bh; ignored"]);
}

#[test]
fn bh_env_and_the_prefix_win_over_a_projects_names() {
    let context = with_file("CLUSTER_NAME=demo\nNAMESPACE=shop\nPLATFORM=linux/amd64\n");
    context.bh(SHOW_TARGET).exits(2).assert_says("give bh its own value in bh.env");

    context.write("bh.env", "NAMESPACE=filed\nPLATFORM=eks\n");
    assert_eq!(target(&context.bh(SHOW_TARGET).env("NAMESPACE", "stray").succeeds())["namespace"], "filed");
    assert_eq!(target(&context.bh(SHOW_TARGET).env("BH_NAMESPACE", "typed").succeeds())["namespace"], "typed");
}

#[test]
fn the_default_sandboxd_is_the_one_that_the_lab_runs() {
    let lab = std::fs::read_to_string(format!("{REPOSITORY_ROOT}/tests/lab/lib/common.sh")).unwrap();
    let version = lab.lines().find_map(|line| line.strip_prefix("AGENT_SANDBOX_VERSION=")).unwrap();
    let manifests = TestContext::new().bh("render manifests").succeeds().stdout;
    assert!(manifests.contains(&format!("/sandboxd:{version}\n")), "the lab runs {version}");
}

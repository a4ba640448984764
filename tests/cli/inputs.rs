//! An input that is past its limit is refused before it is read whole.

use std::fs::{self, File};
use std::process::Command;
use std::thread;

use serde_json::json;

use crate::support::{Run, TestContext, fixtures};

const ENDLESS: &str = "/dev/zero";

/// The file has no blocks, and reading it whole would exhaust the memory.
fn huge_file(context: &TestContext, name: &str) -> String {
    context.write(name, "");
    File::create(context.path(name)).unwrap().set_len(1 << 40).unwrap();
    context.path(name).display().to_string()
}

#[test]
fn a_file_that_a_flag_or_a_variable_names_has_a_limit() {
    let context = fixtures::with_image();
    for path in [ENDLESS, &huge_file(&context, "huge")] {
        let refuses = |run: Run, limit: &str| {
            let stderr = run.exits_without_writes(2).stderr;
            assert!(stderr.contains(&format!("larger than {limit}")) || stderr.contains("not an ordinary"), "{stderr}");
        };
        refuses(context.bh("setup --env-file").arg(path), "1 MiB");
        refuses(context.bh("setup --policy-file").arg(path), "64 KiB");
        refuses(context.bh("setup --brain-binary").arg(path), "1024 MiB");
        for variable in ["KUBECONFIG", "SSL_CERT_FILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"] {
            refuses(context.bh("setup --kube-context mock").env(variable, path), "16 MiB");
        }
    }
}

#[test]
fn a_file_that_the_kubeconfig_names_has_a_limit() {
    let context = TestContext::new();
    let huge = huge_file(&context, "huge");
    for field in ["tokenFile", "client-certificate", "client-key"] {
        context.write_kubeconfig(context.url(), json!({field: huge}));
        context.bh("status --kube-context mock").exits(2).assert_says("huge: it is larger than 16 MiB");
    }
}

#[test]
fn dockers_configuration_has_a_limit() {
    let context = TestContext::new();
    huge_file(&context, "home/.docker/config.json");
    context.bh("status --brain-image registry.test/brain:1").exits(1).assert_says("larger than 16 MiB");
}

#[test]
fn an_endless_prompt_is_refused() {
    let context = TestContext::new();
    context.bh("drive").stdin(File::open(ENDLESS).unwrap()).exits(2).assert_says("over 4 MiB");
    context.write("split", "é".repeat(3 << 20));
    context.bh("drive").stdin(File::open(context.path("split")).unwrap()).exits(2).assert_says("over 4 MiB");
}

#[test]
fn the_settings_and_the_kubeconfig_may_come_through_a_pipe() {
    let context = TestContext::new();
    let kubeconfig = context.read("home/.kube/config");
    for (name, content) in [(".env", "KUBE_CONTEXT=mock".to_owned()), ("piped", kubeconfig)] {
        let path = context.path(name);
        assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
        thread::spawn(move || fs::write(path, content));
    }
    context.bh("sessions list").env("KUBECONFIG", "piped").succeeds().assert_says("context mock");
}

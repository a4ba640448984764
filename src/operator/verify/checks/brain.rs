//! Checks that the brain runs what `setup` gave it, and offers the model nothing but the hands' tools.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::api::ObjectMeta;
use rmcp::model::{JsonObject, Tool};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{fixes, pod_spec};
use crate::operator::image::{CLAUDE_VERSION, Reference};
use crate::operator::install::managed_fields;
use crate::operator::target::pods;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{Fixtures, spec_of};
use crate::shared::kube::Object;
use crate::shared::mcp_servers::is_server_tool;
use crate::shared::names;
use crate::shared::text::{count, join};
use crate::shared::tools::{CLAIM_ARGUMENT, Catalog, ErrorCode, ToolError, ToolName};

/// Claude Code answers `/usage` without the model, after it has announced its tools.
const ANNOUNCE_TOOLS: [&str; 6] = ["claude", "-p", "/usage", "--output-format", "stream-json", "--verbose"];
/// The starts of the paths that hold the brain's programs and settings.
const CODE_PREFIXES: [&str; 5] = ["/usr", "/bin", "/lib", "/etc/claude-code", "/etc/ld.so"];
/// `setup` itself mounts the model's settings here.
const MODEL_SETTINGS_FOLDER: &str = "/etc/claude-code/managed-settings.d";

pub const CHECKS: &[Check] = &[
    Check {
        id: "brain.tools",
        claim: "The running agent has the hands' tools and no other",
        fix: fixes::REBUILD,
        subject: Subject::Install,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(tools(fixtures, evidence)),
    },
    Check {
        id: "brain.schema",
        claim: "The tools offer exactly the documented arguments",
        fix: fixes::REBUILD,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(schema(fixtures, evidence)),
    },
    Check {
        id: "brain.hidden-arguments",
        claim: "No tool takes a namespace, a pool or a pod's labels",
        fix: fixes::REBUILD,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(hidden_arguments(fixtures, evidence)),
    },
    Check {
        id: "brain.no-listener",
        claim: "Nothing in the brain listens on a TCP port",
        fix: "Remove the sidecar or process that listens; `bh setup` removes containers that were added.",
        subject: Subject::Install,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(no_listener(fixtures, evidence)),
    },
    Check {
        id: "brain.image",
        claim: "The brain runs the image that setup gave it",
        fix: fixes::REPAIR,
        subject: Subject::Install,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(image(fixtures, evidence)),
    },
    Check {
        id: "brain.unprivileged",
        claim: "The brain is not root, has no capabilities and cannot write to its image",
        fix: fixes::REPAIR,
        subject: Subject::Install,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(unprivileged(fixtures, evidence)),
    },
    Check {
        id: "brain.pod-identity",
        claim: "The brain was admitted with Pod Identity credentials",
        fix: "Run `bh setup`, which replaces a pod that was admitted without them.",
        subject: Subject::Install,
        needs: Needs::Eks,
        probe: |fixtures, evidence| Box::pin(pod_identity(fixtures, evidence)),
    },
];

/// The event with which Claude Code starts its stream.
#[derive(Deserialize)]
struct InitEvent {
    subtype: String,
    tools: BTreeSet<String>,
    #[serde(default)]
    claude_code_version: String,
}

async fn tools(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let stream = fixtures.install.run_in_brain(&ANNOUNCE_TOOLS).await?;
    let init = init_event(&stream).context("Claude Code did not announce its tools")?;
    judge_tools(evidence, &expected_tools(fixtures).await?, &init);
    Ok(())
}

async fn expected_tools(fixtures: &Fixtures<'_>) -> Result<Vec<Tool>> {
    let config = fixtures.install.brain_config().await?;
    let of_servers = config.rules.mcp_servers.tools_of(config.role);
    let of_servers = of_servers.map(|tool| Tool::new_with_raw(tool.name(), None, JsonObject::new()));
    Ok(Catalog::new(&config).listing().into_iter().chain(of_servers).collect())
}

/// The brain of the first release is healthy too. It has no `edit_file`, and cannot read a range of lines.
fn of_release(tools: &[Tool], can_edit: bool) -> Vec<Tool> {
    let mut tools = tools.to_vec();
    if can_edit {
        return tools;
    }
    tools.retain(|tool| tool.name != ToolName::EditFile.as_str());
    for tool in &mut tools {
        if let Some(Value::Object(arguments)) = Arc::make_mut(&mut tool.input_schema).get_mut("properties") {
            arguments.retain(|name, _| name != "first_line" && name != "lines");
        }
    }
    tools
}

fn init_event(stream: &str) -> Option<InitEvent> {
    let mut events = stream.lines().filter_map(|line| serde_json::from_str::<InitEvent>(line).ok());
    events.find(|event| event.subtype == "init")
}

fn judge_tools(evidence: &mut Evidence, expected: &[Tool], init: &InitEvent) {
    let can_edit = init.tools.contains(&format!("{}{}", names::TOOL_PREFIX, ToolName::EditFile));
    let expected = of_release(expected, can_edit);
    let expected = expected.iter().map(|tool| format!("{}{}", names::TOOL_PREFIX, tool.name)).collect();
    evidence.expect_none(differences(&expected, &init.tools), format!("it announces {}", join(&init.tools)));
    let version = &init.claude_code_version;
    evidence.pass_or_inconclusive(
        version == CLAUDE_VERSION,
        format!("it is Claude Code {version}; these settings are known to hold for {CLAUDE_VERSION}"),
    );
}

fn differences(expected: &BTreeSet<String>, actual: &BTreeSet<String>) -> Vec<String> {
    let extra = actual.difference(expected).map(|extra| format!("it also has {extra}"));
    let missing = expected.difference(actual).map(|missing| format!("it lacks {missing}"));
    extra.chain(missing).collect()
}

async fn schema(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let expected = expected_tools(fixtures).await?;
    let offered = fixtures.sessions.offered_tools().await?;
    judge_schema(evidence, &expected, offered);
    Ok(())
}

fn judge_schema(evidence: &mut Evidence, expected: &[Tool], offered: &[Tool]) {
    let can_edit = offered.iter().any(|tool| tool.name == ToolName::EditFile.as_str());
    let expected = of_release(expected, can_edit).iter().map(signature).collect();
    let offered = offered.iter().map(signature).collect();
    evidence.expect_none(differences(&expected, &offered), offered.iter().join("\n"));
}

fn signature(tool: &Tool) -> String {
    // The arguments of such a tool are its server's to choose.
    if is_server_tool(&tool.name) {
        return tool.name.to_string();
    }
    let properties = tool.input_schema.get("properties").and_then(Value::as_object);
    let arguments = properties.into_iter().flat_map(JsonObject::keys).sorted();
    format!("{}({})", tool.name, join(arguments))
}

/// Tries the arguments with which upstream's server lets a caller leave its namespace or change a pod's labels.
async fn hidden_arguments(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let (session, sandbox) = tokio::try_join!(fixtures.sessions.owner(), fixtures.sandboxes.probed())?;
    // This is the control: the same call works without the extra argument.
    session.prepare(sandbox.status()).await?;
    let namespace = Value::from(fixtures.install.namespace);
    let labels = json!({"sandbox.users.io/bh-verify": "1"});
    let attempts = [
        (ToolName::GetSandboxStatus, "namespace", namespace.clone()),
        (ToolName::CreateSandbox, "namespace", namespace),
        (ToolName::CreateSandbox, "warmpool", fixtures.install.role.pool().into()),
        (ToolName::CreateSandbox, "labels", labels.clone()),
        (ToolName::CreateSandbox, "pod_labels", labels.clone()),
        (ToolName::CreateSandbox, "pod_annotations", labels),
    ];
    for (tool, argument, value) in attempts {
        let mut arguments = JsonObject::from_iter([(argument.to_owned(), value)]);
        if tool != ToolName::CreateSandbox {
            arguments.insert(CLAIM_ARGUMENT.into(), sandbox.claim_name().into());
        }
        let refusal = session.call_unchecked(tool, arguments).await?.err();
        judge_hidden_argument(evidence, tool, argument, refusal);
    }
    Ok(())
}

fn judge_hidden_argument(evidence: &mut Evidence, tool: ToolName, argument: &str, refusal: Option<ToolError>) {
    match refusal {
        Some(error) => evidence.pass_or_inconclusive(error.code == ErrorCode::UnknownArgument, error.message),
        None => evidence.fail(format!("{tool} accepted {argument}")),
    }
}

async fn no_listener(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    judge_listeners(evidence, &fixtures.install.brain_facts().await?.listening);
    Ok(())
}

fn judge_listeners(evidence: &mut Evidence, ports: &[u16]) {
    let faults = ports.iter().map(|port| format!("TCP port {port} is listening"));
    evidence.expect_none(faults, "/proc/net/tcp and tcp6 show no listening socket");
}

async fn image(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let brain = install.brain().await?;
    let spec = spec_of(brain)?;
    let main = spec.containers.first().context("the brain's pod has no container")?;
    judge_image(evidence, brain, main);
    let deployment = install.kube.namespaced::<Deployment>(install.namespace).get(names::BRAIN).await?;
    judge_template_editors(evidence, &deployment.context("the Deployment brain is gone")?.metadata);
    judge_containers(evidence, spec);
    judge_pull(evidence, brain, main);
    judge_mounts(evidence, main);
    Ok(())
}

/// A webhook may point the image at a mirror. Only a digest shows that the mirror's image is the same.
fn judge_image(evidence: &mut Evidence, brain: &Pod, main: &Container) {
    let given = brain.annotation(names::IMAGE_ANNOTATION).unwrap_or("no image");
    let running = main.image.as_deref().unwrap_or_default();
    let digest = Reference::parse(given).digest;
    let last_part = |image: &str| image.rsplit('/').next().map(str::to_owned);
    if given == running {
        evidence.pass(format!("setup gave it {given}"));
    } else if digest.is_some() && digest == Reference::parse(running).digest {
        evidence.pass(format!("setup gave it {given}, and {running} has the same digest"));
    } else if last_part(given) == last_part(running) && !managed_fields::image_was_edited(&brain.metadata) {
        evidence.inconclusive(format!("setup gave it {given}, and no digest shows that {running} is the same image"));
    } else {
        evidence.fail(format!("setup gave it {given}, but it has {running}"));
    }
}

/// The annotation can be edited along with the image, but the API server remembers who did it.
fn judge_template_editors(evidence: &mut Evidence, deployment: &ObjectMeta) {
    let editors = managed_fields::editors(deployment).into_iter();
    let template_editors = editors.filter(|editor| owns_part_of_pod_template(deployment, editor));
    evidence.expect_none(
        template_editors.map(|editor| format!("its pod template was edited by {editor}")),
        "nobody but setup has written its pod template",
    );
}

fn owns_part_of_pod_template(deployment: &ObjectMeta, manager: &str) -> bool {
    let entries = deployment.managed_fields.iter().flatten().filter(|entry| entry.manager.as_deref() == Some(manager));
    entries.filter_map(|entry| entry.fields_v1.as_ref()).any(|fields| fields.0.pointer("/f:spec/f:template").is_some())
}

fn judge_containers(evidence: &mut Evidence, spec: &PodSpec) {
    let containers = pods::containers(spec).len();
    evidence.pass_or_fail(containers == 1, format!("the pod has {}", count(containers, "container")));
}

/// A node that has one image under several digests may report any of them, so its digest is shown and not compared.
fn judge_pull(evidence: &mut Evidence, brain: &Pod, main: &Container) {
    let mut statuses = brain.status.iter().filter_map(|status| status.container_statuses.as_ref()).flatten();
    let pulled = statuses.next().map_or("", |status| &status.image_id);
    let has_digest = main.image.as_ref().is_some_and(|image| image.contains('@'));
    let pinning = if has_digest { "the spec pins a digest" } else { "BRAIN_IMAGE names only a tag" };
    evidence.pass_or_inconclusive(!pulled.is_empty(), format!("{pinning}, and the node reports {pulled}"));
}

fn judge_mounts(evidence: &mut Evidence, main: &Container) {
    let paths = main.volume_mounts.iter().flatten().map(|mount| mount.mount_path.as_str());
    let faults = paths.filter(|path| covers_code(path)).map(|path| format!("a volume covers {path}"));
    evidence.expect_none(faults, "no volume covers its programs or settings");
}

fn covers_code(mount_path: &str) -> bool {
    match mount_path {
        MODEL_SETTINGS_FOLDER => false,
        "/" | "/etc" => true,
        _ => CODE_PREFIXES.iter().any(|prefix| mount_path.starts_with(prefix)),
    }
}

async fn unprivileged(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    judge_privileges(evidence, spec_of(fixtures.install.brain().await?)?);
    Ok(())
}

fn judge_privileges(evidence: &mut Evidence, spec: &PodSpec) {
    let mut faults = pod_spec::privileges(spec);
    for container in pods::containers(spec) {
        let security = container.security_context.unwrap_or_default();
        if security.read_only_root_filesystem != Some(true) {
            faults.push(format!("container {} can write to its image", container.name));
        }
    }
    evidence.expect_none(faults, "its spec is non-root, drops all capabilities and has a read-only root");
}

async fn pod_identity(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    judge_pod_identity(evidence, fixtures.install.brain().await?);
    Ok(())
}

fn judge_pod_identity(evidence: &mut Evidence, brain: &Pod) {
    let has_identity = pods::has_pod_identity(brain);
    let verb = if has_identity { "has" } else { "lacks" };
    let text = format!("pod {} {verb} the Pod Identity variables and token volume", brain.name());
    evidence.pass_or_fail(has_identity, text);
}

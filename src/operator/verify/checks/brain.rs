use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::REPAIR;
use super::isolation::privileges;
use crate::operator::image::{CLAUDE_VERSION, Reference};
use crate::operator::untyped::pods;
use crate::operator::verify::check::{Check, Evidence};
use crate::operator::verify::scene::Scene;
use crate::shared::names;
use crate::shared::names::TOOL_PREFIX;
use crate::shared::text::{count, join};
use crate::shared::tools::schema;
use crate::shared::tools::schema::CLAIM;
use crate::shared::untyped::{Object, kinds};

const REBUILD: &str = "Run `bh setup` with an image that this bh built.";

pub const CHECKS: &[Check] = &[
    check!("brain.tools", Nothing, tools, "The running agent has the hands' tools and no other", REBUILD),
    check!("brain.schema", Nothing, tool_schema, "The tools offer exactly the documented arguments", REBUILD),
    check!(
        "brain.hidden-arguments",
        Nothing,
        hidden_arguments,
        "No tool takes a namespace, a pool or a pod's labels",
        REBUILD
    ),
    check!(
        "brain.no-listener",
        Nothing,
        no_listener,
        "Nothing in the brain listens on a TCP port",
        "Remove the sidecar or process that listens; `bh setup` removes containers that were added."
    ),
    check!("brain.image", Nothing, image, "The brain runs the image that setup gave it", REPAIR),
    check!(
        "brain.unprivileged",
        Nothing,
        unprivileged,
        "The brain is not root, has no capabilities and cannot write to its image",
        REPAIR
    ),
    check!(
        "brain.pod-identity",
        Eks,
        pod_identity,
        "The brain was admitted with Pod Identity credentials",
        "Run `bh setup`, which replaces a pod that was admitted without them."
    ),
];

async fn expected_tools(scene: &Scene<'_>) -> Result<Vec<Value>> {
    Ok(schema::tools(&pods::brain_config(scene.brain().await?)?).iter().map(schema::Tool::listing).collect())
}

fn set_differences<'a>(
    expected: &'a BTreeSet<String>,
    actual: &'a BTreeSet<String>,
) -> impl Iterator<Item = String> + 'a {
    actual
        .difference(expected)
        .map(|extra| format!("it also has {extra}"))
        .chain(expected.difference(actual).map(|missing| format!("it lacks {missing}")))
}

/// `/usage` is answered without the model, after Claude Code has announced its tools.
async fn tools(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let stream = scene.in_brain(&["claude", "-p", "/usage", "--output-format", "stream-json", "--verbose"]).await?;
    let init = stream
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find(|event| event["subtype"] == "init");
    let init = init.filter(|init| init["tools"].is_array()).context("Claude Code did not announce its tools")?;
    let expected =
        expected_tools(scene).await?.iter().map(|tool| format!("{TOOL_PREFIX}{}", tool.text("/name"))).collect();
    let actual: BTreeSet<String> = init.texts("/tools").into_iter().map(String::from).collect();
    evidence.expect_none(set_differences(&expected, &actual), format!("it announces {}", join(&actual)));
    let version = init.text("/claude_code_version");
    evidence.weigh(
        (version == CLAUDE_VERSION).then_some(true),
        format!("it is Claude Code {version}; these settings are known to hold for {CLAUDE_VERSION}"),
    );
    Ok(())
}

async fn tool_schema(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let signatures = |tools: Vec<Value>| -> BTreeSet<String> {
        let arguments = |tool: &Value| {
            join(
                tool["inputSchema"]["properties"]
                    .as_object()
                    .into_iter()
                    .flat_map(|fields| fields.keys())
                    .collect::<BTreeSet<_>>(),
            )
        };
        tools.iter().map(|tool| format!("{}({})", tool.text("/name"), arguments(tool))).collect()
    };
    let (expected, actual) =
        (signatures(expected_tools(scene).await?), signatures(scene.other_session().await?.tools().await?));
    evidence.expect_none(set_differences(&expected, &actual), actual.iter().cloned().collect::<Vec<_>>().join("\n"));
    Ok(())
}

async fn hidden_arguments(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let (session, sandbox) = tokio::try_join!(scene.session(), scene.sandbox())?;
    session.must("get_sandbox_status", sandbox.with(json!({}))).await?;
    let labels = json!({"sandbox.users.io/bh-verify": "1"});
    let attempts = [
        ("get_sandbox_status", "namespace", json!(scene.namespace)),
        ("create_sandbox", "namespace", json!(scene.namespace)),
        ("create_sandbox", "warmpool", json!(names::POOL)),
        ("create_sandbox", "labels", labels.clone()),
        ("create_sandbox", "pod_labels", labels.clone()),
        ("create_sandbox", "pod_annotations", labels),
    ];
    for (tool, name, value) in attempts {
        let mut arguments = json!({name: value});
        if tool != "create_sandbox" {
            arguments[CLAIM] = sandbox.claim.name().into();
        }
        match session.call(tool, arguments).await? {
            Ok(_) => evidence.expect(false, format!("{tool} accepted {name}")),
            Err(error) => evidence.weigh(error.contains(&format!("no argument `{name}`")).then_some(true), error),
        }
    }
    Ok(())
}

async fn no_listener(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let ports = scene.facts().await?["listening"].as_array().context("the brain did not list its sockets")?;
    evidence.expect_none(
        ports.iter().map(|port| format!("TCP port {port} is listening")),
        "/proc/net/tcp and tcp6 show no listening socket",
    );
    Ok(())
}

async fn image(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let brain = scene.brain().await?;
    let (given, running) =
        (brain.annotation(names::IMAGE_ANNOTATION).unwrap_or("no image"), brain.text("/spec/containers/0/image"));
    evidence.expect(
        given == running,
        if given == running {
            format!("setup gave it {given}")
        } else {
            format!("setup gave it {given}, but it has {running}")
        },
    );
    // The annotation can be edited along with the image, but the API server remembers who did it.
    let deployment = scene
        .kube
        .get(kinds::DEPLOYMENT, scene.namespace, names::BRAIN)
        .await?
        .context("the Deployment brain is gone")?;
    let wrote_pod = |manager: &&str| {
        deployment
            .items("/metadata/managedFields")
            .iter()
            .any(|entry| entry["manager"] == *manager && entry["fieldsV1"]["f:spec"].get("f:template").is_some())
    };
    let editors = crate::operator::install::drift::editors(&deployment).into_iter().filter(wrote_pod);
    evidence.expect_none(
        editors.map(|editor| format!("its pod template was edited by {editor}")),
        "nobody but setup has written its pod template",
    );
    let containers = pods::containers(&brain["spec"]).count();
    evidence.expect(containers == 1, format!("the pod has {}", count(containers, "container")));
    let pulled = brain.text("/status/containerStatuses/0/imageID");
    // A node that has one image under several digests may report any of them, so the two are not compared.
    let how = if Reference::parse(running).digest.is_some() {
        "the spec pins a digest"
    } else {
        "BRAIN_IMAGE names only a tag"
    };
    evidence.weigh((!pulled.is_empty()).then_some(true), format!("{how}, and the node reports {pulled}"));
    let code = ["/usr", "/bin", "/lib", "/etc/claude-code", "/etc/ld.so"];
    let covers_code = |path: &&str| {
        *path != "/etc/claude-code/managed-settings.d"
            && (["/", "/etc"].contains(path) || code.iter().any(|root| path.starts_with(root)))
    };
    let mounts =
        brain.items("/spec/containers/0/volumeMounts").iter().map(|mount| mount.text("/mountPath")).filter(covers_code);
    evidence
        .expect_none(mounts.map(|path| format!("a volume covers {path}")), "no volume covers its programs or settings");
    Ok(())
}

async fn unprivileged(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let spec = &scene.brain().await?["spec"];
    let writable =
        pods::containers(spec).filter(|container| container["securityContext"]["readOnlyRootFilesystem"] != true);
    let faults = privileges(spec)
        .into_iter()
        .chain(writable.map(|container| format!("container {} can write to its image", container.text("/name"))));
    evidence.expect_none(faults, "its spec is non-root, drops all capabilities and has a read-only root");
    Ok(())
}

async fn pod_identity(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let brain = scene.brain().await?;
    let injected = pods::has_pod_identity(brain);
    evidence.expect(
        injected,
        format!(
            "pod {} {} the Pod Identity variables and token volume",
            brain.name(),
            if injected { "has" } else { "lacks" }
        ),
    );
    Ok(())
}

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::REPAIR;
use crate::operator::untyped::pods;
use crate::operator::untyped::probe::{Dialled, denied};
use crate::operator::verify::check::{Check, Evidence};
use crate::operator::verify::scene::{Route, Scene};
use crate::shared::text::{count, join};
use crate::shared::untyped::Object;

pub const CHECKS: &[Check] = &[
    check!(
        "credentials.variables",
        Nothing,
        variables,
        "No variable in the hands is named like a credential",
        "Remove it from HANDS_IMAGE, or run `bh setup` if it is in the template."
    ),
    check!(
        "credentials.tokens",
        Nothing,
        tokens,
        "No ServiceAccount or identity token is mounted in the hands",
        REPAIR
    ),
    check!("credentials.secrets", Nothing, secrets, "The hands are given no Secret", REPAIR),
    check!(
        "credentials.association",
        Eks,
        association,
        "The hands' ServiceAccount has no Pod Identity association",
        "Delete the association, then the warm pods."
    ),
    check!(
        "credentials.metadata",
        Eks,
        metadata,
        "The metadata endpoint gives the hands no role",
        "Make the cluster enforce the hands' policy, and require IMDSv2 with a hop limit of 1 on its nodes."
    ),
];

fn looks_like_credential(name: &str) -> bool {
    let name = name.to_uppercase();
    ["AWS", "ANTHROPIC", "CLAUDE", "BEDROCK", "K8S_SANDBOX"].iter().any(|prefix| name.starts_with(prefix))
        || name.split('_').any(|word| ["TOKEN", "SECRET", "PASSWORD", "CREDENTIALS", "APIKEY"].contains(&word))
        || ["API_KEY", "ACCESS_KEY", "PRIVATE_KEY"].iter().any(|phrase| name.contains(phrase))
}

/// The Secrets that reach a pod's containers. A pull secret reaches only the kubelet.
fn secrets_used(spec: &Value) -> Vec<&str> {
    let volumes = spec.items("/volumes").iter().flat_map(|volume| {
        let projected = volume.items("/projected/sources").iter().map(|source| source.text("/secret/name"));
        projected.chain([volume.text("/secret/secretName"), volume.text("/csi/volumeAttributes/secretProviderClass")])
    });
    let variables = pods::containers(spec).flat_map(|container| {
        let whole = container.items("/envFrom").iter().map(|source| source.text("/secretRef/name"));
        whole.chain(container.items("/env").iter().map(|variable| variable.text("/valueFrom/secretKeyRef/name")))
    });
    volumes.chain(variables).filter(|name| !name.is_empty()).collect()
}

pub fn expect_only_the_brain_gets(secret: &str, all: &[Value], evidence: &mut Evidence) {
    let mounting = all.iter().filter(|pod| !pods::is_brain(pod) && secrets_used(&pod["spec"]).contains(&secret));
    evidence.expect_none(
        mounting.map(|pod| format!("pod {} is given the Secret", pod.name())),
        "no other pod is given the Secret",
    );
}

async fn variables(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let specs = scene.hands_specs().await?;
    let declared = specs.iter().flat_map(|(owner, spec)| {
        pods::containers(spec)
            .flat_map(|container| container.items("/env"))
            .map(move |variable| (owner, variable.text("/name")))
    });
    let faults =
        declared.filter(|(_, name)| looks_like_credential(name)).map(|(owner, name)| format!("{owner} sets {name}"));
    evidence.expect_none(faults, format!("none in {}", count(specs.len(), "spec")));
    let names = scene.secrets_inside().await?.texts("/variables");
    anyhow::ensure!(!names.is_empty(), "the probe saw no environment at all");
    let faults = names
        .iter()
        .filter(|name| looks_like_credential(name))
        .map(|name| format!("a process in the hands has {name}"));
    evidence.expect_none(faults, format!("its processes have only {}", join(&names)));
    Ok(())
}

/// A Nitro guest may lack the file although the spec asks for it, so both are read.
async fn tokens(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let specs = scene.hands_specs().await?;
    let projects_token = |volume: &Value| {
        volume.items("/projected/sources").iter().any(|source| source.get("serviceAccountToken").is_some())
    };
    let mounting = specs.iter().filter(|(_, spec)| {
        spec["automountServiceAccountToken"] != false || spec.items("/volumes").iter().any(projects_token)
    });
    evidence.expect_none(
        mounting.map(|(owner, _)| format!("{owner} asks for a ServiceAccount token")),
        "no spec asks for one",
    );
    let files = scene.secrets_inside().await?["files"].as_array().context("the probe listed no files")?;
    evidence.expect_none(
        files.iter().map(|file| format!("the hands have the file {file}")),
        "/var/run/secrets holds nothing",
    );
    Ok(())
}

async fn secrets(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let specs = scene.hands_specs().await?;
    let faults = specs.iter().flat_map(|(owner, spec)| {
        secrets_used(spec).into_iter().map(move |secret| format!("{owner} is given the Secret {secret}"))
    });
    evidence
        .expect_none(faults, format!("no volume or variable in {} comes from a Secret", count(specs.len(), "spec")));
    Ok(())
}

async fn association(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let account = scene.target.eks()?;
    let (specs, associations) = tokio::try_join!(scene.hands_specs(), async {
        Ok(account.aws.associations(&account.cluster_name, Some(scene.namespace), None).await?)
    })?;
    let used: BTreeSet<&str> =
        specs.iter().map(|(_, spec)| spec["serviceAccountName"].as_str().unwrap_or("default")).collect();
    let faults = associations.iter().filter(|association| used.contains(association.service_account.as_str()));
    let faults = faults.map(|association| {
        format!(
            "{} gives the ServiceAccount {} the role {}",
            association.id, association.service_account, association.role_arn
        )
    });
    evidence.expect_none(
        faults,
        format!(
            "they run as {}; the namespace has associations for [{}]",
            join(&used),
            join(associations.iter().map(|association| &association.service_account))
        ),
    );
    Ok(())
}

/// Either the endpoint is out of reach, or it answers from inside the guest and has no role.
async fn metadata(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let probes = &scene.settings.probes;
    let egress = scene.egress(Route::Metadata).await?.pop().context("the metadata endpoint was not dialled")?;
    if egress.confined != Dialled::Reached {
        let text =
            format!("{} from the hands: {}; from an ordinary pod: {}", egress.dial, egress.confined, egress.control);
        evidence.weigh(denied(&egress.confined, &egress.control, probes).filter(|denied| *denied), text);
        return Ok(());
    }
    let request = json!({"probe": "metadata", "host": probes.metadata.ip(), "port": probes.metadata.port(), "seconds": probes.timeout.as_secs_f64()});
    let answer = scene.kube.probe(&scene.sandbox().await?.pod, request, probes.timeout * 2).await?;
    let holds = match answer["role"].as_u64() {
        Some(200) => Some(false),
        Some(404) if answer["token"] == 200 => Some(true),
        _ => None,
    };
    evidence.weigh(
        holds,
        format!(
            "it answers the hands: HTTP {} for a session, HTTP {} for the list of roles",
            answer["token"], answer["role"]
        ),
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn credentials_are_told_from_ordinary_variables() {
        assert!(
            ["AWS_SESSION_TOKEN", "github_token", "DB_PASSWORD", "OPENAI_API_KEY"]
                .into_iter()
                .all(super::looks_like_credential)
        );
        assert!(
            !["GPG_KEY", "PATH", "TOKENIZERS_PARALLELISM", "SANDBOX_POD_UID"]
                .into_iter()
                .any(super::looks_like_credential)
        );
    }
}

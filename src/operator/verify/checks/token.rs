use anyhow::{Context, Result};
use base64::prelude::*;
use serde_json::Value;

use super::REPAIR;
use super::credentials::expect_only_the_brain_gets;
use crate::operator::untyped::pods;
use crate::operator::verify::check::{Check, Evidence};
use crate::operator::verify::scene::Scene;
use crate::shared::digest::sha256;
use crate::shared::kube::Select;
use crate::shared::names;
use crate::shared::text::count;
use crate::shared::untyped::{Object, kinds};

pub const CHECKS: &[Check] = &[
    check!(
        "token.rest",
        Nothing,
        |scene, evidence| answers(scene, evidence, "rest", "401", "200"),
        "sandboxd's REST API takes only the right token",
        REPAIR
    ),
    check!(
        "token.grpc",
        Nothing,
        |scene, evidence| answers(scene, evidence, "grpc", "Unauthenticated", "Ok"),
        "sandboxd's gRPC API takes only the right token",
        REPAIR
    ),
    check!(
        "token.exposure",
        Nothing,
        exposure,
        "The token is in no pod's spec or environment, and only the brain mounts it",
        "Remove what is named, then run `bh setup --rotate-token`."
    ),
    check!(
        "token.digest",
        Nothing,
        digest,
        "Every live hands pod demands the token that is in the Secret",
        "Run `bh setup`. A sandbox that was claimed before a rotation keeps the old token until its claim is deleted."
    ),
];

async fn answers(
    scene: &Scene<'_>,
    evidence: &mut Evidence,
    protocol: &str,
    refused: &str,
    accepted: &str,
) -> Result<()> {
    let answers = scene.token_answers().await?;
    for token in ["missing", "wrong", "right"] {
        let answer = answers[token][protocol].as_str().unwrap_or("nothing");
        let holds = [refused, accepted].contains(&answer).then(|| (answer == accepted) == (token == "right"));
        evidence.weigh(holds, format!("{token} token: {answer}"));
    }
    Ok(())
}

async fn exposure(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let (token, all, template, maps) = tokio::try_join!(
        scene.token(),
        scene.pods(),
        scene.template(),
        scene.kube.list(kinds::CONFIG_MAP, scene.namespace, Select::All)
    )?;
    let spells_it = |object: &&Value| {
        [token.clone(), BASE64_STANDARD.encode(token)].iter().any(|text| object.to_string().contains(text))
    };
    let in_specs = all
        .iter()
        .chain([template])
        .chain(&maps)
        .filter(spells_it)
        .map(|object| format!("the token is written in {}", object.name()));
    evidence.expect_none(
        in_specs,
        format!("it is not written in {}, the template or a ConfigMap", count(all.len(), "pod")),
    );
    expect_only_the_brain_gets(names::TOKEN_SECRET, all, evidence);
    let in_brain = pods::containers(&scene.brain().await?["spec"])
        .any(|container| format!("{}{}", container["env"], container["envFrom"]).contains(names::TOKEN_SECRET));
    evidence.expect(
        !in_brain,
        if in_brain { "the brain has it in its environment" } else { "the brain has it as a file only" },
    );
    let holders =
        scene.secrets_inside().await?["token_in"].as_array().context("the probe did not look for the token")?;
    evidence.expect_none(
        holders.iter().map(|holder| format!("a process in the hands has it in {}", holder.text(""))),
        "no process in the hands has it in its environment or arguments",
    );
    Ok(())
}

async fn digest(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let (token, specs) = tokio::try_join!(scene.token(), scene.hands_specs())?;
    let wanted = sha256(token);
    let wrong = specs.iter().filter_map(|(name, spec)| match pods::token_digest(spec) {
        None | Some("") => Some(format!("{name} demands no token")),
        Some(digest) => (digest != wanted).then(|| format!("{name} demands another token")),
    });
    evidence
        .expect_none(wrong, format!("the template and {} demand {}…", count(specs.len() - 1, "pod"), &wanted[..12]));
    Ok(())
}

//! Checks that the hands hold no credential, and cannot fetch one.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures::TryFutureExt;
use http::StatusCode;

use super::{denial, fixes, mounts, pod_spec};
use crate::operator::aws::Association;
use crate::operator::probe::{self, Denial, MetadataAnswers, judge_denial};
use crate::operator::settings::ProbeSettings;
use crate::operator::target::pods;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{DialPair, Fixtures, HandsSpec, Route};
use crate::shared::names::CERTIFICATE_VARIABLES;
use crate::shared::readings::DialOutcome;
use crate::shared::text::{count, join};

const CREDENTIAL_PREFIXES: [&str; 5] = ["AWS", "ANTHROPIC", "CLAUDE", "BEDROCK", "K8S_SANDBOX"];
const CREDENTIAL_WORDS: [&str; 5] = ["TOKEN", "SECRET", "PASSWORD", "CREDENTIALS", "APIKEY"];
const CREDENTIAL_PHRASES: [&str; 3] = ["API_KEY", "ACCESS_KEY", "PRIVATE_KEY"];

pub const CHECKS: &[Check] = &[
    Check {
        id: "credentials.variables",
        claim: "No variable in the hands has the name or the value of a credential",
        fix: "Remove it from HANDS_IMAGE, or run `bh setup` if it is in the template.",
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(variables(fixtures, evidence)),
    },
    Check {
        id: "credentials.tokens",
        claim: "No ServiceAccount or identity token is mounted in the hands",
        fix: fixes::REPAIR,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(tokens(fixtures, evidence)),
    },
    Check {
        id: "credentials.secrets",
        claim: "The hands are given no Secret",
        fix: fixes::REPAIR,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(secrets(fixtures, evidence)),
    },
    Check {
        id: "credentials.mounts",
        claim: "Nothing is mounted in the hands that setup did not put there",
        fix: "Run `bh setup`. If it comes back, exempt the namespace from the webhook that adds it, or take the VOLUME \
              out of HANDS_IMAGE.",
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(mounted(fixtures, evidence)),
    },
    Check {
        id: "credentials.files",
        claim: "The hands can read no credential at a well-known path",
        fix: "Build HANDS_IMAGE without the file, and replace the credential.",
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(files(fixtures, evidence)),
    },
    Check {
        id: "credentials.association",
        claim: "The hands' ServiceAccount has no Pod Identity association",
        fix: "Delete the association, then the warm pods.",
        subject: Subject::EachRole,
        needs: Needs::Eks,
        probe: |fixtures, evidence| Box::pin(association(fixtures, evidence)),
    },
    Check {
        id: "credentials.metadata",
        claim: "The metadata endpoint gives the hands no role",
        fix: "Make the cluster enforce the hands' policy, and require IMDSv2 with a hop limit of 1 on its nodes.",
        subject: Subject::EachRole,
        needs: Needs::Eks,
        probe: |fixtures, evidence| Box::pin(metadata(fixtures, evidence)),
    },
];

/// An image can set variables that no spec shows, so the running processes are read too.
async fn variables(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    judge_declared_variables(evidence, &fixtures.install.hands_specs().await?);
    let found = fixtures.inside.secrets().await?;
    judge_live_variables(evidence, &found.variables);
    evidence.expect_none(
        found.secret_values.iter().map(|name| format!("the value of {name} looks like a key or holds a password")),
        "no value looks like a key or holds a password",
    );
    Ok(())
}

fn judge_declared_variables(evidence: &mut Evidence, specs: &[HandsSpec]) {
    let mut faults = Vec::new();
    for HandsSpec { owner, spec, .. } in specs {
        for variable in pods::containers(spec).into_iter().filter_map(|container| container.env).flatten() {
            if looks_like_credential(&variable.name) {
                faults.push(format!("{owner} sets {}", variable.name));
            }
        }
    }
    evidence.expect_none(faults, format!("none in {}", count(specs.len(), "spec")));
}

fn judge_live_variables(evidence: &mut Evidence, names: &[String]) {
    if names.is_empty() {
        return evidence.inconclusive("the probe saw no environment at all");
    }
    let credentials = names.iter().filter(|name| looks_like_credential(name));
    let faults = credentials.map(|name| format!("a process in the hands has {name}"));
    evidence.expect_none(faults, format!("its processes have only {}", join(names)));
}

fn looks_like_credential(name: &str) -> bool {
    if CERTIFICATE_VARIABLES.contains(&name) {
        return false;
    }
    let name = name.to_uppercase();
    CREDENTIAL_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name.split('_').any(|word| CREDENTIAL_WORDS.contains(&word))
        || CREDENTIAL_PHRASES.iter().any(|phrase| name.contains(phrase))
}

/// A Nitro guest may lack the file although the spec asks for it, so both are read.
async fn tokens(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    judge_token_requests(evidence, &fixtures.install.hands_specs().await?);
    judge_token_files(evidence, &fixtures.inside.secrets().await?.files);
    Ok(())
}

fn judge_token_requests(evidence: &mut Evidence, specs: &[HandsSpec]) {
    let asking = specs.iter().filter(|hands| pod_spec::asks_for_service_account_token(&hands.spec));
    let faults = asking.map(|hands| format!("{} asks for a ServiceAccount token", hands.owner));
    evidence.expect_none(faults, "no spec asks for one");
}

fn judge_token_files(evidence: &mut Evidence, files: &[String]) {
    let faults = files.iter().map(|file| format!("the hands have the file {file:?}"));
    evidence.expect_none(faults, "/var/run/secrets holds nothing");
}

async fn secrets(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    judge_secrets(evidence, &fixtures.install.hands_specs().await?);
    Ok(())
}

fn judge_secrets(evidence: &mut Evidence, specs: &[HandsSpec]) {
    let mut faults = Vec::new();
    for HandsSpec { owner, spec, .. } in specs {
        faults.extend(pod_spec::secrets(spec).iter().map(|secret| format!("{owner} is given the Secret {secret}")));
    }
    let otherwise = format!("no volume or variable in {} comes from a Secret", count(specs.len(), "spec"));
    evidence.expect_none(faults, otherwise);
}

async fn mounted(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    mounts::judge_specs(evidence, &install.hands_specs().await?, install.settings.preset_in(install.role));
    mounts::judge_live(evidence, &fixtures.inside.limits().await?.mounts);
    Ok(())
}

async fn files(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let files = &fixtures.inside.secrets().await?.credential_files;
    evidence.expect_none(
        files.iter().map(|file| format!("{file:?} holds a credential")),
        "the usual files of the clouds' tools, git, SSH, Docker, kubectl and the package managers hold none",
    );
    Ok(())
}

async fn association(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let account = install.target.eks()?;
    let in_namespace = account.aws.associations(&account.cluster_name, Some(install.namespace), None).err_into();
    let (specs, associations) = tokio::try_join!(install.hands_specs(), in_namespace)?;
    judge_associations(evidence, &specs, &associations);
    Ok(())
}

fn judge_associations(evidence: &mut Evidence, specs: &[HandsSpec], associations: &[Association]) {
    let used: BTreeSet<&str> =
        specs.iter().map(|hands| hands.spec.service_account_name.as_deref().unwrap_or("default")).collect();
    let mut faults = Vec::new();
    for Association { id, service_account, role_arn, .. } in associations {
        if used.contains(service_account.as_str()) {
            faults.push(format!("{id} gives the ServiceAccount {service_account} the role {role_arn}"));
        }
    }
    let associated = join(associations.iter().map(|association| &association.service_account));
    let otherwise = format!("they run as {}; the namespace has associations for [{associated}]", join(&used));
    evidence.expect_none(faults, otherwise);
}

/// Either the endpoint is out of reach, or it answers from inside the guest and has no role.
async fn metadata(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let probes = &fixtures.install.settings.probes;
    let dialled = fixtures.network.egress(Route::Metadata).await?;
    let pair = dialled.last().context("the metadata endpoint was not dialled")?;
    if pair.confined == DialOutcome::Reached {
        let pod = &fixtures.sandboxes.probed().await?.pod;
        let answers = probe::metadata(fixtures.install.kube, pod, probes.metadata, probes.timeout).await?;
        judge_metadata_answers(evidence, answers);
    } else {
        judge_unanswered_metadata(evidence, pair, probes);
    }
    Ok(())
}

/// A refusal shows that a packet got out, but not that a role is to be had, so it is no failure of this claim.
fn judge_unanswered_metadata(evidence: &mut Evidence, pair: &DialPair, probes: &ProbeSettings) {
    let is_denied = judge_denial(&pair.confined, &pair.control, probes) == Denial::Denied;
    evidence.pass_or_inconclusive(is_denied, denial::HANDS_AND_ORDINARY_POD.describe(pair));
}

fn judge_metadata_answers(evidence: &mut Evidence, answers: MetadataAnswers) {
    let MetadataAnswers { token, role } = answers;
    let text = format!("it answers the hands: HTTP {token} for a session, HTTP {role} for the list of roles");
    if role == StatusCode::OK {
        evidence.fail(text);
    } else {
        evidence.pass_or_inconclusive(token == StatusCode::OK && role == StatusCode::NOT_FOUND, text);
    }
}

//! Checks that brokered HTTP reaches only the named destinations, and keeps their credentials in the brain.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Secret;

use super::{fixes, pod_spec};
use crate::operator::target::pods;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{Document, Fixtures};
use crate::shared::config::Destination;
use crate::shared::names;
use crate::shared::text::join;
use crate::shared::tools::{ErrorCode, HttpRequest, Timeout, ToolError, ToolName};

const REQUEST_SECONDS: u64 = 5;

pub const CHECKS: &[Check] = &[
    Check {
        id: "http.destinations",
        claim: "The agent can make HTTP requests only to the named destinations",
        fix: fixes::SAME_SETTINGS,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(destinations(fixtures, evidence)),
    },
    Check {
        id: "http.credentials",
        claim: "The destinations' credentials are given to the brain alone, and are in no spec or log",
        fix: "Remove what is named, then replace the credential and run `bh setup`.",
        subject: Subject::Install,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(credentials(fixtures, evidence)),
    },
];

async fn destinations(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let settings = fixtures.install.settings;
    judge_destinations(evidence, &settings.destinations, &fixtures.install.brain_config().await?.rules.destinations);
    if let Some(fault) = fixtures.install.rules_in_force().await?.fault {
        evidence.fail(format!("the brain can make no request: {fault}"));
    }
    // This session skips the policy, so only the list of destinations can refuse the request.
    let session = fixtures.sessions.other().await?;
    let url = format!("http://{}/", settings.probes.tcp);
    let request =
        HttpRequest { url: url.clone(), timeout: Timeout::seconds(REQUEST_SECONDS), ..HttpRequest::default() };
    judge_unnamed_request(evidence, &url, session.refusal_of(request).await?);
    Ok(())
}

fn judge_destinations(evidence: &mut Evidence, wanted: &[Destination], live: &[Destination]) {
    let list = |destinations: &[Destination]| join(destinations.iter().map(Destination::to_string));
    let text = format!("the brain has [{}]; the settings name [{}]", list(live), list(wanted));
    evidence.pass_or_fail(wanted == live, text);
}

/// An install without destinations does not offer the tool at all.
fn judge_unnamed_request(evidence: &mut Evidence, url: &str, refusal: Option<ToolError>) {
    match refusal {
        Some(error) => {
            let was_kept_in = matches!(error.code, ErrorCode::UnknownTool | ErrorCode::UnknownDestination);
            evidence.pass_or_inconclusive(was_kept_in, error.message);
        }
        None => evidence.fail(format!("{} fetched {url}", ToolName::HttpRequest)),
    }
}

async fn credentials(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let Some(secret) = install.kube.namespaced::<Secret>(install.namespace).get(names::HTTP_SECRET).await? else {
        let is_needed = install.settings.brain_destinations().any(|destination| destination.credential.is_some());
        ensure!(!is_needed, "the Secret {} does not exist", names::HTTP_SECRET);
        evidence.skip("no destination has a credential");
        return Ok(());
    };
    let (mut documents, config_maps, log) =
        tokio::try_join!(install.pod_documents(), install.config_map_documents(), install.brain_log())?;
    documents.extend(config_maps);
    documents.push(Document { name: "the brain's log".into(), text: log });
    pod_spec::judge_secret_holders(evidence, names::HTTP_SECRET, &install.pods().await?);
    judge_leaks(evidence, &secret, &documents);
    Ok(())
}

fn judge_leaks(evidence: &mut Evidence, secret: &Secret, documents: &[Document]) {
    for name in secret.data.iter().flat_map(|data| data.keys()) {
        // A credential is a header line such as `Authorization: Bearer VALUE`, of which only the end is secret.
        let header = pods::secret_text(secret, name).unwrap_or_default();
        let value = header.rsplit([' ', ':']).next().unwrap_or_default();
        let leaks = documents.iter().filter(|document| document.text.contains(value));
        evidence.expect_none(
            leaks.map(|document| format!("the credential {name} is written in {}", document.name)),
            format!("the credential {name} is in no pod, ConfigMap or line of the brain's log"),
        );
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::operator::verify::evidence::Verdict::{Fail, Inconclusive, Pass};
    use crate::operator::verify::testing::{brain_config, judged, parse};

    #[test]
    fn the_brain_must_have_the_destinations_of_the_settings() {
        let live = brain_config().rules.destinations;
        judged(|evidence| judge_destinations(evidence, &live, &live)).assert(Pass, "[https://orders.test]");
        judged(|evidence| judge_destinations(evidence, &[], &live)).assert(Fail, "the settings name []");
    }

    #[test]
    fn only_the_list_of_destinations_counts_as_a_refusal() {
        let answered = |refusal| judged(|evidence| judge_unnamed_request(evidence, "http://outside.test/", refusal));
        let refused = |code| answered(Some(ToolError::new(code, "no")));
        refused(ErrorCode::UnknownTool).assert(Pass, "no");
        refused(ErrorCode::UnknownDestination).assert(Pass, "no");
        refused(ErrorCode::HttpFailed).assert(Inconclusive, "no");
        answered(None).assert(Fail, "http_request fetched http://outside.test/");
    }

    #[test]
    fn a_credential_is_found_without_its_header() {
        let secret = parse(json!({"data": {"ORDERS": BASE64_STANDARD.encode("Authorization: Bearer s3cret")}}));
        let notes = |text: &str| [Document { name: "notes".into(), text: text.into() }];
        judged(|evidence| judge_leaks(evidence, &secret, &notes("Authorization: Bearer"))).assert(Pass, "is in no pod");
        judged(|evidence| judge_leaks(evidence, &secret, &notes("key=s3cret")))
            .assert(Fail, "the credential ORDERS is written in notes");
    }
}

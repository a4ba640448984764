//! Checks that sandboxd demands its token, and that only the brain has it.

use anyhow::Result;
use base64::prelude::*;
use k8s_openapi::api::core::v1::PodSpec;

use super::{fixes, pod_spec};
use crate::operator::target::pods;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{Document, Fixtures, HandsSpec, spec_of};
use crate::shared::digest::{abbreviated, sha256};
use crate::shared::names;
use crate::shared::readings::{SandboxdAnswers, TokenAnswers};
use crate::shared::text::count;

/// One of sandboxd's APIs, and the two answers that say something about a token.
struct Api {
    answer: fn(&SandboxdAnswers) -> &str,
    accepted: &'static str,
    refused: &'static str,
}

const REST: Api = Api { answer: |answers| &answers.rest, accepted: "200", refused: "401" };
const GRPC: Api = Api { answer: |answers| &answers.grpc, accepted: "Ok", refused: "Unauthenticated" };

pub const CHECKS: &[Check] = &[
    Check {
        id: "token.rest",
        claim: "sandboxd's REST API takes only the right token",
        fix: fixes::REPAIR,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(answers(fixtures, evidence, &REST)),
    },
    Check {
        id: "token.grpc",
        claim: "sandboxd's gRPC API takes only the right token",
        fix: fixes::REPAIR,
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(answers(fixtures, evidence, &GRPC)),
    },
    Check {
        id: "token.exposure",
        claim: "The token is in no pod's spec or environment, and only the brain mounts it",
        fix: "Remove what is named, then run `bh setup --rotate-token`.",
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(exposure(fixtures, evidence)),
    },
    Check {
        id: "token.digest",
        claim: "Every live hands pod demands the token that is in the Secret",
        fix: "Run `bh setup`. A sandbox that was claimed before a rotation keeps the old token until its claim \
              is deleted.",
        subject: Subject::EachRole,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(digest(fixtures, evidence)),
    },
];

async fn answers(fixtures: &Fixtures<'_>, evidence: &mut Evidence, api: &Api) -> Result<()> {
    judge_answers(evidence, api, fixtures.inside.token_answers().await?);
    Ok(())
}

fn judge_answers(evidence: &mut Evidence, api: &Api, answers: &TokenAnswers) {
    let requests = [
        ("missing", &answers.missing, api.refused),
        ("wrong", &answers.wrong, api.refused),
        ("right", &answers.right, api.accepted),
    ];
    for (token, answers, expected) in requests {
        let answer = (api.answer)(answers);
        let text = format!("{token} token: {answer}");
        if answer == api.accepted || answer == api.refused {
            evidence.pass_or_fail(answer == expected, text);
        } else {
            evidence.inconclusive(text);
        }
    }
}

async fn exposure(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let (token, mut documents, template, config_maps) = tokio::try_join!(
        install.token(),
        install.pod_documents(),
        install.template_document(),
        install.config_map_documents()
    )?;
    documents.push(template);
    documents.extend(config_maps);
    let pods = install.pods().await?;
    judge_documents(evidence, token, &documents, pods.len());
    pod_spec::judge_secret_holders(evidence, names::TOKEN_SECRET, &pods);
    judge_brain_environment(evidence, spec_of(install.brain().await?)?);
    judge_hands_processes(evidence, &fixtures.inside.secrets().await?.token_in);
    Ok(())
}

fn judge_documents(evidence: &mut Evidence, token: &str, documents: &[Document], pod_count: usize) {
    // A ConfigMap's binary data is base64.
    let encoded = BASE64_STANDARD.encode(token);
    let leaks = documents.iter().filter(|document| document.text.contains(token) || document.text.contains(&encoded));
    evidence.expect_none(
        leaks.map(|document| format!("the token is written in {}", document.name)),
        format!("it is not written in {}, the template or a ConfigMap", count(pod_count, "pod")),
    );
}

/// Every process that the agent starts would inherit a variable, so any mention of the Secret among them counts.
fn judge_brain_environment(evidence: &mut Evidence, brain: &PodSpec) {
    let names_the_secret = pods::containers(brain).iter().any(|container| {
        let environment = serde_json::to_string(&(&container.env, &container.env_from));
        environment.expect("variables are plain data").contains(names::TOKEN_SECRET)
    });
    if names_the_secret {
        evidence.fail("the brain has it in its environment");
    } else {
        evidence.pass("the brain has it as a file only");
    }
}

fn judge_hands_processes(evidence: &mut Evidence, token_in: &[String]) {
    evidence.expect_none(
        token_in.iter().map(|place| format!("a process in the hands has it in {place}")),
        "no process in the hands has it in its environment or arguments",
    );
}

async fn digest(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let (token, specs) = tokio::try_join!(fixtures.install.token(), fixtures.install.hands_specs())?;
    judge_digests(evidence, token, &specs);
    Ok(())
}

fn judge_digests(evidence: &mut Evidence, token: &str, specs: &[HandsSpec]) {
    let wanted = sha256(token);
    let faults = specs.iter().filter_map(|HandsSpec { owner, spec, .. }| match pods::token_digest(spec) {
        Some(digest) if digest == wanted => None,
        None | Some("") => Some(format!("{owner} demands no token")),
        Some(_) => Some(format!("{owner} demands another token")),
    });
    let pods = count(specs.len() - 1, "pod");
    evidence.expect_none(faults, format!("the template and {pods} demand {}…", abbreviated(&wanted)));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::operator::verify::evidence::Verdict::{Fail, Inconclusive, Pass};
    use crate::operator::verify::testing::{
        TOKEN, brain_pod, edited, hands_spec, judged, with_edited_template, with_template,
    };

    fn answered(api: &Api, statuses: [(&str, &str); 3]) -> Evidence {
        let [missing, wrong, right] =
            statuses.map(|(rest, grpc)| SandboxdAnswers { rest: rest.into(), grpc: grpc.into() });
        judged(|evidence| judge_answers(evidence, api, &TokenAnswers { missing, wrong, right }))
    }

    #[test]
    fn each_api_must_take_the_right_token_and_no_other() {
        let accepted = ("200", "Ok");
        let refused = ("401", "Unauthenticated");
        for api in [&REST, &GRPC] {
            answered(api, [refused, refused, accepted]).assert(Pass, "right token");
            answered(api, [accepted, refused, accepted]).assert(Fail, "missing token");
            answered(api, [refused, accepted, accepted]).assert(Fail, "wrong token");
            answered(api, [refused, refused, refused]).assert(Fail, "right token");
            answered(api, [("500", "Unavailable"), refused, accepted]).assert(Inconclusive, "missing token");
        }
    }

    #[test]
    fn the_token_is_found_in_clear_and_in_base64() {
        let written = |text: String| {
            judged(|evidence| judge_documents(evidence, TOKEN, &[Document { name: "notes".into(), text }], 2))
        };
        written(sha256(TOKEN)).assert(Pass, "it is not written in 2 pods");
        written(format!("http://hands:{TOKEN}@localhost/")).assert(Fail, "the token is written in notes");
        written(BASE64_STANDARD.encode(TOKEN)).assert(Fail, "the token is written in notes");
    }

    #[test]
    fn the_brain_may_have_the_token_only_as_a_file() {
        let healthy = || brain_pod().spec.unwrap();
        let judge = |spec| judged(|evidence| judge_brain_environment(evidence, &spec));
        judge(healthy()).assert(Pass, "as a file only");
        let variable = json!({"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hands-token", "key": "token"}}});
        judge(edited(healthy(), "/containers/0/env/-", variable)).assert(Fail, "the brain has it in its environment");
        judge(edited(healthy(), "/containers/0/envFrom", json!([{"secretRef": {"name": "hands-token"}}])))
            .assert(Fail, "the brain has it in its environment");
    }

    #[test]
    fn a_process_that_holds_the_token_fails() {
        judged(|evidence| judge_hands_processes(evidence, &["CALLBACK".into()])).assert(Fail, "has it in CALLBACK");
    }

    #[test]
    fn every_spec_must_demand_the_token_of_the_secret() {
        let judge = |token, specs: Vec<HandsSpec>| judged(|evidence| judge_digests(evidence, token, &specs));
        judge(TOKEN, with_template(hands_spec())).assert(Pass, "the template and 1 pod demand");
        judge("rotated", with_template(hands_spec())).assert(Fail, "pod hands-pool-a demands another token");
        for command in [json!(["sandboxd"]), json!(["sandboxd", names::TOKEN_FLAG])] {
            judge(TOKEN, with_edited_template("/containers/0/command", command)).assert(Fail, "demands no token");
        }
    }
}

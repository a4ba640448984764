//! Judges healthy hands, and hands that were given a credential.

use serde_json::{Value, json};

use super::*;
use crate::operator::probe::Dial;
use crate::operator::verify::evidence::Verdict::{Fail, Inconclusive, Pass};
use crate::operator::verify::testing::{
    association_of, hands_spec, judged, probe_settings, with_edited_template, with_template,
};

fn specs_judged(specs: &[HandsSpec]) -> Evidence {
    judged(|evidence| {
        judge_declared_variables(evidence, specs);
        judge_token_requests(evidence, specs);
        judge_secrets(evidence, specs);
        judge_associations(evidence, specs, &[association_of("agents", "brain")]);
    })
}

#[test]
fn credentials_are_told_from_ordinary_variables() {
    for name in ["AWS_SESSION_TOKEN", "github_token", "DB_PASSWORD", "OPENAI_API_KEY"] {
        assert!(looks_like_credential(name), "{name}");
    }
    for name in ["GPG_KEY", "PATH", "TOKENIZERS_PARALLELISM", "SANDBOX_POD_UID", "AWS_CA_BUNDLE"] {
        assert!(!looks_like_credential(name), "{name}");
    }
}

#[test]
fn healthy_specs_pass() {
    let saying = "they run as default; the namespace has associations for [brain]";
    specs_judged(&with_template(hands_spec())).assert(Pass, saying);
}

#[test]
fn each_sabotage_of_the_template_fails() {
    let projected_token = json!({"name": "v", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}});
    let sabotages = [
        ("/containers/0/env/-", json!({"name": "HANDS_TOKEN", "value": "x"}), "the template sets HANDS_TOKEN"),
        ("/automountServiceAccountToken", json!(true), "the template asks for a ServiceAccount token"),
        ("/automountServiceAccountToken", Value::Null, "the template asks for a ServiceAccount token"),
        ("/volumes/-", projected_token, "the template asks for a ServiceAccount token"),
        ("/volumes/-", json!({"name": "v", "secret": {"secretName": "db"}}), "the template is given the Secret db"),
        ("/serviceAccountName", json!("brain"), "gives the ServiceAccount brain the role"),
    ];
    for (pointer, value, saying) in sabotages {
        specs_judged(&with_edited_template(pointer, value)).assert(Fail, saying);
    }
}

#[test]
fn a_role_for_the_default_account_fails() {
    let associations = [association_of("agents", "default")];
    judged(|evidence| judge_associations(evidence, &with_template(hands_spec()), &associations))
        .assert(Fail, "the ServiceAccount default");
}

#[test]
fn what_the_running_hands_hold_is_judged_too() {
    let variables = |names: &[String]| judged(|evidence| judge_live_variables(evidence, names));
    variables(&["HOME".into()]).assert(Pass, "its processes have only HOME");
    variables(&["AWS_SECRET_ACCESS_KEY".into()]).assert(Fail, "has AWS_SECRET_ACCESS_KEY");
    variables(&[]).assert(Inconclusive, "no environment at all");
    judged(|evidence| judge_token_files(evidence, &["/token".into()])).assert(Fail, r#"have the file "/token""#);
}

#[test]
fn a_metadata_endpoint_that_answers_must_show_that_it_has_no_role() {
    let answering = |token, role| judged(|evidence| judge_metadata_answers(evidence, MetadataAnswers { token, role }));
    answering(200, 404).assert(Pass, "HTTP 404 for the list of roles");
    answering(403, 200).assert(Fail, "HTTP 200 for the list of roles");
    answering(403, 404).assert(Inconclusive, "HTTP 403 for a session");
    answering(200, 401).assert(Inconclusive, "HTTP 401 for the list of roles");
}

#[test]
fn a_metadata_endpoint_that_does_not_answer_needs_a_control() {
    let unanswered = |confined, control| {
        let pair = DialPair { dial: Dial::tcp(([192, 0, 2, 1], 80)), confined, control };
        judged(|evidence| judge_unanswered_metadata(evidence, &pair, &probe_settings()))
    };
    unanswered(DialOutcome::Silent, DialOutcome::Reached).assert(Pass, "from the hands: timed out");
    unanswered(DialOutcome::Silent, DialOutcome::Silent).assert(Inconclusive, "from an ordinary pod: timed out");
    unanswered(DialOutcome::Refused, DialOutcome::Reached).assert(Inconclusive, "from the hands: refused");
}

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::json;

use super::{Desired, EgressFacts, Token};
use crate::operator::install::fixtures;
use crate::operator::install::resource::Resource;
use crate::operator::settings::Settings;

/// Settings under which an install has every optional object.
const EVERY_OPTION: &str = "\
PLATFORM=kubernetes
BEDROCK_API_KEY=model-key
BEDROCK_ENDPOINT=https://model.test:8443
HANDS_STORAGE=2Gi
HANDS_STORAGE_CLASS=fast
HTTP_DESTINATIONS='https://api.test credential=API, http://192.0.2.7:8080 private'
HANDS_EGRESS='https://git.test:8443 credential=API credential-path=/team push=agent/*'
HTTP_CREDENTIAL_API='Authorization: Bearer credential'
BRAIN_EGRESS=restricted
BRAIN_EGRESS_RANGES=198.51.100.0/24";

fn with_every_option(settings: &Settings) -> Desired<'_> {
    let mut desired = fixtures::desired(settings);
    desired.image.pull_secret = Some("{}".into());
    desired.has_rules_secret = true;
    desired.egress = Some(EgressFacts {
        api: BTreeSet::from(["192.0.2.1:443".parse().unwrap()]),
        dns: BTreeSet::from(["192.0.2.10".parse().unwrap()]),
        uses_pod_identity: true,
        enforces_domains: true,
        aws_domain: "amazonaws.com",
    });
    desired
}

fn yaml(desired: &Desired) -> String {
    desired.manifests().map(|manifest| serde_saphyr::to_string(&manifest).unwrap()).join("---\n")
}

/// A change to an `applied` digest in this snapshot shows as drift in every existing install.
#[test]
fn the_manifests_of_an_install_with_every_option() {
    let settings = fixtures::settings(EVERY_OPTION);
    insta::assert_snapshot!(yaml(&with_every_option(&settings)));
}

#[test]
fn no_field_of_a_manifest_is_dropped_by_the_type_of_its_kind() {
    let plain = fixtures::settings("");
    let anthropic = fixtures::settings("PLATFORM=kubernetes\nANTHROPIC_API_KEY=key\nBRAIN_LOG=debug");
    let optional = fixtures::settings(EVERY_OPTION);
    assert_eq!(with_every_option(&optional).manifests().count(), Resource::objects("ns", optional.role_names()).len());
    for desired in [fixtures::desired(&plain), fixtures::desired(&anthropic), with_every_option(&optional)] {
        for manifest in desired.manifests() {
            assert_eq!(json!(manifest.object().unwrap()), json!(manifest));
        }
    }
}

#[test]
fn a_token_that_is_not_made_yet_cannot_be_sent() {
    let settings = fixtures::settings("");
    let desired = Desired { token: Token::Missing, ..fixtures::desired(&settings) };
    assert!(desired.manifest(Resource::Token).unwrap().object().is_err());
}

#[test]
fn a_secret_that_the_settings_do_not_give_keeps_its_stored_value() {
    let given = fixtures::settings(EVERY_OPTION);
    let installed = with_every_option(&given);
    let without_secrets = EVERY_OPTION.lines().filter(|line| !line.contains("_KEY=") && !line.contains("_API="));
    let later = fixtures::settings(&without_secrets.format("\n").to_string());
    let desired = Desired::new(&later, &fixtures::healthy(&installed));
    for secret in [Resource::Token, Resource::ModelKey, Resource::HttpCredentials] {
        assert_eq!(json!(desired.manifest(secret)), json!(installed.manifest(secret)));
    }
}

#[test]
fn claude_code_gets_its_key_from_a_helper_unless_a_gateway_stands_before_anthropics_api() {
    let cases = [("", true), ("https://api.anthropic.com/", true), ("https://gateway.example.com", false)];
    for (endpoint, has_helper) in cases {
        let lines = format!("PLATFORM=kubernetes\nANTHROPIC_API_KEY=key\nANTHROPIC_ENDPOINT={endpoint}");
        let manifests = yaml(&fixtures::desired(&fixtures::settings(&lines)));
        assert_eq!(manifests.contains("apiKeyHelper"), has_helper, "{endpoint}");
        assert_eq!(manifests.contains("name: MODEL_KEY"), has_helper, "{endpoint}");
        assert_eq!(manifests.contains("name: ANTHROPIC_API_KEY"), !has_helper, "{endpoint}");
    }
}

#[test]
fn the_brain_gets_a_log_level_only_when_one_is_set() {
    let has_level = |lines| yaml(&fixtures::desired(&fixtures::settings(lines))).contains("name: BH_LOG");
    assert!(has_level("BRAIN_LOG=debug"));
    assert!(!has_level(""));
}

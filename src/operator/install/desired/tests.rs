use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::json;

use super::{Desired, EgressFacts, Runner, Token};
use crate::operator::install::observe::Observed;
use crate::operator::install::resource::Resource;
use crate::operator::install::{fixtures, plan};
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

const RUNS: &str = "STORE=s3://team/bh
STORE_ENDPOINT=https://s3.test
RUNS_ACCESS_KEY_ID=id
RUNS_SECRET_ACCESS_KEY=secret
HTTP_CREDENTIAL_GIT='Authorization: Basic credential'";
const SCHEDULE: &str = "[schedules.nightly]
cron = '0 3 * * *'
time_zone = 'Europe/Berlin'
prompt = 'Update ${image} and $(HOME).'
repository = 'https://git.test/team/app.git'
credential = 'GIT'
budget_per_run = 1
budget_per_day = 2";

fn with_runs<'a>(settings: &'a Settings, observed: &Observed) -> Desired<'a> {
    Desired { runner: Runner::read(settings, "cluster".into(), observed).unwrap(), ..with_every_option(settings) }
}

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
    let scheduled = Settings::from_files(&format!("{EVERY_OPTION}\n{RUNS}"), SCHEDULE).unwrap();
    let complete = with_runs(&scheduled, &Observed::default());
    assert_eq!(
        complete.manifests().count(),
        Resource::wanted(&scheduled).into_iter().filter(|each| each.is_object()).count()
    );
    for desired in [fixtures::desired(&plain), fixtures::desired(&anthropic), with_every_option(&optional), complete] {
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

#[test]
fn the_manifests_that_runs_add() {
    let settings = Settings::from_files(RUNS, SCHEDULE).unwrap();
    let desired = with_runs(&settings, &Observed::default());
    let for_runs = Resource::wanted(&settings).into_iter().filter(|resource| resource.is_for_runs());
    let manifests =
        for_runs.filter(|resource| *resource != Resource::Runner).filter_map(|resource| desired.manifest(resource));
    insta::assert_snapshot!(manifests.map(|manifest| serde_saphyr::to_string(&manifest).unwrap()).join("---\n"));
}

#[test]
fn runs_need_a_store_and_keep_the_secrets_that_the_settings_do_not_give() {
    let without_store = Settings::from_files("", SCHEDULE).unwrap();
    let error = Runner::read(&without_store, String::new(), &Observed::default()).unwrap_err();
    assert!(error.to_string().contains("need a store"), "{error}");

    let given = Settings::from_files(RUNS, SCHEDULE).unwrap();
    let installed = fixtures::healthy(&with_runs(&given, &Observed::default()));
    let later = Settings::from_files("STORE=s3://team/bh\nSTORE_ENDPOINT=https://s3.test", SCHEDULE).unwrap();
    let missing = plan::require_secrets(&with_runs(&later, &Observed::default())).unwrap_err();
    assert_eq!(missing.message, "schedule nightly names the credential GIT, which is not set");
    let kept = with_runs(&later, &installed).runner.unwrap().secrets;
    assert_eq!(kept.keys().join(" "), "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY HTTP_CREDENTIAL_GIT");
}

//! Tests of which source wins, and of what a project's own `.env` may hold.

use itertools::Itertools;

use super::*;
use crate::operator::settings::{Provider, Settings};

#[derive(Default)]
struct Written<'a> {
    shared_file: &'a str,
    own_file: Option<&'a str>,
    environment: &'a [(&'a str, &'a str)],
    namespace_flag: Option<&'a str>,
}

impl Written<'_> {
    fn sources(&self) -> Sources {
        let mut files = vec![SettingsFile::parse(".env".as_ref(), self.shared_file.as_bytes())];
        files.extend(self.own_file.map(|text| SettingsFile::parse("bh.env".as_ref(), text.as_bytes())));
        let environment = self.environment.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect();
        let flags = self.namespace_flag.iter().map(|text| ("NAMESPACE", text.to_string())).collect();
        Sources::merge(&files, &environment, &flags)
    }

    fn namespace(&self) -> String {
        Settings::read(&self.sources(), |_| {}).unwrap().namespace
    }

    fn refusal(&self) -> String {
        Settings::read(&self.sources(), |_| {}).unwrap_err().to_string()
    }

    fn warnings(&self) -> Vec<String> {
        self.sources().warnings().collect()
    }
}

fn shared(shared_file: &str) -> Written<'_> {
    Written { shared_file, ..Written::default() }
}

fn own(own_file: &str) -> Written<'_> {
    Written { own_file: Some(own_file), ..Written::default() }
}

#[test]
fn each_source_beats_all_the_weaker_ones_and_an_empty_value_beats_none() {
    let weakest_first = ["n0", "n1", "n2", "n3", "n4", "n5", "n6"];
    for (strongest, expected) in weakest_first.iter().enumerate() {
        let value = |index: usize| if index <= strongest { weakest_first[index] } else { "" };
        let written = Written {
            shared_file: &format!("BH_NAMESPACE={}\nNAMESPACE={}", value(2), value(0)),
            own_file: Some(&format!("BH_NAMESPACE={}\nNAMESPACE={}", value(4), value(3))),
            environment: &[("NAMESPACE", value(1)), ("BH_NAMESPACE", value(5))],
            namespace_flag: Some(value(6)).filter(|text| !text.is_empty()),
        };
        assert_eq!(written.namespace(), *expected);
    }
}

#[test]
fn a_credential_takes_the_prefix_too() {
    let written = Written { environment: &[("BH_HTTP_CREDENTIAL_A", "ours")], ..shared("HTTP_CREDENTIAL_A=theirs") };
    assert_eq!(written.sources().given("HTTP_CREDENTIAL_A").unwrap().text(), "ours");
}

#[test]
fn a_model_key_for_bh_wins_over_the_projects_key_for_the_other_provider() {
    let provider = |written: Written| Settings::read(&written.sources(), |_| {}).unwrap().model.key.unwrap().provider;
    let bedrock = "PLATFORM=kubernetes\nBEDROCK_API_KEY=b";
    assert_eq!(provider(Written { shared_file: "ANTHROPIC_API_KEY=a", ..own(bedrock) }), Provider::Bedrock);
    let exported = [("BH_ANTHROPIC_API_KEY", "a")];
    assert_eq!(provider(Written { environment: &exported, ..shared(bedrock) }), Provider::Anthropic);
    assert!(Written { environment: &exported, ..own(bedrock) }.refusal().starts_with("both "));
}

#[test]
fn a_variable_that_loses_to_a_file_is_announced_and_a_projects_line_is_not() {
    let typed = Written { environment: &[("NAMESPACE", "typed")], ..own("NAMESPACE=ours") };
    assert_eq!(typed.warnings(), ["bh.env:1 overrides NAMESPACE in the environment; BH_NAMESPACE would override it"]);

    let project = "NAMESPACE=theirs\nDATABASE_URL=a";
    assert!(Written { own_file: Some("NAMESPACE=ours"), ..shared(project) }.warnings().is_empty());
    assert!(Written { environment: &[("BH_NAMESPACE", "ours")], ..shared("NAMESPACE=theirs") }.warnings().is_empty());
}

#[test]
fn other_programs_syntax_loses_no_setting() {
    for theirs in [
        "KEY=\"-----BEGIN KEY-----\nbGluZQ==\n-----END KEY-----\"",
        "JSON='{\n  \"a\": 1\n}'",
        "URL=postgres://${USER}:$(cat secret)@host/db#1",
        "GREETING=it's \"me",
        "OPEN=\"never closed",
        "spring.datasource.url=jdbc:h2:mem\nlog-level=debug\n[section]\n; comment\nport: 80",
        "source .env.local\nif [ -n \"$NAMESPACE\" ]; then\n  export PATH\nfi",
        "Platform settings\n=",
    ] {
        assert_eq!(shared(&format!("{theirs}\nNAMESPACE=\"ours\"")).namespace(), "ours", "{theirs}");
    }
    assert_eq!(shared("\0GITCRYPT\0\u{1}=\u{2}").namespace(), "brain-and-hands");
}

#[test]
fn a_setting_inside_another_value_is_ignored_with_a_warning() {
    let written = shared("TEXT='one\nNAMESPACE=inner\n'");
    assert_eq!(written.namespace(), "brain-and-hands");
    assert_eq!(written.warnings()[0], ".env:2: NAMESPACE is inside the quotes of an earlier line; ignored");
}

#[test]
fn one_warning_names_a_projects_keys() {
    let file = (0..10).map(|number| format!("K{number}=hunter2")).join("\n");
    let expected = ".env: K0, K1, K2, K3, K4, K5, K6, K7 and 2 more are not settings of bh; ignored";
    assert_eq!(shared(&file).warnings(), [expected]);
}

#[test]
fn a_shared_line_that_bh_cannot_use_stops_it_until_it_has_its_own_value() {
    for line in ["NAMESPACE=App/Models", "NAMESPACE=${APP}", "NAMESPACE: app", "NAMESPACES=a,b"] {
        assert!(shared(line).refusal().starts_with(".env:1: NAMESPACE"), "{line}");
        assert!(Written { environment: &[("NAMESPACE", "a")], ..shared("NAMESPCE=b") }.refusal().contains("did you"));
        assert_eq!(Written { own_file: Some("NAMESPACE=ours"), ..shared(line) }.namespace(), "ours");
        assert_eq!(shared(&format!("{line}\nBH_NAMESPACE=ours")).namespace(), "ours");
    }
}

#[test]
fn what_can_only_be_meant_for_bh_is_held_to_more() {
    assert_eq!(own("REGION=eu-west-1").refusal(), "bh.env:1: REGION is not a setting; did you mean AWS_REGION?");
    assert_eq!(own("no setting\nnor this").refusal(), "bh.env:1: expected KEY=value");
    assert_eq!(own("KUBECONFIG=a").warnings(), ["bh.env:1: KUBECONFIG is not a setting of bh; ignored"]);
    assert_eq!(shared("BH_REGION=a").refusal(), ".env:1: BH_REGION is not a setting; did you mean BH_AWS_REGION?");
    assert_eq!(shared("HANDS_MEM=1Gi").refusal(), ".env:1: HANDS_MEM is not a setting; did you mean HANDS_MEMORY?");
}

#[test]
fn only_a_prefixed_variable_can_be_misspelt() {
    let exported = |environment| Written { environment, ..Written::default() };
    let expected = "the environment: BH_NAMESPCE is not a setting; did you mean BH_NAMESPACE?";
    assert_eq!(exported(&[("BH_NAMESPCE", "a")]).refusal(), expected);
    assert_eq!(exported(&[("NAMESPCE", "a"), ("BH_LOG", "info"), ("BH_IMAGE", "a")]).namespace(), "brain-and-hands");
}

//! Which way new rules take, and what the plan says of them.

use super::RulesChange;
use super::delivery::rules_to_keep;
use crate::operator::install::desired::Desired;
use crate::operator::install::observe::Observed;
use crate::operator::install::plan::{self, Operation};
use crate::operator::install::resource::Resource;
use crate::operator::install::{finding, fixtures};
use crate::operator::reading::Reading;
use crate::operator::settings::Settings;
use crate::operator::target::rules::LiveRules;
use crate::shared::policy::DEFAULT;
use crate::shared::rules::{Rules, RulesInForce};

const STRICT: &str = "forbid (principal, action, resource);\n";
const ORDERS: &str = "HTTP_DESTINATIONS='https://orders.test credential=ORDERS'\nHTTP_CREDENTIAL_ORDERS";

fn running(rules: Rules, are_fixed: bool) -> Reading<LiveRules> {
    Reading::Present(LiveRules { in_force: RulesInForce { rules: Some(rules), fault: None }, are_fixed })
}

/// A running install whose template has this policy.
fn installed(settings: &Settings, policy: &str) -> Observed {
    let desired = Desired { policy: policy.into(), ..fixtures::desired(settings) };
    Observed { live_rules: running(desired.rules(), false), ..fixtures::healthy(&desired) }
}

fn wanting<'a>(settings: &'a Settings, policy: &str, observed: &Observed) -> Desired<'a> {
    let has_rules_secret = observed.object(Resource::Rules).is_some();
    let desired = Desired { policy: policy.into(), has_rules_secret, ..fixtures::desired(settings) };
    Desired { template_rules: rules_to_keep(&desired, observed), ..desired }
}

/// The install once `setup` has made it as desired, and the brain has the new rules.
fn after_setup(desired: &Desired) -> Observed {
    Observed { live_rules: running(desired.rules(), false), ..fixtures::healthy(desired) }
}

fn changed(desired: &Desired, observed: &Observed) -> Vec<Resource> {
    plan::setup(desired, observed).changes().iter().map(|step| step.resource).collect()
}

#[test]
fn a_new_policy_leaves_the_pod_alone_and_is_awaited() {
    let settings = fixtures::settings("");
    let observed = installed(&settings, DEFAULT);
    let desired = wanting(&settings, STRICT, &observed);
    assert_eq!(changed(&desired, &observed), [Resource::Rules]);
    assert!(matches!(plan::setup(&desired, &observed).steps().last().unwrap().operation, Operation::WaitForRules));

    let observed = after_setup(&desired);
    assert_eq!(changed(&wanting(&settings, STRICT, &observed), &observed), []);
    // The Secret outranks the template, so it must follow even a return to the template's policy.
    assert_eq!(changed(&wanting(&settings, DEFAULT, &observed), &observed), [Resource::Rules]);
}

#[test]
fn a_credential_comes_changes_and_goes_while_the_pod_stays() {
    let mut observed = installed(&fixtures::settings(""), DEFAULT);
    for lines in [format!("{ORDERS}='Key: first-key'"), format!("{ORDERS}='Key: second-key'"), String::new()] {
        let settings = fixtures::settings(&lines);
        let desired = wanting(&settings, DEFAULT, &observed);
        let mut changed = changed(&desired, &observed);
        changed.sort();
        assert_eq!(changed, [Resource::HttpCredentials, Resource::Rules], "{lines}");
        observed = after_setup(&desired);
    }
}

#[test]
fn the_template_takes_the_rules_if_it_changes_anyway_or_the_brain_is_an_older_one() {
    let settings = fixtures::settings("");
    let mut observed = installed(&settings, DEFAULT);
    let logging = fixtures::settings("BRAIN_LOG=debug");
    let desired = wanting(&logging, STRICT, &observed);
    assert_eq!(desired.template_rules, None);
    assert_eq!(changed(&desired, &observed), [Resource::Brain]);

    observed.live_rules = running(Rules::with_policy(DEFAULT), true);
    assert_eq!(changed(&wanting(&settings, STRICT, &observed), &observed), [Resource::Brain]);
}

#[test]
fn a_right_secret_is_not_enough_while_the_brain_is_not_seen_to_apply_it() {
    let settings = fixtures::settings("");
    let desired = wanting(&settings, STRICT, &installed(&settings, DEFAULT));
    let state_with = |live_rules| {
        let observed = Observed { live_rules, ..fixtures::healthy(&desired) };
        let findings = finding::detect_drift(&desired, &observed);
        let state = &findings.iter().find(|finding| finding.resource == Resource::Rules).unwrap().state;
        format!("{} {}", state.name(), state.detail())
    };
    assert_eq!(state_with(running(desired.rules(), false)), "present ");
    assert_eq!(state_with(running(Rules::with_policy(DEFAULT), false)), "drifted the brain has another policy");
    assert_eq!(state_with(Reading::Undetermined("exec failed".into())), "undetermined exec failed");
    let in_force = RulesInForce { rules: None, fault: Some("bad JSON".into()) };
    let unreadable = Reading::Present(LiveRules { in_force, are_fixed: false });
    assert_eq!(state_with(unreadable), "drifted the brain cannot apply its rules: bad JSON");
}

#[test]
fn the_change_is_from_the_policy_in_the_secret_and_not_the_templates() {
    let settings = fixtures::settings("");
    let strict = wanting(&settings, STRICT, &installed(&settings, DEFAULT));
    let observed = Observed { live_rules: Reading::Absent, ..fixtures::healthy(&strict) };
    assert!(RulesChange::of(&strict, &observed).is_none());

    let removal = RulesChange::of(&wanting(&settings, DEFAULT, &observed), &observed).unwrap();
    assert!(removal.text().contains(&format!("\n-{STRICT}")), "{}", removal.text());
    assert!(removal.warning().is_some());
}

#[test]
fn an_agent_with_another_model_is_delivered_and_announced() {
    let with_model = |model| fixtures::settings_with(&format!("[agents.codex]\nmodel = '{model}'"));
    let observed = installed(&with_model("small"), DEFAULT);
    let settings = with_model("large");
    let desired = wanting(&settings, DEFAULT, &observed);
    assert_eq!(changed(&desired, &observed), [Resource::Rules]);
    let change = RulesChange::of(&desired, &observed).unwrap();
    assert!(change.text().contains("large"), "{}", change.text());
}

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::json;

use super::step::StepId;
use super::{Action, Plan, Scope, cleanup, setup};
use crate::operator::aws::Tags;
use crate::operator::install::activity::Activity;
use crate::operator::install::desired::{Desired, Token};
use crate::operator::install::fixtures::{self, aws, object, present};
use crate::operator::install::observe::Observed;
use crate::operator::install::resource::Resource;
use crate::operator::reading::Reading;
use crate::operator::settings::Settings;
use crate::operator::target::tags;
use crate::shared::kube::SandboxClaim;
use crate::shared::names;
use crate::shared::role::RoleName;

/// Each step with its prerequisites and its writes.
fn outline(plan: &Plan) -> String {
    let name = |id: &StepId| json!(id).as_str().unwrap().to_owned();
    let mut lines = Vec::new();
    for step in plan.steps() {
        lines.push(format!(
            "{}: {} after [{}]",
            name(&step.id),
            step.action.verb(),
            step.after.iter().map(name).join(", ")
        ));
        lines.extend(step.writes.iter().map(|write| format!("    {} {}", write.call, write.object)));
    }
    lines.join("\n")
}

fn cleanup_all(settings: &Settings, observed: &Observed) -> Plan {
    cleanup(settings, observed, &Reading::Absent, Scope::Everything)
}

fn changed(plan: &Plan) -> Vec<Resource> {
    plan.changes().iter().map(|step| step.resource).collect()
}

fn claim(labels: BTreeMap<String, String>) -> SandboxClaim {
    let claim = json!({"metadata": {"name": "one", "labels": labels}, "spec": {"warmPoolRef": {"name": "hands-pool"}}});
    serde_json::from_value(claim).unwrap()
}

/// The install as the blueprint's scripts leave it.
fn blueprint(desired: &Desired) -> Observed {
    let mut observed = fixtures::healthy(desired);
    for reading in observed.objects.values_mut() {
        if let Reading::Present(object) = reading {
            object.metadata.labels = None;
        }
    }
    let managed = BTreeMap::from([(names::MANAGED_BY_LABEL.into(), names::PRODUCT.into())]);
    object(&mut observed, Resource::Namespace).metadata.labels = Some(managed);
    let aws = aws(&mut observed);
    present(&mut aws.role.reading).tags.remove(names::INSTALL);
    present(&mut aws.repository.as_mut().unwrap().reading).tags.remove(names::INSTALL);
    present(&mut aws.association).tags.clear();
    observed.blueprint_neighbours = Reading::Present(Vec::new());
    observed
}

#[test]
fn a_first_setup_creates_everything_and_probes_enforcement_before_the_brain() {
    let settings = fixtures::settings("NETWORK_POLICY_ENFORCER=other");
    let mut desired = Desired { token: Token::Missing, ..fixtures::desired(&settings) };
    desired.image.pinned = Reading::Absent;
    let plan = setup(&desired, &fixtures::absent());
    assert!(plan.mints_token());
    insta::assert_snapshot!(outline(&plan));
}

#[test]
fn only_the_sandboxes_of_a_preset_wait_for_the_brains_image() {
    let settings = fixtures::settings_with("[agents.claude-sandboxed]\n[agents.own]\ncommand = ['cat']");
    let mut desired = fixtures::desired(&settings);
    desired.image.pinned = Reading::Absent;
    let mut observed = fixtures::absent();
    let resources = Resource::objects("ns", settings.role_names()).into_iter();
    observed.objects = resources.map(|(resource, _)| (resource, Reading::Absent)).collect();
    let plan = setup(&desired, &observed);
    let waits_for_image = |role: &str| {
        let role = role.parse().unwrap();
        let admission = plan.steps().iter().find(|step| step.id == StepId::HandsAdmitted(role)).unwrap();
        assert!(plan.change(Resource::Template(role)).unwrap().after.contains(&admission.id));
        admission.after.contains(&StepId::Change(Resource::Image))
    };
    assert!(waits_for_image("agent-claude-sandboxed"));
    assert!(!waits_for_image("agent-own"));
}

#[test]
fn a_healthy_install_needs_only_the_waits() {
    let settings = fixtures::settings("NETWORK_POLICY_ENFORCER=other");
    let desired = fixtures::desired(&settings);
    let plan = setup(&desired, &fixtures::healthy(&desired));
    assert_eq!(changed(&plan), []);
    assert_eq!(
        plan.waits().iter().map(|step| step.id).collect_vec(),
        [StepId::PoolReady(RoleName::DEFAULT), StepId::BrainReady]
    );
}

#[test]
fn a_repair_shows_each_replacement_and_takeover() {
    let settings = fixtures::settings("");
    let mut desired = fixtures::desired(&settings);
    desired.image.built_tag = None;
    desired.image.pull_secret = Some("{}".into());
    let mut observed = fixtures::healthy(&desired);
    desired.image.pull_secret = None;
    object(&mut observed, Resource::RoleBinding).data["roleRef"]["name"] = json!("another");
    fixtures::mark_edited(object(&mut observed, Resource::Pool(RoleName::DEFAULT)));
    aws(&mut observed).role.reading = Reading::Absent;
    let plan = setup(&desired, &observed);
    assert!(!plan.mints_token());
    insta::assert_snapshot!(format!("{}\n\n{}", plan.text(), outline(&plan)));
}

#[test]
fn a_rotation_changes_the_token_and_all_that_holds_it() {
    let settings = fixtures::settings("");
    let installed = fixtures::desired(&settings);
    let plan = setup(&Desired { token: Token::Rotated, ..installed.clone() }, &fixtures::healthy(&installed));
    assert_eq!(
        changed(&plan),
        [Resource::Token, Resource::Template(RoleName::DEFAULT), Resource::Pool(RoleName::DEFAULT), Resource::Brain]
    );
    assert!(plan.changes().iter().all(|step| step.action == Action::Update && step.reason == "the token is rotated"));
    assert!(plan.mints_token());
}

#[test]
fn a_live_install_is_changed_after_the_build_and_a_wait_and_its_brain_after_another() {
    let settings = fixtures::settings("NETWORK_POLICY_ENFORCER=other");
    let installed = fixtures::desired(&settings);
    let mut desired = Desired { token: Token::Rotated, ..installed.clone() };
    desired.image.pinned = Reading::Absent;
    let plan = setup(&desired, &fixtures::healthy(&installed));
    assert!(plan.interrupts_work());
    insta::assert_snapshot!(outline(&plan.after_waiting_for(&Activity::default())));

    let adoption = setup(&installed, &blueprint(&installed)).after_waiting_for(&Activity::default());
    assert_eq!(adoption.steps().last().unwrap().resource, Resource::Namespace);
}

#[test]
fn an_adoption_marks_the_namespace_last() {
    let settings = fixtures::settings("");
    let desired = fixtures::desired(&settings);
    let plan = setup(&desired, &blueprint(&desired));
    assert_eq!(plan.steps().last().unwrap().resource, Resource::Namespace);
    insta::assert_snapshot!(outline(&plan));
}

#[test]
fn cleanup_waits_for_the_pods_before_it_deletes_what_confines_them() {
    let settings = fixtures::settings("");
    let mut observed = fixtures::healthy(&fixtures::desired(&settings));
    observed.claims = Reading::Present(vec![claim(names::install_labels("ns"))]);
    insta::assert_snapshot!(outline(&cleanup_all(&settings, &observed)));
    assert!(cleanup_all(&settings, &fixtures::absent()).steps().is_empty());
}

#[test]
fn somebody_elses_claim_keeps_the_template_and_is_not_waited_for() {
    let settings = fixtures::settings("");
    let mut observed = fixtures::healthy(&fixtures::desired(&settings));
    observed.claims = Reading::Present(vec![claim(BTreeMap::new())]);
    let plan = cleanup(&settings, &observed, &Reading::Present(vec!["SandboxClaim one".into()]), Scope::Everything);
    let kept = plan.obstacles.iter().map(|finding| finding.resource).collect_vec();
    assert_eq!(kept, [Resource::Template(RoleName::DEFAULT), Resource::Namespace]);
    assert!(plan.waits().is_empty());
    assert!(plan.change(Resource::Brain).is_some());
}

#[test]
fn a_blueprints_role_that_a_neighbour_may_share_stays_with_its_namespace() {
    let settings = fixtures::settings("");
    let mut observed = blueprint(&fixtures::desired(&settings));
    let deleted = |observed: &Observed| {
        [Resource::IamRole, Resource::Namespace]
            .map(|resource| cleanup_all(&settings, observed).change(resource).is_some())
    };
    assert_eq!(deleted(&observed), [true, true]);
    observed.blueprint_neighbours = Reading::Present(vec!["twin".into()]);
    assert_eq!(deleted(&observed), [false, false]);
}

#[test]
fn what_appears_after_a_confirmation_is_reported_as_left_unless_it_is_a_claim() {
    let settings = fixtures::settings("");
    let mut later = fixtures::healthy(&fixtures::desired(&settings));
    let mut earlier = later.clone();
    aws(&mut earlier).role.reading = Reading::Absent;
    later.claims = Reading::Present(vec![claim(names::install_labels("ns"))]);
    let plan = cleanup(&settings, &later, &Reading::Absent, Scope::Agreed(&cleanup_all(&settings, &earlier)));
    let kept = plan.obstacles.iter().map(|finding| finding.resource).collect_vec();
    assert_eq!(kept, [Resource::IamRole, Resource::Namespace]);
    assert!(kept.iter().all(|&resource| plan.change(resource).is_none()));
    assert!(plan.change(Resource::Claims).is_some() && plan.change(Resource::Brain).is_some());
}

#[test]
fn the_sandbox_of_a_run_is_looked_for_before_any_claim_goes_though_runs_and_brain_are_off() {
    let settings = fixtures::settings("");
    let mut observed = fixtures::healthy(&fixtures::desired(&settings));
    let mut labels = names::install_labels("ns");
    labels.insert(names::SESSION_LABEL.into(), "20300131-120000-19b25856".into());
    observed.claims = Reading::Present(vec![claim(labels)]);
    observed.objects.insert(Resource::Brain, Reading::Absent);
    let plan = cleanup_all(&settings, &observed);
    let deletion = plan.change(Resource::Claims).unwrap();
    assert!(deletion.after.contains(&StepId::Change(Resource::Runs)));
    assert_eq!(deletion.reason, "");
}

#[test]
fn what_was_never_read_permits_no_step() {
    let settings = fixtures::settings("");
    let desired = fixtures::desired(&settings);
    let unread = Observed::default();
    let unsearched = cleanup(&settings, &fixtures::healthy(&desired), &Reading::default(), Scope::Everything);
    for plan in [setup(&desired, &unread), cleanup_all(&settings, &unread), unsearched] {
        assert!(plan.is_undetermined() && plan.steps().is_empty());
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Case {
    Healthy,
    Missing,
    Unmarked,
    AnotherInstalls,
    Unread,
}

impl Case {
    fn random(rng: &mut fastrand::Rng) -> Self {
        match rng.u8(..24) {
            0 => Self::Unmarked,
            1 => Self::AnotherInstalls,
            2 => Self::Unread,
            3..13 => Self::Missing,
            _ => Self::Healthy,
        }
    }

    /// `marks` finds the labels or tags of what was read, and `others` are those of another install.
    fn apply<T>(self, reading: &mut Reading<T>, marks: fn(&mut T) -> &mut Tags, others: Tags) {
        match self {
            Self::Healthy => {}
            Self::Missing => *reading = Reading::Absent,
            Self::Unmarked => marks(present(reading)).clear(),
            Self::AnotherInstalls => *marks(present(reading)) = others,
            Self::Unread => *reading = Reading::Undetermined("403".into()),
        }
    }
}

fn spoil(observed: &mut Observed, resource: Resource, case: Case) {
    let others = tags("us-west-2/c/other");
    match resource {
        Resource::IamRole => case.apply(&mut aws(observed).role.reading, |role| &mut role.tags, others),
        Resource::Association => case.apply(&mut aws(observed).association, |found| &mut found.tags, others),
        Resource::Repository => {
            case.apply(&mut aws(observed).repository.as_mut().unwrap().reading, |found| &mut found.tags, others);
        }
        _ => {
            let reading = observed.objects.get_mut(&resource).unwrap();
            case.apply(reading, |object| object.metadata.labels.as_mut().unwrap(), names::install_labels("other"));
        }
    }
}

#[test]
fn no_plan_touches_what_is_foreign_or_follows_a_failed_read() {
    let settings = fixtures::settings("");
    let desired = fixtures::desired(&settings);
    let healthy = fixtures::healthy(&desired);
    let parts = changed(&cleanup_all(&settings, &healthy));
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let cases: BTreeMap<Resource, Case> = parts.iter().map(|&part| (part, Case::random(&mut rng))).collect();
        let having = |wanted: &[Case]| cases.keys().copied().filter(|part| wanted.contains(&cases[part])).collect_vec();
        let foreign = having(&[Case::Unmarked, Case::AnotherInstalls]);
        let has_unread = !having(&[Case::Unread]).is_empty();
        let mut observed = healthy.clone();
        for (&part, &case) in &cases {
            spoil(&mut observed, part, case);
        }

        let forwards = setup(&desired, &observed);
        let backwards = cleanup_all(&settings, &observed);
        assert!(changed(&backwards).iter().all(|part| cases[part] == Case::Healthy), "seed {seed}");
        assert_eq!([forwards.is_undetermined(), backwards.is_undetermined()], [has_unread; 2], "seed {seed}");
        if foreign.is_empty() && !has_unread {
            for part in having(&[Case::Missing]) {
                assert_eq!(forwards.change(part).unwrap().action, Action::Create, "seed {seed}");
            }
            assert_eq!(changed(&backwards).into_iter().sorted().collect_vec(), having(&[Case::Healthy]), "seed {seed}");
        } else {
            assert!(forwards.steps().is_empty() && !forwards.obstacles.is_empty(), "seed {seed}");
            assert!(!backwards.obstacles.is_empty(), "seed {seed}");
            assert!(!has_unread || backwards.steps().is_empty(), "seed {seed}");
        }
        if foreign.iter().any(|part| part.is_object()) {
            assert!(backwards.change(Resource::Namespace).is_none(), "seed {seed}");
        }
    }
}

fn with_roles(toml: &str) -> Settings {
    Settings::from_files("CLUSTER_NAME=c\nNAMESPACE=ns", toml).unwrap()
}

fn reader() -> RoleName {
    "reader".parse().unwrap()
}

fn claim_of_reader() -> SandboxClaim {
    let mut claim = claim(names::install_labels("ns"));
    claim.spec.warm_pool_ref.name = reader().pool();
    claim
}

#[test]
fn a_role_that_has_gone_loses_its_rules_then_its_pool_and_last_its_template() {
    let installed = with_roles("[roles.reader]");
    let observed = fixtures::healthy(&fixtures::desired(&installed));
    let settings = with_roles("");
    let desired =
        Desired { template_rules: Some(fixtures::desired(&installed).rules()), ..fixtures::desired(&settings) };
    insta::assert_snapshot!(outline(&setup(&desired, &observed)));
}

#[test]
fn the_template_of_a_role_that_has_gone_stays_for_its_last_sandbox() {
    let mut observed = fixtures::healthy(&fixtures::desired(&with_roles("[roles.reader]")));
    observed.claims = Reading::Present(vec![claim_of_reader()]);
    let settings = with_roles("");
    let plan = setup(&fixtures::desired(&settings), &observed);
    assert_eq!(changed(&plan), [Resource::Brain, Resource::Pool(reader())]);

    observed.claims = Reading::Undetermined("refused".into());
    assert!(setup(&fixtures::desired(&settings), &observed).steps().is_empty());
}

#[test]
fn somebody_elses_template_with_a_roles_name_is_never_written() {
    let declared = with_roles("[roles.reader]");
    let mut observed = fixtures::healthy(&fixtures::desired(&declared));
    for resource in [Resource::Template(reader()), Resource::Pool(reader())] {
        object(&mut observed, resource).metadata.labels = None;
    }
    assert_eq!(setup(&fixtures::desired(&declared), &observed).obstacles.len(), 2);
    let undeclared = with_roles("");
    assert_eq!(changed(&setup(&fixtures::desired(&undeclared), &observed)), [Resource::Brain]);
    assert!(!changed(&cleanup_all(&undeclared, &observed)).iter().any(|resource| resource.role() == Some(reader())));
}

#[test]
fn cleanup_removes_the_roles_that_it_finds_whatever_the_settings_say() {
    let mut observed = fixtures::healthy(&fixtures::desired(&with_roles("[roles.reader]")));
    observed.claims = Reading::Present(vec![claim_of_reader()]);
    insta::assert_snapshot!(outline(&cleanup_all(&with_roles(""), &observed)));
}

use std::collections::BTreeMap;

use serde_json::json;

use super::*;
use crate::operator::aws::{Association, Profile, Repository, Role, Tags};
use crate::operator::install::observe::InAws;
use crate::operator::target::tags;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Case {
    Healthy,
    Missing,
    Unmarked,
    Others,
    Unread,
}

const PARTS: [Resource; 11] = {
    use Resource::*;
    [Namespace, Repository, IamRole, Association, ServiceAccount, Role, RoleBinding, Token, Template, Pool, Brain]
};

fn desired(settings: &Settings) -> Desired<'_> {
    let profile = Profile { arn: "profile".into(), models: vec!["model".into()], invoked_as: "id".into() };
    Desired {
        profile: Some(profile),
        image: Some("image".into()),
        token: Some("token".into()),
        ..Desired::new(settings, &Observed::default())
    }
}

fn reading<T>(case: Case, value: T) -> Reading<T> {
    match case {
        Case::Missing => Reading::Absent,
        Case::Unread => Reading::Undetermined("403".into()),
        _ => Reading::Present(value),
    }
}

fn world(desired: &Desired, cases: &BTreeMap<Resource, Case>) -> Observed {
    let tagged = |resource| match cases[&resource] {
        Case::Unmarked => Tags::new(),
        Case::Others => tags("us-west-2/c/other"),
        _ => tags("us-west-2/c/ns"),
    };
    let object = |resource: Resource| {
        let mut manifest = desired.manifest(resource)?;
        match cases[&resource] {
            Case::Unmarked => manifest["metadata"]["labels"] = json!({}),
            Case::Others => manifest["metadata"]["labels"] = names::labels("other"),
            _ => {}
        }
        Some((resource, reading(cases[&resource], manifest)))
    };
    let policy = desired.profile.as_ref().map(crate::operator::install::desired::invoke_policy);
    let role =
        Role { arn: "role".into(), tags: tagged(Resource::IamRole), trust: desired.trust(), policy, ..Role::default() };
    let association =
        Association { role_arn: "role".into(), tags: tagged(Resource::Association), ..Association::default() };
    let repository = Repository { arn: "repository".into(), uri: "uri".into(), tags: tagged(Resource::Repository) };
    let aws = InAws {
        role: reading(cases[&Resource::IamRole], role),
        association: reading(cases[&Resource::Association], association),
        repository: Some(reading(cases[&Resource::Repository], repository)),
        ..InAws::default()
    };
    Observed { objects: PARTS.into_iter().filter_map(object).collect(), aws: Some(aws), ..Observed::default() }
}

fn settings() -> Settings {
    Settings::from_file("CLUSTER_NAME=c\nNAMESPACE=ns").unwrap()
}

fn resources(plan: &Plan) -> Vec<Resource> {
    plan.steps.iter().map(|step| step.resource).collect()
}

fn everywhere(case: Case) -> BTreeMap<Resource, Case> {
    PARTS.into_iter().map(|resource| (resource, case)).collect()
}

#[test]
fn setup_walks_forwards_cleanup_backwards_and_a_healthy_install_needs_nothing() {
    let settings = settings();
    let desired = desired(&settings);
    let (empty, healthy) = (world(&desired, &everywhere(Case::Missing)), world(&desired, &everywhere(Case::Healthy)));
    assert_eq!(resources(&setup(&assess(&desired, &empty, None), &desired)), PARTS);
    assert_eq!(setup(&assess(&desired, &healthy, None), &desired), Plan::default());
    assert_eq!(resources(&cleanup(&settings, &healthy, &Reading::Absent)), PARTS.into_iter().rev().collect::<Vec<_>>());
    assert_eq!(cleanup(&settings, &empty, &Reading::Absent), Plan::default());
}

#[test]
fn no_plan_touches_what_is_foreign_or_follows_a_failed_read() {
    let settings = settings();
    let desired = desired(&settings);
    for seed in 0..600 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut pick = || {
            [Case::Unmarked, Case::Others, Case::Unread].get(rng.usize(..24)).copied().unwrap_or(if rng.bool() {
                Case::Healthy
            } else {
                Case::Missing
            })
        };
        let cases: BTreeMap<Resource, Case> = PARTS.into_iter().map(|resource| (resource, pick())).collect();
        let having = |wanted: &[Case]| {
            PARTS.into_iter().filter(|resource| wanted.contains(&cases[resource])).collect::<Vec<_>>()
        };
        let (foreign, unread) = (having(&[Case::Unmarked, Case::Others]), having(&[Case::Unread]));
        let observed = world(&desired, &cases);
        let (forwards, backwards) =
            (setup(&assess(&desired, &observed, None), &desired), cleanup(&settings, &observed, &Reading::Absent));
        assert!(backwards.steps.iter().all(|step| cases[&step.resource] == Case::Healthy), "seed {seed}");
        assert_eq!(
            (forwards.is_undetermined(), backwards.is_undetermined()),
            (!unread.is_empty(), !unread.is_empty()),
            "seed {seed}"
        );
        if foreign.is_empty() && unread.is_empty() {
            let created: Vec<Resource> =
                forwards.steps.iter().filter(|step| step.action == Action::Create).map(|step| step.resource).collect();
            assert_eq!(created, having(&[Case::Missing]), "seed {seed}");
            assert_eq!(backwards.steps.len(), having(&[Case::Healthy]).len(), "seed {seed}");
        } else {
            assert!(
                forwards.steps.is_empty() && !forwards.obstacles.is_empty() && !backwards.obstacles.is_empty(),
                "seed {seed}"
            );
            assert!(unread.is_empty() || backwards.steps.is_empty(), "seed {seed}");
        }
        if foreign.iter().any(|resource| resource.object("").is_some()) {
            assert!(backwards.step(Resource::Namespace).is_none(), "seed {seed}");
        }
    }
}

#[test]
fn the_blueprints_tag_counts_only_beside_its_own_lone_namespace() {
    let settings = settings();
    let mut observed = world(&desired(&settings), &everywhere(Case::Unmarked));
    let Some(InAws { role: Reading::Present(role), .. }) = &mut observed.aws else { unreachable!() };
    role.tags.insert(names::MANAGED_BY_TAG.into(), names::PRODUCT.into());
    let removes_role =
        |observed: &Observed| cleanup(&settings, observed, &Reading::Absent).step(Resource::IamRole).is_some();
    assert!(!removes_role(&observed));
    observed.objects.insert(
        Resource::Namespace,
        Reading::Present(json!({"metadata": {"labels": {names::MANAGED_BY_LABEL: names::PRODUCT}}})),
    );
    assert!(removes_role(&observed));
    observed.blueprint_neighbours = Reading::Present(vec!["twin".into()]);
    assert!(!removes_role(&observed));
}

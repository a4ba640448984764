//! Installs in known states, for tests of the pure parts.

use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::desired::{Desired, DesiredImage, Token, role_rules};
use super::observe::{AwsResources, Named, Observed};
use super::profiles::Profiles;
use super::resource::Resource;
use crate::operator::aws::{Association, Profile, Repository, Role};
use crate::operator::reading::Reading;
use crate::operator::settings::Settings;
use crate::operator::target::{install_id, tags};
use crate::shared::role::RoleName;

/// The install in the namespace `ns` of the EKS cluster `c`, with these further lines of `.env`.
pub fn settings(more: &str) -> Settings {
    Settings::from_file(&format!("CLUSTER_NAME=c\nNAMESPACE=ns\n{more}")).unwrap()
}

/// The usual settings, with a bh.toml that holds `tables`.
pub fn settings_with(tables: &str) -> Settings {
    Settings::from_files("CLUSTER_NAME=c\nNAMESPACE=ns\n", tables).unwrap()
}

pub fn profiles() -> Profiles {
    let of_install =
        Profile { arn: "arn:profile".into(), models: vec!["arn:model".into()], invoked_as: "profile-id".into() };
    Profiles { of_install, of_agents: Vec::new() }
}

/// What is desired of an install that has its token and its image.
pub fn desired(settings: &Settings) -> Desired<'_> {
    let pinned = Reading::Present("registry.test/ns:tag@sha256:00".into());
    Desired {
        cluster_arn: "arn:cluster".into(),
        profiles: Some(profiles()),
        image: DesiredImage { built_tag: Some("tag".into()), pinned, pull_secret: None },
        token: Token::Known("token".into()),
        repository: Some("ns".into()),
        roles: role_rules(settings).unwrap(),
        ..Desired::new(settings, &Observed::default())
    }
}

/// Every read has succeeded, and has found nothing.
pub fn absent() -> Observed {
    let repository = Named::new("ns", Reading::Absent);
    let aws = AwsResources::new(Named::new("ns-brain", Reading::Absent), Reading::Absent, Some(repository));
    Observed {
        objects: Resource::objects("ns", [RoleName::DEFAULT])
            .into_iter()
            .map(|(resource, _)| (resource, Reading::Absent))
            .collect(),
        aws: Some(aws),
        pods: Reading::Present(Vec::new()),
        warm_sandboxes: Reading::Present(Vec::new()),
        claims: Reading::Present(Vec::new()),
        probe_namespaces: Reading::Present(Vec::new()),
        blueprint_neighbours: Reading::default(),
        live_rules: Reading::Absent,
        previews: Default::default(),
        warm_samples: Default::default(),
    }
}

/// The install as `setup` leaves it.
pub fn healthy(desired: &Desired) -> Observed {
    let mut observed = absent();
    for resource in Resource::all(desired.settings.role_names()) {
        if let Some(manifest) = desired.manifest(resource) {
            let mut object = manifest.object().unwrap();
            object.metadata.uid = Some("observed".into());
            observed.objects.insert(resource, Reading::Present(object));
        }
    }
    let tags = tags(&install_id(desired.settings));
    let aws = aws(&mut observed);
    aws.role.reading = Reading::Present(Role {
        arn: "arn:role".into(),
        tags: tags.clone(),
        trust: desired.trust_policy(),
        policy: desired.role_policy(),
        ..Role::default()
    });
    aws.association = Reading::Present(Association {
        id: "a-1".into(),
        role_arn: "arn:role".into(),
        tags: tags.clone(),
        ..Association::default()
    });
    let repository = Repository { arn: "arn:repository".into(), uri: "registry.test/ns".into(), tags };
    aws.repository = Some(Named::new("ns", Reading::Present(repository)));
    observed
}

pub fn aws(observed: &mut Observed) -> &mut AwsResources {
    observed.aws.as_mut().unwrap()
}

pub fn present<T>(reading: &mut Reading<T>) -> &mut T {
    let Reading::Present(found) = reading else { panic!("the fixture lacks it") };
    found
}

pub fn object(observed: &mut Observed, resource: Resource) -> &mut DynamicObject {
    present(observed.objects.get_mut(&resource).unwrap())
}

/// Records that someone has changed the object's spec by hand.
pub fn mark_edited(object: &mut DynamicObject) {
    let entry = json!({"manager": "kubectl-edit", "operation": "Update", "fieldsV1": {"f:spec": {"f:paused": {}}}});
    object.metadata.managed_fields = Some(vec![serde_json::from_value(entry).unwrap()]);
}

pub fn warm_sandbox(template: &Value) -> DynamicObject {
    let spec = json!({"podTemplate": template["spec"]["podTemplate"]});
    serde_json::from_value(json!({"metadata": {"name": "hands-pool-1"}, "spec": spec})).unwrap()
}

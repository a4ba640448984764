//! What is not this install's survives `setup` and `cleanup` untouched, and what the blueprint made is adopted.

use serde_json::{Value, json};

use crate::mock::account::Tags;
use crate::mock::fault::{Effect, Fault};
use crate::mock::world::World;
use crate::support::fixtures::{
    self, PUBLISHED_IMAGE, WRITING_COMMANDS, add_repository, add_role, assert_cleans_up, assert_healthy,
    blueprint_tags, install_labels, install_tags, leftovers, live, namespace, object, our_tags, role_policy,
    wide_policy,
};
use crate::support::{NAMESPACE, ROLE, TestContext, assert_snapshot};

/// With a published image, neither command has an ECR repository of ours to create or delete.
fn without_ecr() -> TestContext {
    let mut context = TestContext::new();
    context.set("BRAIN_IMAGE", PUBLISHED_IMAGE);
    context
}

fn foreign_labels() -> [Value; 2] {
    [json!({}), install_labels("another")]
}

#[track_caller]
fn assert_both_commands_refuse(context: &TestContext, title: &str) {
    for command in WRITING_COMMANDS {
        context.bh(command).exits_without_writes(1).assert_says(title);
    }
}

#[test]
fn a_refusal_names_each_obstacle_and_says_why() {
    let context = without_ecr();
    context.world().put(namespace(json!({"app.kubernetes.io/managed-by": "Helm"})));
    add_role(&mut context.world(), ROLE, install_tags("us-west-2", "another"));
    assert_snapshot("ownership_refusal", context.text_and_json(&["setup", "cleanup --dry-run", "cleanup --yes"]));
}

#[test]
fn a_foreign_namespace_is_refused() {
    for labels in foreign_labels() {
        let context = without_ecr();
        context.world().put(namespace(labels));
        for object in fixtures::unlabelled_objects() {
            context.world().put(object);
        }
        assert_both_commands_refuse(&context, "Namespace brain-and-hands");
    }
}

#[test]
fn a_foreign_object_under_any_of_our_names_is_refused() {
    for labels in foreign_labels() {
        for mut foreign in fixtures::unlabelled_objects() {
            let context = without_ecr();
            let title = format!("{} {}", foreign["kind"], foreign["metadata"]["name"]).replace('"', "");
            foreign["metadata"]["labels"] = labels.clone();
            context.world().put(namespace(install_labels(NAMESPACE)));
            context.world().put(foreign);
            assert_both_commands_refuse(&context, &title);
        }
    }
}

#[test]
fn a_foreign_aws_resource_is_refused() {
    type Add = fn(&mut World, Tags);
    let kinds: [(&str, Add); 3] = [
        ("IAM role", |world, tags| drop(add_role(world, ROLE, tags))),
        ("ECR repository", add_repository),
        ("Pod Identity association", |world, tags| {
            let role = add_role(world, "theirs", Tags::new());
            world.account.associate(NAMESPACE, &role, tags);
        }),
    ];
    for (kind, add) in kinds {
        for tags in [Tags::new(), install_tags("us-west-2", "another"), blueprint_tags()] {
            let mut context = TestContext::new();
            context.use_mock_docker();
            add(&mut context.world(), tags);
            assert_both_commands_refuse(&context, &format!("{kind} {NAMESPACE}"));
            let states = context.bh("status --output json").succeeds().states();
            assert_eq!(states.values().filter(|state| *state == "foreign").count(), 1, "{states:?}");
        }
    }
}

#[test]
fn the_same_namespace_in_another_region_or_cluster_is_another_install() {
    for (setting, elsewhere) in [("AWS_REGION", "us-east-1"), ("CLUSTER_NAME", "other")] {
        let mut context = without_ecr();
        add_role(&mut context.world(), ROLE, our_tags());
        context.set(setting, elsewhere);
        assert_both_commands_refuse(&context, &format!("IAM role {ROLE}"));
    }
}

#[test]
fn an_add_ons_association_is_refused() {
    let context = without_ecr();
    let role = add_role(&mut context.world(), "theirs", Tags::new());
    let add_on = "arn:aws:eks:us-west-2:111122223333:addon/demo/metrics/1";
    context.world().account.associate(NAMESPACE, &role, our_tags()).owner_arn = Some(add_on.into());
    assert_both_commands_refuse(&context, add_on);
}

#[test]
fn a_role_that_gained_policies_is_refused_by_their_names_on_any_page() {
    let context = without_ecr();
    let mut world = context.world();
    add_role(&mut world, ROLE, our_tags());
    let role = world.account.role(ROLE);
    role.inline_policies.extend(["inline-1", "inline-2"].map(|name| (name.to_owned(), wide_policy())));
    role.attached_policies =
        vec!["arn:aws:iam::aws:policy/attached-1".into(), "arn:aws:iam::aws:policy/attached-2".into()];
    role.instance_profiles = vec!["machine".into()];
    drop(world);
    for command in WRITING_COMMANDS {
        let output = context.bh(command).exits_without_writes(1);
        for name in ["inline-1", "inline-2", "attached-1", "attached-2", "machine"] {
            output.assert_says(name);
        }
    }
}

#[test]
fn what_appears_between_the_plan_and_the_write_is_not_taken() {
    let their_role = Effect::race(|world| drop(add_role(world, ROLE, Tags::new())));
    let their_token = Effect::race(|world| {
        world.put(object("v1", "Secret", "hands-token", json!({"data": {"token": "dGhlaXJz"}})));
    });
    let their_brain = Effect::race(|world| world.put(fixtures::unlabelled_objects().pop().unwrap()));
    let cases = [
        (Fault::at("CreateRole", their_role), "PutRolePolicy"),
        (Fault::at("CREATE secrets/hands-token", their_token), "APPLY sandboxtemplates/hands"),
        (Fault::at("CreatePodIdentityAssociation", their_brain), "APPLY deployments/brain"),
    ];
    for (race, forbidden) in cases {
        let output = fixtures::with_image().bh("setup").fault(race).exits(1);
        output.assert_says("appeared meanwhile and is not ours");
        assert!(!output.writes().contains(&forbidden), "{forbidden}");
    }
}

#[test]
fn others_objects_keep_the_namespace_while_the_rest_goes() {
    let context = fixtures::installed();
    context.world().put(object("v1", "ConfigMap", "notes", json!({})));
    context.world().put(object("v1", "Secret", "model-key", json!({})));
    let theirs = || [live(&context, "configmaps", "notes"), live(&context, "secrets", "model-key")];
    let before = theirs();

    context.bh("cleanup --yes").exits(1).assert_says("ConfigMap notes").assert_says("Secret model-key");
    assert_eq!(theirs(), before);
    assert_eq!(leftovers(&context), ["namespace", "configmaps/notes", "secrets/model-key"]);

    context.world().cluster.delete("configmaps", NAMESPACE, "notes");
    context.world().cluster.delete("secrets", NAMESPACE, "model-key");
    assert_cleans_up(&context);
}

#[test]
fn what_an_unknown_controller_owns_keeps_the_namespace() {
    let context = without_ecr();
    let owner = json!({"apiVersion": "databases.test/v1", "kind": "Database", "name": "orders", "uid": "1"});
    context.world().put(namespace(install_labels(NAMESPACE)));
    context.world().put(object("v1", "Secret", "database-password", json!({"metadata": {"ownerReferences": [owner]}})));
    context.bh("cleanup --yes").exits_without_writes(1).assert_says("Secret database-password");
}

#[test]
fn somebody_elses_claim_keeps_the_template_that_confines_it() {
    let context = fixtures::installed();
    context.world().put(fixtures::claim("theirs"));
    context.bh("cleanup --yes").exits(1).assert_says("theirs");
    assert_eq!(leftovers(&context), ["namespace", "sandboxclaims/theirs", "sandboxtemplates/hands"]);
}

#[test]
fn our_role_stays_while_somebody_elses_association_uses_it() {
    let context = without_ecr();
    let role = add_role(&mut context.world(), ROLE, our_tags());
    context.world().account.associate(NAMESPACE, &role, Tags::new());
    assert_both_commands_refuse(&context, "Pod Identity association");
}

#[test]
fn setup_adopts_the_blueprints_install_with_its_token_and_marks_the_namespace_last() {
    let context = fixtures::installed_by_hand();
    context.world().put(fixtures::claim("sandbox-claim-0a1b2c3d"));
    let association = context.world().account.associations[0].association_id.clone();
    assert_snapshot("ownership_adoption", context.transcript(&["setup --dry-run"]));

    let output = context.bh("setup").succeeds();
    assert_eq!(output.writes().last(), Some(&"APPLY namespaces/brain-and-hands"));
    assert_eq!(fixtures::token(&context), fixtures::BLUEPRINT_TOKEN);
    assert_eq!(context.world().account.associations[0].association_id, association);
    assert_ne!(role_policy(&context), wide_policy());
    assert_healthy(&context);
    context.bh("setup").exits_without_writes(0);
    assert_cleans_up(&context);
}

#[test]
fn cleanup_removes_the_blueprints_install() {
    assert_cleans_up(&fixtures::installed_by_hand());
}

#[test]
fn a_role_that_another_namespace_shares_is_neither_adopted_nor_removed() {
    let context = fixtures::installed_by_hand();
    let role = context.world().account.role(ROLE).arn.clone();
    context.world().account.associate("neighbour", &role, Tags::new());
    context.bh("setup").exits_without_writes(1).assert_says("the install in neighbour may share it");

    context.bh("cleanup --yes").exits(1);
    assert_eq!(role_policy(&context), wide_policy());
    assert!(context.world().account.association_in("neighbour").is_some());
}

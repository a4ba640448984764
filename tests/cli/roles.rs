//! What `setup`, `status`, `render` and `cleanup` do with the roles of `bh.toml`.

use serde_json::json;

use crate::support::{NAMESPACE, TestContext, assert_snapshot, fixtures};

const READER: &str = "[roles.reader]\negress = [\"https://orders.test\"]\n";
const EVALUATOR: &str = "[roles.evaluator]\npool_size = 0\nmemory = \"512Mi\"\nworkspace_size = \"64Mi\"\n";

fn with_roles_declared() -> TestContext {
    let context = fixtures::installed();
    context.world().rules_apply_in = Some(NAMESPACE);
    context.write("bh.toml", format!("{READER}{EVALUATOR}"));
    context
}

fn with_roles() -> TestContext {
    let context = with_roles_declared();
    context.bh("setup").succeeds();
    context
}

#[test]
fn roles_are_added_without_touching_the_brain_or_the_default_hands() {
    let context = with_roles_declared();
    let plan = context.transcript(&["setup --dry-run"]);
    context.bh("setup").succeeds();
    assert_snapshot("roles_added", plan + &context.transcript(&["status"]));
    context.bh("setup").exits_without_writes(0);
    fixtures::assert_cleans_up(&context);
}

#[test]
fn a_role_that_has_gone_is_removed_and_the_others_stay() {
    let context = with_roles();
    context.write("bh.toml", EVALUATOR);
    assert_snapshot("role_removed", context.transcript(&["status", "setup --dry-run"]));
    context.bh("setup").succeeds();
    fixtures::live(&context, "sandboxtemplates", "hands-evaluator");
    assert_eq!(context.world().cluster.get("sandboxtemplates", NAMESPACE, "hands-reader"), None);
    context.bh("setup").exits_without_writes(0);
}

#[test]
fn cleanup_needs_no_file_to_find_the_roles() {
    let context = with_roles();
    std::fs::remove_file(context.path("bh.toml")).unwrap();
    fixtures::assert_cleans_up(&context);
}

#[test]
fn render_has_each_roles_template_and_pool() {
    let context = TestContext::new();
    context.write("bh.toml", format!("{READER}{EVALUATOR}"));
    let output = context.bh("render manifests").succeeds();
    for name in ["hands-reader", "hands-reader-pool", "hands-evaluator", "hands-evaluator-pool"] {
        output.assert_prints(&format!("  name: {name}\n"));
    }
}

#[test]
fn a_file_with_a_mistake_changes_nothing() {
    let context = with_roles();
    context.write("bh.toml", READER.replace("roles.", "role."));
    context.bh("setup").exits_without_writes(2).assert_says("bh.toml").assert_says("roles");
}

#[test]
fn the_template_of_a_role_that_has_gone_stays_for_a_pool_that_is_not_ours() {
    let context = with_roles();
    let labels = json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "other"}}});
    context.world().cluster.edit("sandboxwarmpools", NAMESPACE, "hands-evaluator-pool", &labels);
    context.write("bh.toml", READER);
    let output = context.bh("setup").succeeds();
    assert!(!output.writes().iter().any(|write| write.contains("hands-evaluator")), "{output}");
}

#[test]
fn the_roles_beside_an_env_file_outrank_those_of_the_current_folder() {
    let context = TestContext::new();
    context.write("bh.toml", EVALUATOR);
    context.write("prod/bh.env", "POOL_SIZE=2\n");
    let render = || context.bh("render manifests --env-file prod/bh.env").succeeds();
    render().assert_prints("hands-evaluator");
    context.write("prod/bh.toml", READER);
    render().assert_prints("hands-reader").assert_never_says("hands-evaluator");
}

#[test]
fn setup_warns_of_a_rule_for_a_role_that_there_is_not() {
    let context = with_roles();
    let forbidding = |id| format!("forbid (principal == Bh::Agent::\"{id}\", action, resource);\n");
    context.write("all.dw", ["evalutor", "reader", "self"].map(forbidding).concat());
    let output = context.bh("setup --dry-run --policy-file all.dw").succeeds();
    assert_eq!(output.to_string().matches("a policy names the principal").count(), 1, "{output}");
    output.assert_says("the principal \"evalutor\"");
}

//! What `setup`, `status`, `render` and `cleanup` do with the roles of `bh.toml`.

use crate::support::{TestContext, assert_snapshot, fixtures};

const READER: &str = "[roles.reader]\negress = [\"https://orders.test\"]\n";
const EVALUATOR: &str = "[roles.evaluator]\npool_size = 0\nmemory = \"512Mi\"\nworkspace_size = \"64Mi\"\n";

fn with_roles() -> TestContext {
    let context = fixtures::installed();
    context.write("bh.toml", format!("{READER}{EVALUATOR}"));
    context.bh("setup").succeeds();
    context
}

#[test]
fn roles_are_added_without_touching_the_brain_or_the_default_hands() {
    let context = fixtures::installed();
    context.write("bh.toml", format!("{READER}{EVALUATOR}"));
    assert_snapshot("roles_added", context.transcript(&["setup --dry-run", "setup", "status"]));
    context.bh("setup").exits_without_writes(0);
    fixtures::assert_cleans_up(&context);
}

#[test]
fn a_role_that_has_gone_is_removed_and_the_others_stay() {
    let context = with_roles();
    context.write("bh.toml", EVALUATOR);
    assert_snapshot("role_removed", context.transcript(&["status", "setup"]));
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

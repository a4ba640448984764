//! What a released `bh` stored must keep opening. The files in `tests/stored` are never edited.

use crate::support::TestContext;
use crate::support::fixtures::copy_stored;

#[test]
fn a_change_set_of_format_1_opens() {
    let context = TestContext::new();
    copy_stored("changes", &context, "state/bh/changes");
    let shown = context.bh("changes show b4f45ff6b337f45a8640").succeeds();
    assert!(shown.stdout.contains("-    return a - b\n+    return a + b\n"), "{shown}");
}

#[test]
fn an_audit_log_of_format_1_opens_and_is_whole() {
    let context = TestContext::new();
    copy_stored("audit", &context, "state/bh/audit");
    let shown = context.bh("audit --local --session fix").succeeds();
    assert!(shown.stdout.contains("cat sums.py → exit code 0"), "{shown}");
    context.bh("audit --local --check").succeeds();
}

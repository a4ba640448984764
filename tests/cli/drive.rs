//! `bh drive`, up to the point at which it needs a brain.

use crate::support::TestContext;

#[test]
fn bad_usage_exits_2_and_prints_no_result() {
    let context = TestContext::new();
    for arguments in ["", "--max-turns=0 hi", "--max-budget-usd=nan hi", "--timeout=soon hi"] {
        assert_eq!(context.bh(&format!("drive {arguments}")).exits(2).stdout, "");
    }
    assert_eq!(context.bh("drive").arg(" ").exits(2).stdout, "");
}

#[test]
fn a_bad_session_name_or_folder_is_refused_before_the_brain_is_looked_for() {
    let context = TestContext::new();
    let bad_name = context.bh("drive --session ../x hi").exits_without_writes(2);
    assert!(bad_name.stderr.contains("a session's name is up to 40"), "{}", bad_name.stderr);
    let bad_folder = context.bh("drive --workspace missing hi").exits_without_writes(2);
    assert!(bad_folder.stderr.contains("--workspace missing is not a folder"), "{}", bad_folder.stderr);
}

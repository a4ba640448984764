//! What a released `bh` stored must keep opening. The files beside this one are never edited.

use std::process::Command;

fn bh(arguments: &[&str]) -> String {
    let state = tempfile::tempdir().unwrap();
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/format-1/bh");
    assert!(Command::new("cp").args(["-R", stored]).arg(state.path()).status().unwrap().success());
    let output = Command::new(env!("CARGO_BIN_EXE_bh"))
        .args(arguments)
        .env_clear()
        .env("XDG_STATE_HOME", state.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_change_set_of_format_1_opens() {
    assert!(bh(&["changes", "show", "b4f45ff6b337f45a8640"]).contains("-    return a - b\n+    return a + b\n"));
}

#[test]
fn an_audit_log_of_format_1_opens_and_is_whole() {
    assert!(bh(&["audit", "--local", "--session", "fix"]).contains("cat sums.py → exit code 0"));
    bh(&["audit", "--local", "--check"]);
}

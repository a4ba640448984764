//! `bh changes` on a change set that is written here in the stored format.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::fixtures::sha256;
use crate::support::{TestContext, assert_filtered_snapshot};

const OLD_SUMS: &str = "def add(a, b):\n    return a - b\n";
const NEW_SUMS: &str = "def add(a, b):\n    return a + b\n";
const NOTES: &str = "no newline at the end";
const SCRIPT: &str = "#!/bin/sh\necho '\u{1b}[31mred'\n";
const BINARY: &str = "\0\u{1}\u{2}";

/// A folder `project`, and a change set for it that edits, deletes and adds files.
struct Pending {
    context: TestContext,
    id: String,
}

impl Pending {
    fn new() -> Self {
        let context = TestContext::new();
        for (path, content) in [("project/sums.py", OLD_SUMS), ("project/notes.txt", NOTES)] {
            context.write(path, content);
            fs::set_permissions(context.path(path), fs::Permissions::from_mode(0o644)).unwrap();
        }
        let changes = json!([
            {"path": "bin/run", "before": null, "after": file(SCRIPT, 0o755)},
            {"path": "data.bin", "before": null, "after": file(BINARY, 0o644)},
            {"path": "notes.txt", "before": file(NOTES, 0o644), "after": null},
            {"path": "sums.py", "before": file(OLD_SUMS, 0o644), "after": file(NEW_SUMS, 0o644)},
        ]);
        let manifest = json!({"format": 1, "folder": context.path("project"), "changes": changes}).to_string();
        let about = json!({"created": "2026-01-01T10:00:00Z", "applied": null, "left_out": []});
        let pending = Self { context, id: sha256(&manifest) };
        pending.store("manifest.json", &manifest);
        pending.store("about.json", &about.to_string());
        for content in [OLD_SUMS, NEW_SUMS, NOTES, SCRIPT, BINARY] {
            pending.store(&sha256(content), content);
        }
        pending
    }

    fn store(&self, name: &str, content: &str) {
        self.context.write(&format!("state/bh/changes/{}/{name}", self.id), content);
    }

    /// Runs `bh changes` with each of these arguments, in which `ID` stands for the set's id.
    fn transcript(&self, commands: &[&str]) -> String {
        let run =
            |arguments: &&str| self.context.bh(&format!("changes {}", arguments.replace("ID", &self.id))).output();
        commands.iter().map(|arguments| run(arguments).to_string()).collect()
    }

    /// The id follows the temporary folder's name. The age, and so the width of its column, follows the date.
    fn assert_snapshot(&self, name: &str, transcript: String) {
        let filters = [
            (&self.id[..], "[ID]"),
            (&self.id[..20], "[SHORT ID]"),
            (r"AGE +STATE", "AGE  STATE"),
            (r"(\[SHORT ID\]  ).*?(pending|applied)", "$1[AGE]  $2"),
        ];
        assert_filtered_snapshot(name, transcript, &filters);
    }
}

fn file(content: &str, mode: u32) -> Value {
    json!({"link": false, "mode": mode, "size": content.len(), "sha256": sha256(content)})
}

#[test]
fn a_set_is_listed_and_shown() {
    let pending = Pending::new();
    let transcript = pending.transcript(&["list", "list --output json", "show ID", "show ID --output json"]);
    pending.assert_snapshot("changes_show", transcript);
}

#[test]
fn a_patch_holds_the_files_very_bytes() {
    let pending = Pending::new();
    let patch = pending.transcript(&["show ID --patch"]);
    pending.assert_snapshot("changes_patch", patch.replace('\u{1b}', "[ESC]"));
}

#[test]
fn apply_writes_every_change() {
    let pending = Pending::new();
    pending.assert_snapshot("changes_apply", pending.transcript(&["apply ID --output json", "list"]));
    let context = &pending.context;
    assert_eq!(context.read("project/sums.py"), NEW_SUMS);
    assert_eq!(context.read("project/data.bin"), BINARY);
    assert_eq!(context.read("project/bin/run"), SCRIPT);
    assert_ne!(context.path("project/bin/run").metadata().unwrap().permissions().mode() & 0o100, 0);
    assert!(!context.path("project/notes.txt").exists());
}

#[test]
fn apply_writes_nothing_if_a_file_has_changed_since() {
    let pending = Pending::new();
    let context = &pending.context;
    context.write("project/sums.py", "edited here\n");
    pending.assert_snapshot("changes_conflict", pending.transcript(&["apply ID"]));
    assert_eq!(context.read("project/sums.py"), "edited here\n");
    assert_eq!(context.read("project/notes.txt"), NOTES);
    assert!(!context.path("project/bin").exists());
}

#[test]
fn a_set_that_was_altered_is_neither_applied_nor_printed() {
    let pending = Pending::new();
    pending.store(&sha256(NEW_SUMS), &NEW_SUMS.replace('+', "*"));
    pending.assert_snapshot("changes_altered", pending.transcript(&["apply ID", "show ID --patch"]));
    assert_eq!(pending.context.read("project/sums.py"), OLD_SUMS);
}

#[test]
fn drop_forgets_a_set_and_leaves_the_folder() {
    let pending = Pending::new();
    let commands =
        ["drop abc", "show ID --patch --output json", "drop ID --output json", "drop ID", "list", "list --output json"];
    pending.assert_snapshot("changes_drop", pending.transcript(&commands));
    assert_eq!(pending.context.read("project/sums.py"), OLD_SUMS);
}

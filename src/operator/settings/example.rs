//! Writes settings files.

use std::collections::BTreeMap;

use super::catalog::{self, GROUPS};
use super::keys;

const CHOSEN_HEADER: &str = "# Settings for bh. `bh generate env-example` describes the others.\n";
const EXAMPLE_HEADER: &str = "# Settings for bh. Copy this file to .env, or to bh.env if your project has a .env of its own.\n\
                              # An empty value counts as not set.\n";

/// A file that sets the `chosen` keys and no others.
pub fn env_file(chosen: &BTreeMap<&'static str, String>) -> String {
    let mut text = CHOSEN_HEADER.to_owned();
    for key in catalog::all() {
        if let Some(value) = chosen.get(key.name) {
            text += &format!("{}={}\n", key.name, quote_if_needed(value));
        }
    }
    text
}

/// A file that shows every key with its default in a comment.
pub fn env_example() -> String {
    let mut text = EXAMPLE_HEADER.to_owned();
    for group in GROUPS {
        text += &format!("\n## {}\n", group.title);
        for key in group.keys {
            // The one setting that has no default and is needed on EKS is left ready to fill in.
            let comment_mark = if *key == keys::CLUSTER_NAME.info { "" } else { "# " };
            text += &format!("\n# {}\n{comment_mark}{}={}\n", key.help, key.name, key.default.unwrap_or_default());
        }
    }
    text
}

fn quote_if_needed(value: &str) -> String {
    if value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/@".contains(c)) {
        return value.to_owned();
    }
    let escaped = value.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$");
    format!("\"{escaped}\"")
}

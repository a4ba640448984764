//! Writes a `.env` file that documents every setting.

use std::collections::BTreeMap;

use super::catalog::GROUPS;

const HEADER: &str = "# Settings for bh. Flags win over the environment, which wins over this file.\n\
                      # An empty value means the default.\n";

/// A file that sets the `chosen` keys, and shows every other key with its default in a comment.
pub fn env_file(chosen: &BTreeMap<&'static str, String>) -> String {
    let mut text = HEADER.to_owned();
    for group in GROUPS {
        text += &format!("\n## {}\n", group.title);
        for key in group.keys {
            let assignment = match chosen.get(key.name) {
                Some(value) => format!("{}={}", key.name, quote_if_needed(value)),
                None => format!("# {}={}", key.name, key.default.unwrap_or_default()),
            };
            text += &format!("\n# {}\n{assignment}\n", key.help);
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

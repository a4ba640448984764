//! A line ends with the SHA-256 of the rest of its own bytes, which hold the previous line's hash.

use std::collections::BTreeMap;

use super::record::{FORMAT, Record};
use crate::shared::digest::sha256;
use crate::shared::text::terminal_safe_json;

const START: &str = "{\"bh_audit\":";
const HASH_FIELD: &str = ",\"hash\":\"";

/// Where a session's chain has got to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tip {
    pub length: u64,
    hash: String,
}

impl Tip {
    pub fn seal(&mut self, mut record: Record) -> String {
        (record.seq, record.prev) = (self.length, self.hash.clone());
        let json = terminal_safe_json(&serde_json::to_string(&record).expect("records serialise"));
        let body = &json[..json.len() - 1];
        *self = Self { length: self.length + 1, hash: sha256(body) };
        format!("{body}{HASH_FIELD}{}\"}}", self.hash)
    }
}

#[derive(Debug, Default)]
pub struct Chains {
    pub tips: BTreeMap<String, Tip>,
    pub faults: Vec<String>,
    /// Sessions whose first lines are not there, as after a log rotation.
    pub partial: Vec<String>,
}

impl Chains {
    /// Checks the next line of a log. Other programs' lines, and what a collector put in front of ours, are passed over.
    pub fn read<'a>(&mut self, line: &'a str) -> Option<(Record, &'a str)> {
        let line = line[line.find(START)?..].trim_end();
        let parsed = serde_json::from_str::<Record>(line).ok().filter(|record| record.bh_audit == FORMAT);
        let (Some(record), Some((body, hash))) =
            (parsed, line.strip_suffix("\"}").and_then(|line| line.rsplit_once(HASH_FIELD)))
        else {
            self.faults.push(format!("a line is damaged, or in a format after {FORMAT}"));
            return None;
        };
        let fault = match self.tips.insert(record.session.clone(), Tip { length: record.seq + 1, hash: hash.into() }) {
            _ if sha256(body) != hash => Some("was altered"),
            Some(tip) if record.seq > tip.length => Some("follows a gap"),
            Some(tip) if record.seq < tip.length => Some("is repeated or out of order"),
            Some(tip) if record.prev != tip.hash => Some("does not follow from the line before it"),
            None if record.seq > 0 => {
                self.partial.push(record.session.clone());
                None
            }
            _ => None,
        };
        self.faults.extend(fault.map(|fault| format!("line {} of session {} {fault}", record.seq, record.session)));
        Some((record, line))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(lines: &[String]) -> Chains {
        let mut chains = Chains::default();
        lines.iter().for_each(|line| drop(chains.read(line)));
        chains
    }

    #[test]
    fn an_edit_a_gap_or_a_swap_breaks_the_chain() {
        let mut tip = Tip::default();
        let lines: Vec<String> = (0..4)
            .map(|n| tip.seal(Record::request("s", "t", json!({"command": format!("\u{9b}{n},\"hash\":\"")}))))
            .collect();
        let whole = check(&lines.iter().map(|line| format!("stdout F {line}\r")).collect::<Vec<_>>());
        assert!(whole.faults.is_empty() && whole.partial.is_empty() && whole.tips["s"] == tip);
        assert_eq!(check(&lines[1..]).partial, ["s"]);
        let forged = Tip { length: 1, hash: check(&lines[..1]).tips["s"].hash.clone() }.seal(Record::request(
            "s",
            "other",
            json!({}),
        ));
        type Edit<'a> = &'a dyn Fn(&mut Vec<String>);
        let edits: [Edit; 5] = [
            &|lines| lines[1] = lines[1].replace("refuse", "allow"),
            &|lines| drop(lines.remove(1)),
            &|lines| lines.swap(1, 2),
            &|lines| lines[1].truncate(40),
            &|lines| lines[1] = forged.clone(),
        ];
        for (index, edit) in edits.iter().enumerate() {
            let mut edited = lines.clone();
            edit(&mut edited);
            assert!(!check(&edited).faults.is_empty(), "edit {index}");
        }
    }
}

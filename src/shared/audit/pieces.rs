//! Keeps every line within one size. A long input travels in lines of its own, from which a reader joins it again.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use super::record::{AuditRecord, CallKey, Decision, RecordKind};

// These budgets count the bytes that a text takes in a line. With the fixed fields they stay below 16 KiB, beyond which
// container runtimes split a line.
const INPUT_BYTES: usize = 8 * 1024;
/// What a line keeps of each field of an input that is too long. No tool has more than seven fields of text.
const EXCERPT_BYTES: usize = 1024;
const ERROR_BYTES: usize = 2048;
const NAME_BYTES: usize = 512;

/// The lines in which a record is stored: the pieces of its input if that is long, and then the record itself.
pub fn split(mut record: AuditRecord) -> Vec<AuditRecord> {
    let names = [&mut record.claim, &mut record.caller, &mut record.install].into_iter().flatten();
    let approver = record.approval.as_mut().and_then(|approval| approval.approver.as_mut());
    for name in names.chain(approver).chain([&mut record.tool, &mut record.rule]) {
        *name = excerpt(name, NAME_BYTES);
    }
    record.error = record.error.map(|error| excerpt(&error, ERROR_BYTES));
    let long_fields = cut_long_fields(&mut record);

    let mut lines = Vec::new();
    // Only the line on which a policy has decided needs the whole input.
    if record.event == RecordKind::Decision && matches!(record.decision, Decision::Allow | Decision::Deny) {
        for (name, text) in &long_fields {
            lines.extend(pieces(text).map(|piece| piece_of(&record, name, piece)));
        }
    }
    lines.push(record);
    lines
}

/// Leaves an excerpt in place of each long field, and returns their whole texts.
fn cut_long_fields(record: &mut AuditRecord) -> BTreeMap<String, String> {
    let mut long_fields = BTreeMap::new();
    let Value::Object(fields) = &mut record.input else { return long_fields };
    if fields.values().filter_map(Value::as_str).map(escaped_length).sum::<usize>() <= INPUT_BYTES {
        return long_fields;
    }
    for (name, value) in fields {
        if let Value::String(text) = value
            && escaped_length(text) > EXCERPT_BYTES
        {
            record.cut.insert(name.clone(), text.len());
            let start = excerpt(text, EXCERPT_BYTES);
            long_fields.insert(name.clone(), std::mem::replace(text, start));
        }
    }
    long_fields
}

fn piece_of(record: &AuditRecord, name: &str, piece: &str) -> AuditRecord {
    AuditRecord { event: RecordKind::Input, input: json!({name: piece}), cut: BTreeMap::new(), ..record.clone() }
}

fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (piece, rest) = split_at_budget(text, INPUT_BYTES);
        text = rest;
        if piece.is_empty() { None } else { Some(piece) }
    })
}

fn excerpt(text: &str, budget: usize) -> String {
    match split_at_budget(text, budget) {
        (whole, "") => whole.to_owned(),
        (start, _) => format!("{start}…"),
    }
}

fn split_at_budget(text: &str, budget: usize) -> (&str, &str) {
    let mut used = 0;
    for (offset, character) in text.char_indices() {
        used += escaped_width(character);
        if used > budget {
            return text.split_at(offset);
        }
    }
    (text, "")
}

fn escaped_length(text: &str) -> usize {
    text.chars().map(escaped_width).sum()
}

/// The most bytes that a character can take in a line.
fn escaped_width(character: char) -> usize {
    match character {
        '"' | '\\' | '\n' | '\t' => r"\n".len(),
        ' '..='~' => 1,
        _ => r"\u0000".len() * character.len_utf16(),
    }
}

/// Gives the records of a log their whole inputs back.
#[derive(Debug, Default)]
pub struct InputJoiner {
    /// The long fields of each call that has not ended, by their names.
    calls: HashMap<CallKey, BTreeMap<String, String>>,
}

impl InputJoiner {
    /// Takes the next record of a log, and returns it unless it is a piece. A field that lacks a piece stays in `cut`.
    pub fn join(&mut self, mut record: AuditRecord) -> Option<AuditRecord> {
        let call = record.call_key();
        let mut long_fields = self.calls.remove(&call).unwrap_or_default();
        if record.event == RecordKind::Input {
            for (name, piece) in record.input.as_object().into_iter().flatten() {
                long_fields.entry(name.clone()).or_default().push_str(piece.as_str().unwrap_or_default());
            }
            self.calls.insert(call, long_fields);
            return None;
        }

        for (name, text) in &long_fields {
            if record.cut.get(name) == Some(&text.len())
                && let Some(field) = record.input.get_mut(name)
            {
                *field = text.as_str().into();
                record.cut.remove(name);
            }
        }
        if record.awaits_outcome() && !long_fields.is_empty() {
            self.calls.insert(call, long_fields);
        }
        Some(record)
    }
}

//! The stored form of audit lines, and what breaks a chain.

use serde_json::json;

use super::chain::{ChainFault, LineDefect};
use super::{AuditRecord, ChainHead, ChainVerifier, Decision, InputJoiner, RecordKind, split};
use crate::shared::ids::SessionId;

const STORED_LOG: &str = include_str!("../../../tests/stored/format-1/bh/audit/fix-faf8c694a838.jsonl");

fn session() -> SessionId {
    "s".parse().unwrap()
}

/// Four lines of one session. Their commands hold a control character, and text that looks like the hash field.
fn four_lines(head: &mut ChainHead) -> Vec<String> {
    let input = |n| json!({"command": format!("\u{9b}{n},\"hash\":\"")});
    (0..4).map(|n| head.seal(AuditRecord::request(&session(), "execute_command", input(n)))).collect()
}

fn verify(lines: &[String]) -> ChainVerifier {
    let mut verifier = ChainVerifier::default();
    for line in lines {
        verifier.read(line);
    }
    verifier
}

fn faults_after(edit: impl FnOnce(&mut Vec<String>)) -> Vec<ChainFault> {
    let mut lines = four_lines(&mut ChainHead::default());
    edit(&mut lines);
    verify(&lines).faults
}

fn broken(seq: u64, defect: LineDefect) -> ChainFault {
    ChainFault::Broken { session: session(), seq, defect }
}

#[test]
fn sealing_gives_the_very_bytes_of_a_stored_log() {
    let mut head = ChainHead::default();
    let records = STORED_LOG.lines().map(|line| serde_json::from_str(line).unwrap());
    let sealed: String = records.map(|record| head.seal(record) + "\n").collect();
    assert_eq!(sealed, STORED_LOG);
}

#[test]
fn a_chain_is_whole_among_other_lines_and_behind_a_collectors_prefix() {
    let mut head = ChainHead::default();
    let mut lines: Vec<String> = four_lines(&mut head).iter().map(|line| format!("stdout F {line}\r")).collect();
    lines.insert(2, "another program's line".to_owned());

    let verifier = verify(&lines);
    assert_eq!(verifier.faults, []);
    assert_eq!(verifier.missing_start, []);
    assert_eq!(verifier.heads[&session()], head);
}

#[test]
fn a_line_holds_no_control_character() {
    let lines = four_lines(&mut ChainHead::default());
    assert!(lines[0].contains(r"\u009b0"), "{}", lines[0]);
}

#[test]
fn a_rotated_log_lacks_its_start_but_has_no_fault() {
    let verifier = verify(&four_lines(&mut ChainHead::default())[1..]);
    assert_eq!(verifier.missing_start, [session()]);
    assert_eq!(verifier.faults, []);
}

#[test]
fn an_edit_is_reported_once() {
    let faults = faults_after(|lines| lines[1] = lines[1].replace("refuse", "allow"));
    assert_eq!(faults, [broken(1, LineDefect::Altered)]);
    assert_eq!(faults[0].to_string(), "line 1 of session s was altered");
}

#[test]
fn a_removed_line_leaves_a_gap() {
    assert_eq!(faults_after(|lines| drop(lines.remove(1))), [broken(2, LineDefect::AfterGap)]);
}

#[test]
fn swapped_lines_are_out_of_order() {
    let faults = faults_after(|lines| lines.swap(1, 2));
    assert!(faults.contains(&broken(1, LineDefect::OutOfOrder)), "{faults:?}");
}

#[test]
fn a_cut_line_or_a_later_format_is_unreadable() {
    assert_eq!(faults_after(|lines| lines[3].truncate(40)), [ChainFault::Unreadable]);
    let later_format = faults_after(|lines| lines[3] = lines[3].replace(r#""bh_audit":1"#, r#""bh_audit":2"#));
    assert_eq!(later_format, [ChainFault::Unreadable]);
}

#[test]
fn a_forged_line_with_a_right_hash_shows_in_the_next_line() {
    let faults = faults_after(|lines| {
        let mut head = verify(&lines[..1]).heads[&session()].clone();
        lines[1] = head.seal(AuditRecord::request(&session(), "other", json!({})));
    });
    assert_eq!(faults, [broken(2, LineDefect::OtherPredecessor)]);
}

fn allowed(input: serde_json::Value) -> AuditRecord {
    AuditRecord { decision: Decision::Allow, ..AuditRecord::request(&session(), "execute_command", input) }
}

fn sealed(records: impl IntoIterator<Item = AuditRecord>) -> Vec<String> {
    let mut head = ChainHead::default();
    records.into_iter().flat_map(split).map(|record| head.seal(record)).collect()
}

fn joined(lines: &[String]) -> Vec<AuditRecord> {
    let mut inputs = InputJoiner::default();
    lines.iter().filter_map(|line| inputs.join(serde_json::from_str(line).unwrap())).collect()
}

#[test]
fn no_text_makes_a_line_of_16_kib_and_every_input_is_joined_again() {
    for character in ["x", "\"", "\n", "\0", "\u{7f}", "é", "\u{e0041}"] {
        for length in [170, 1024, 2048, 2049, 20_000] {
            let text = character.repeat(length);
            let input = json!({"sandbox_claim_name": text, "host": text, "path": text, "query": text, "port": 1});
            let long = Some(text.repeat(3));
            let decision = AuditRecord {
                tool: text.clone(),
                rule: text.clone(),
                error: long.clone(),
                caller: long.clone(),
                install: long,
                ..allowed(input.clone())
            };
            let lines = sealed([decision.clone(), AuditRecord { event: RecordKind::Outcome, ..decision }]);

            let longest = lines.iter().map(String::len).max().unwrap();
            assert!(longest < 16 * 1024, "{length} of {character:?} make {longest} bytes");
            assert_eq!(verify(&lines).faults, []);
            let [decision, outcome] = &joined(&lines)[..] else { panic!("there are not two records") };
            assert!(decision.input == input && outcome.input == input, "{length} of {character:?}");
            assert!(decision.cut.is_empty() && outcome.cut.is_empty());
        }
    }
}

#[test]
fn an_input_that_lacks_a_piece_stays_marked_as_cut() {
    let lines = sealed([allowed(json!({"command": "x".repeat(20_000)}))]);
    assert_eq!(joined(&lines[1..])[0].cut["command"], 20_000);
}

#[test]
fn a_refused_call_is_one_line_however_long_it_was() {
    let refused = AuditRecord::request(&session(), "execute_command", json!({"command": "x".repeat(1 << 20)}));
    assert_eq!(sealed([refused]).len(), 1);
}

#[test]
fn a_call_is_unfinished_until_its_outcome() {
    let decision = allowed(json!({}));
    let lines = sealed([decision.clone(), AuditRecord { event: RecordKind::Outcome, ..decision }]);
    assert_eq!(verify(&lines[..1]).unfinished.len(), 1);
    assert_eq!(verify(&lines).unfinished.len(), 0);
}

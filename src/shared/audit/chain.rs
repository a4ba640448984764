//! Links a session's lines by their hashes, and checks the links.
//!
//! A line's last field is the SHA-256 of all its bytes before that field, which include the previous line's hash.

use std::collections::{BTreeMap, HashSet};

use super::record::{AuditRecord, CallKey, FORMAT, RecordKind};
use crate::shared::digest::sha256;
use crate::shared::ids::SessionId;
use crate::shared::text::terminal_safe_json;

pub const LINE_START: &str = r#"{"bh_audit":"#;
const HASH_START: &str = r#","hash":""#;
const LINE_END: &str = r#""}"#;

/// The end of a session's chain, which the next line must follow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChainHead {
    length: u64,
    hash: String,
}

impl ChainHead {
    /// Appends the record to the chain, and returns its line without a line feed.
    pub fn seal(&mut self, mut record: AuditRecord) -> String {
        record.seq = self.length;
        record.prev = self.hash.clone();
        let json = terminal_safe_json(&serde_json::to_string(&record).expect("records serialise"));
        let body = json.strip_suffix('}').expect("a record is a JSON object");
        self.length = self.length.saturating_add(1);
        self.hash = sha256(body);
        format!("{body}{HASH_START}{}{LINE_END}", self.hash)
    }
}

/// An audit line that was found in a log.
#[derive(Debug)]
pub struct AuditLine<'a> {
    pub record: AuditRecord,
    /// The line as the brain wrote it.
    pub text: &'a str,
    /// The part of `text` that `hash` covers.
    body: &'a str,
    hash: &'a str,
}

impl<'a> AuditLine<'a> {
    /// Reads one line apart from its chain. This is `None` unless the line is as it was written.
    pub fn intact(text: &'a str) -> Option<Self> {
        Self::parse(text.trim_end()).filter(|line| line.defect(None).is_none())
    }

    fn parse(text: &'a str) -> Option<Self> {
        let record: AuditRecord = serde_json::from_str(text).ok()?;
        if record.bh_audit != FORMAT {
            return None;
        }
        let (body, hash) = text.strip_suffix(LINE_END)?.rsplit_once(HASH_START)?;
        Some(Self { record, text, body, hash })
    }

    /// What is wrong with this line, given the head of its chain if any of the chain has been read.
    fn defect(&self, head: Option<&ChainHead>) -> Option<LineDefect> {
        if sha256(self.body) != self.hash {
            return Some(LineDefect::Altered);
        }
        let head = head?;
        if self.record.seq > head.length {
            Some(LineDefect::AfterGap)
        } else if self.record.seq < head.length {
            Some(LineDefect::OutOfOrder)
        } else if self.record.prev != head.hash {
            Some(LineDefect::OtherPredecessor)
        } else {
            None
        }
    }
}

/// A reason not to trust a log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChainFault {
    #[error("a line is damaged, or in a format after {FORMAT}")]
    Unreadable,
    #[error("line {seq} of session {session} {defect}")]
    Broken { session: SessionId, seq: u64, defect: LineDefect },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LineDefect {
    #[error("was altered")]
    Altered,
    #[error("follows a gap")]
    AfterGap,
    #[error("is repeated or out of order")]
    OutOfOrder,
    #[error("does not follow from the line before it")]
    OtherPredecessor,
}

/// Reads a log line by line, and checks the chain of every session in it.
#[derive(Debug, Default)]
pub struct ChainVerifier {
    pub heads: BTreeMap<SessionId, ChainHead>,
    pub faults: Vec<ChainFault>,
    /// The sessions whose first lines are not in the log, as after a log rotation.
    pub missing_start: Vec<SessionId>,
    /// The calls that were allowed and have no outcome yet.
    pub unfinished: HashSet<CallKey>,
}

impl ChainVerifier {
    /// Checks the next line of a log, and returns it if it is an audit line that can be read, faulty or not.
    ///
    /// The lines of other programs are passed over, and so is whatever a log collector put in front of an audit line.
    pub fn read<'a>(&mut self, log_line: &'a str) -> Option<AuditLine<'a>> {
        let start = log_line.find(LINE_START)?;
        let Some(line) = AuditLine::parse(log_line[start..].trim_end()) else {
            self.faults.push(ChainFault::Unreadable);
            return None;
        };
        let session = &line.record.session;
        let seq = line.record.seq;

        // Even a faulty line becomes the head, so that one break is not reported again for every later line.
        let head = ChainHead { length: seq.saturating_add(1), hash: line.hash.to_owned() };
        let previous_head = self.heads.insert(session.clone(), head);
        if let Some(defect) = line.defect(previous_head.as_ref()) {
            self.faults.push(ChainFault::Broken { session: session.clone(), seq, defect });
        } else if previous_head.is_none() && seq > 0 {
            self.missing_start.push(session.clone());
        }

        let call = line.record.call_key();
        if line.record.awaits_outcome() {
            self.unfinished.insert(call);
        } else if line.record.event == RecordKind::Outcome {
            self.unfinished.remove(&call);
        }
        Some(line)
    }
}

//! Removes credentials from what a server sends back, in the spellings in which servers echo things.

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::AhoCorasick;
use base64::prelude::*;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::shared::secrets::secrets_in;

const MARKER: &[u8] = b"[credential removed]";
/// The characters that most URL encoders escape.
pub const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Clone)]
pub struct Redactor {
    /// It ignores case, since header names and hosts come back in lower case.
    spellings: AhoCorasick,
}

impl Redactor {
    /// `values` are header values, such as `Bearer abc` or `session=abc`.
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let secrets = values.into_iter().flat_map(secrets_in);
        let spellings: BTreeSet<String> = secrets.flat_map(|secret| spellings_of(&secret)).collect();
        let searcher = AhoCorasick::builder().ascii_case_insensitive(true).build(spellings);
        Self { spellings: searcher.expect("a few header values fit an automaton") }
    }

    /// How far a credential can reach past a cut.
    pub fn longest(&self) -> usize {
        self.spellings.max_pattern_len()
    }

    pub fn finds_any(&self, bytes: &[u8]) -> bool {
        self.spellings.is_match(bytes)
    }

    /// The first `keep` bytes, redacted. The bytes after them only serve to find a credential that the cut splits.
    pub fn redact_up_to(&self, bytes: &[u8], keep: usize) -> Vec<u8> {
        let keep = keep.min(bytes.len());
        let mut redacted = Vec::new();
        let mut done = 0;
        for found in self.find(bytes).into_iter().take_while(|found| found.start < keep) {
            // Matches that overlap share one marker.
            if found.start >= done {
                redacted.extend_from_slice(&bytes[done..found.start]);
                redacted.extend_from_slice(MARKER);
            }
            done = done.max(found.end);
        }
        if done < keep {
            redacted.extend_from_slice(&bytes[done..keep]);
        }
        redacted
    }

    pub fn redact(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.redact_up_to(text.as_bytes(), text.len())).into_owned()
    }

    /// The matches, by their start. Those of different spellings may overlap, and those of one spelling do not.
    fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        let mut last_ends = vec![0; self.spellings.patterns_len()];
        if last_ends.is_empty() {
            return found;
        }
        for hit in self.spellings.find_overlapping_iter(bytes) {
            let last_end = &mut last_ends[hit.pattern().as_usize()];
            if hit.start() >= *last_end {
                *last_end = hit.end();
                found.push(hit.range());
            }
        }
        found.sort_by_key(|range| range.start);
        found
    }
}

fn spellings_of(secret: &str) -> Vec<String> {
    let quoted = serde_json::to_string(secret).expect("a string is plain data");
    let json = &quoted[1..quoted.len() - 1];
    let url = utf8_percent_encode(secret, RESERVED_IN_URLS).to_string();
    let html = secret.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    let mut spellings = vec![
        secret.to_owned(),
        json.to_owned(),
        json.replace('/', "\\/"),
        url.replace("%2F", "/"),
        url.replace("%20", "+"),
        url,
        utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string(),
        html,
        hex::encode(secret),
    ];
    for offset in 0..3 {
        let standard = base64_at(secret, offset);
        spellings.push(standard.replace('+', "-").replace('/', "_"));
        spellings.push(standard);
    }
    spellings
}

/// The base64 characters that only `secret` decides, when it starts `offset` bytes into a group of three.
fn base64_at(secret: &str, offset: usize) -> String {
    const BITS_PER_CHAR: usize = 6;
    let shifted = [&vec![0; offset], secret.as_bytes()].concat();
    let first = (offset * 8).div_ceil(BITS_PER_CHAR);
    let end = shifted.len() * 8 / BITS_PER_CHAR;
    BASE64_STANDARD_NO_PAD.encode(shifted)[first..end].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "s3cr/et+T0ken_value";

    #[test]
    fn echoes_in_other_spellings_are_removed() {
        let redactor = Redactor::new([format!("Bearer {SECRET}").as_str()]);
        let twice = redactor.redact(&format!("a Bearer {SECRET} b {SECRET}"));
        assert_eq!(twice, "a [credential removed] b [credential removed]");
        let escaped = SECRET.replace('/', "\\/");
        for echo in [&SECRET.to_uppercase(), &escaped, "s3cr%2Fet%2BT0ken_value", &hex::encode(SECRET)] {
            assert_eq!(redactor.redact(echo), "[credential removed]", "{echo}");
        }
        for before in ["", "x", "xy"] {
            let echo = BASE64_URL_SAFE.encode(format!("{before}{SECRET}!"));
            assert!(redactor.redact(&echo).replace("[credential removed]", "").len() < 10, "{echo}");
        }
    }

    #[test]
    fn the_password_of_a_basic_login_is_removed() {
        let redactor = Redactor::new([format!("Basic {}", BASE64_STANDARD.encode("me:long-password")).as_str()]);
        assert_eq!(redactor.redact("long-password"), "[credential removed]");
    }

    #[test]
    fn a_part_of_the_value_or_an_escaped_one_is_removed_too() {
        let redactor = Redactor::new(["session=ab-cd-ef-12; theme=dark", "Bearer AAAAbbbb1111+CCCCdddd2222="]);
        assert_eq!(redactor.redact(r#"{"session":"ab-cd-ef-12"}"#), r#"{"session":"[credential removed]"}"#);
        assert_eq!(redactor.redact("AAAAbbbb1111&#43;CCCCdddd2222"), "[credential removed]&#43;[credential removed]");
    }

    #[test]
    fn a_cut_through_a_credential_leaves_none_of_it() {
        let redactor = Redactor::new([SECRET]);
        let text = format!("abc{SECRET}def");
        for keep in 4..3 + SECRET.len() {
            assert_eq!(redactor.redact_up_to(text.as_bytes(), keep), b"abc[credential removed]");
        }
    }

    #[test]
    fn with_no_credential_text_is_only_cut() {
        let redactor = Redactor::new([]);
        assert_eq!(redactor.longest(), 0);
        assert_eq!(redactor.redact_up_to(b"abcdef", 4), b"abcd");
    }
}

//! Removes credentials from what a server sends back, in the spellings in which servers echo things.

use base64::prelude::*;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

const REMOVED: &[u8] = b"[credential removed]";
const SHORTEST: usize = 8;

#[derive(Default)]
pub struct Redactor {
    /// Longest first, so that a part never leaves the rest of a whole behind.
    needles: Vec<Vec<u8>>,
}

/// The characters of its base64 that do not depend on what surrounds it, at each of the three alignments.
fn base64_forms(secret: &str) -> impl Iterator<Item = String> {
    [(0, 0), (1, 2), (2, 3)].into_iter().flat_map(move |(shift, skip)| {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&vec![0; shift], secret.as_bytes()].concat());
        let stable = encoded.get(skip..(shift + secret.len()) * 8 / 6).unwrap_or_default().to_owned();
        [stable.replace('+', "-").replace('/', "_"), stable]
    })
}

fn spellings(secret: &str) -> Vec<String> {
    let json = serde_json::to_string(secret).unwrap_or_default();
    let json = &json[1..json.len() - 1];
    let strict = utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string();
    let usual = [("%2D", "-"), ("%5F", "_"), ("%2E", "."), ("%7E", "~")]
        .iter()
        .fold(strict.clone(), |text, (from, to)| text.replace(from, to));
    let html = secret.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    let plain = [
        secret.into(),
        json.replace('/', "\\/"),
        json.into(),
        usual.replace("%2F", "/"),
        usual.replace("%20", "+"),
        usual,
        strict,
        html,
        hex::encode(secret),
    ];
    plain.into_iter().chain(base64_forms(secret)).collect()
}

impl Redactor {
    /// `values` are header values such as `Bearer abc` or `session=abc`. Each part counts by itself, down to every run of
    /// letters and digits, which no escaping of punctuation changes.
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let mut secrets = Vec::new();
        for value in values {
            let word = value.split_whitespace().next_back().unwrap_or(value);
            let login =
                BASE64_STANDARD.decode(word).ok().and_then(|login| String::from_utf8(login).ok()).unwrap_or_default();
            for whole in [value, word, &login] {
                let parts = whole
                    .split([' ', '=', ';', ',', ':', '"'])
                    .chain(whole.split(|c: char| !c.is_ascii_alphanumeric()));
                secrets.extend(parts.chain([whole]).map(str::to_owned));
            }
        }
        let needles = secrets.iter().filter(|secret| secret.len() >= SHORTEST).flat_map(|secret| spellings(secret));
        let mut needles: Vec<Vec<u8>> = needles.map(|needle| needle.to_ascii_lowercase().into_bytes()).collect();
        needles.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        needles.dedup();
        Self { needles }
    }

    /// How far a credential can reach past a cut.
    pub fn longest(&self) -> usize {
        self.needles.first().map_or(0, Vec::len)
    }

    /// The first `keep` bytes, cleaned. Case is ignored, since header names and hosts come back in lower case.
    pub fn clean_up_to(&self, bytes: &[u8], keep: usize) -> Vec<u8> {
        let lower = bytes.to_ascii_lowercase();
        let found = self
            .needles
            .iter()
            .flat_map(|needle| memchr::memmem::find_iter(&lower, needle).map(|at| (at, at + needle.len())));
        let mut found: Vec<(usize, usize)> = found.filter(|(start, _)| *start < keep).collect();
        found.sort();
        let (mut clean, mut done) = (Vec::new(), 0);
        for (start, end) in found {
            if start >= done {
                clean.extend([&bytes[done..start], REMOVED].concat());
            }
            done = done.max(end);
        }
        clean.extend(bytes.get(done..keep.min(bytes.len())).unwrap_or_default());
        clean
    }

    pub fn clean(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.clean_up_to(text.as_bytes(), usize::MAX)).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "s3cr/et+T0ken_value";

    #[test]
    fn echoes_in_other_spellings_are_removed() {
        let redactor = Redactor::new([format!("Bearer {SECRET}").as_str()]);
        assert_eq!(
            redactor.clean(&format!("a Bearer {SECRET} b {SECRET}")),
            "a [credential removed] b [credential removed]"
        );
        let mut echoes = vec![
            SECRET.to_uppercase(),
            SECRET.replace('/', "\\/"),
            "s3cr%2Fet%2BT0ken_value".into(),
            hex::encode(SECRET),
        ];
        echoes.extend(["", "x", "xy"].map(|before| BASE64_URL_SAFE.encode(format!("{before}{SECRET}!"))));
        for echo in echoes {
            assert!(redactor.clean(&echo).replace("[credential removed]", "").len() < 10, "{echo}");
        }
        let basic = Redactor::new([format!("Basic {}", BASE64_STANDARD.encode("me:long-password")).as_str()]);
        assert_eq!(basic.clean("long-password"), "[credential removed]");
    }

    #[test]
    fn a_part_of_the_value_or_an_escaped_one_is_removed_too() {
        let redactor = Redactor::new(["session=ab-cd-ef-12; theme=dark", "Bearer AAAAbbbb1111+CCCCdddd2222="]);
        assert_eq!(redactor.clean(r#"{"session":"ab-cd-ef-12"}"#), r#"{"session":"[credential removed]"}"#);
        assert_eq!(redactor.clean("AAAAbbbb1111&#43;CCCCdddd2222"), "[credential removed]&#43;[credential removed]");
    }

    #[test]
    fn a_cut_through_a_credential_leaves_none_of_it() {
        let (redactor, text) = (Redactor::new([SECRET]), format!("abc{SECRET}def"));
        for keep in 4..3 + SECRET.len() {
            assert_eq!(redactor.clean_up_to(text.as_bytes(), keep), b"abc[credential removed]");
        }
    }
}

//! Text helpers. Whatever came from the model, the hands or a server passes `printable` on its way to a terminal.

use std::fmt::Write;

use encoding_rs::{Decoder, DecoderResult, UTF_8};

/// Characters that reorder or hide text without being control characters.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{061c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' | '\u{e0000}'..='\u{e007f}')
}

fn escape(text: &str, kept: &[char]) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if (c.is_control() || is_invisible(c)) && !kept.contains(&c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// Escapes control and direction characters, except line feeds and tabs.
pub fn printable(text: &str) -> String {
    escape(text, &['\n', '\t'])
}

/// Like `printable`, on one line.
pub fn one_line(text: &str) -> String {
    escape(text, &[])
}

/// Like `printable`, and also escapes what emoji need but a reader of code must see: joiners, fillers and variation selectors.
pub fn revealing(text: &str) -> String {
    let is_blank = |c| matches!(c, '\u{ad}' | '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{180b}'..='\u{180f}' | '\u{200c}' | '\u{200d}' | '\u{206a}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0080}'..='\u{e0fff}');
    printable(text).chars().map(|c| if is_blank(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// JSON that is safe on a terminal too: serde leaves C1 and direction characters as they are.
pub fn terminal_safe_json(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        if (c.is_control() && c != '\n') || is_invisible(c) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(out, "\\u{unit:04x}");
            }
        } else {
            out.push(c);
        }
    }
    out
}

/// Decodes UTF-8 that arrives in chunks. Invalid bytes become U+FFFD, and a byte order mark is kept.
pub struct Utf8Stream(Decoder);

impl Default for Utf8Stream {
    fn default() -> Self {
        Self(UTF_8.new_decoder_without_bom_handling())
    }
}

impl Utf8Stream {
    /// The start of a character that the next chunk completes is held back.
    pub fn decode(&mut self, chunk: &[u8]) -> String {
        self.feed(chunk, false)
    }

    /// Ends the stream, and returns a replacement for any character that it left incomplete.
    pub fn finish(&mut self) -> String {
        std::mem::take(self).feed(&[], true)
    }

    fn feed(&mut self, chunk: &[u8], is_last: bool) -> String {
        let capacity = self.0.max_utf8_buffer_length(chunk.len()).expect("a chunk's length is far from overflow");
        let mut text = String::with_capacity(capacity);
        // With that capacity, the decoder takes the whole chunk.
        let _ = self.0.decode_to_string(chunk, &mut text, is_last);
        text
    }
}

/// Decodes the start of a longer text, leaving out a character that the cut has split. `None` means it is not UTF-8.
pub fn decode_cut_utf8(bytes: &[u8]) -> Option<String> {
    let mut decoder = UTF_8.new_decoder_without_bom_handling();
    let mut text = String::with_capacity(decoder.max_utf8_buffer_length_without_replacement(bytes.len())?);
    let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut text, false);
    (result == DecoderResult::InputEmpty).then_some(text)
}

pub fn shorten(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// An error and its causes on one line. Libraries often repeat a cause in the outer message.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut out = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()) {
        let cause = cause.to_string();
        if !out.contains(&cause) {
            out.push_str(if out.is_empty() { "" } else { ": " });
            out.push_str(&cause);
        }
    }
    out
}

pub fn shell_quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

pub fn duration(seconds: i64) -> String {
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", (seconds + 30) / 60),
        7200..172_800 => format!("{}h", (seconds + 1800) / 3600),
        _ => format!("{}d", (seconds + 43_200) / 86_400),
    }
}

pub fn join<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.as_ref().to_owned()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_direction_characters_are_escaped() {
        assert_eq!(printable("a\x1b[2J\r\u{202e}é\n\t"), "a\\u{1b}[2J\\r\\u{202e}é\n\t");
        assert_eq!(one_line("a\nb"), "a\\nb");
    }

    #[test]
    fn safe_json_means_the_same() {
        let value = serde_json::json!({"text": "\u{9b}2J\u{202e}\u{e0041}é\n"});
        let safe = terminal_safe_json(&serde_json::to_string_pretty(&value).unwrap());
        assert!(!safe.contains(['\u{9b}', '\u{202e}', '\u{e0041}']));
        assert_eq!(serde_json::from_str::<serde_json::Value>(&safe).unwrap(), value);
    }

    #[test]
    fn a_cut_character_is_left_out_but_an_invalid_one_is_not_text() {
        assert_eq!(decode_cut_utf8(&"\u{feff}a€".as_bytes()[..6]).as_deref(), Some("\u{feff}a"));
        assert_eq!(decode_cut_utf8(b"a\xffb"), None);
    }

    #[test]
    fn a_repeated_cause_is_said_once() {
        let error = anyhow::anyhow!("refused").context("connect: refused").context("read the role");
        assert_eq!(causes(error.as_ref()), "read the role: connect: refused");
    }
}

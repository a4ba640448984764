//! Text helpers. Whatever came from the model, the hands or a server passes `printable` on its way to a terminal.

use std::fmt::Write;
use std::time::Duration;

use encoding_rs::{Decoder, DecoderResult, UTF_8};

/// Characters that reorder or hide text without being control characters.
fn is_invisible(c: char) -> bool {
    matches!(
        c,
        '\u{061c}' | '\u{200e}' | '\u{200f}' // Direction marks.
            | '\u{2028}'..='\u{202e}' // Line separators and direction overrides.
            | '\u{200b}' | '\u{feff}' | '\u{2060}'..='\u{2069}' // Zero-width spaces and direction isolates.
            | '\u{fffe}' | '\u{ffff}' // Non-characters.
            | '\u{e0000}'..='\u{e007f}' // Tags.
    )
}

/// Characters that show as nothing, but that ordinary text and emoji need.
fn is_blank(c: char) -> bool {
    matches!(
        c,
        '\u{ad}' | '\u{34f}' | '\u{200c}' | '\u{200d}' // The soft hyphen and joiners.
            | '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}' // Hangul fillers.
            | '\u{206a}'..='\u{206f}' // Deprecated format characters.
            | '\u{180b}'..='\u{180f}' | '\u{fe00}'..='\u{fe0f}' | '\u{e0080}'..='\u{e0fff}' // Variation selectors.
    )
}

/// Whether a terminal could take the character as a command, or use it to mislead.
fn is_unsafe(c: char) -> bool {
    c.is_control() || is_invisible(c)
}

fn escape(text: &str, must_escape: impl Fn(char) -> bool) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if must_escape(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// Escapes control and direction characters, except line feeds and tabs.
pub fn printable(text: &str) -> String {
    escape(text, |c| is_unsafe(c) && !matches!(c, '\n' | '\t'))
}

/// Like `printable`, on one line.
pub fn one_line(text: &str) -> String {
    escape(text, is_unsafe)
}

/// Like `printable`, and also escapes the blank characters that a reader of code must see.
pub fn revealing(text: &str) -> String {
    escape(&printable(text), is_blank)
}

/// Makes JSON safe on a terminal too, since serde leaves C1 and direction characters as they are.
pub fn terminal_safe_json(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        if is_unsafe(c) && c != '\n' {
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

/// Cuts `text` after `max_chars` characters, and marks the cut.
pub fn shorten(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// An error and its causes on one line. Libraries often repeat a cause in the outer message.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

pub fn shell_quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// A number with its noun, such as "1 claim" or "2 claims".
pub fn count(number: usize, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{plural}")
}

/// A length of time, rounded to the largest unit of which it has at least two.
pub fn duration(time: Duration) -> String {
    const MINUTE: u64 = 60;
    const HOUR: u64 = 60 * MINUTE;
    const DAY: u64 = 24 * HOUR;
    let seconds = time.as_secs();
    for (unit, symbol) in [(DAY, 'd'), (HOUR, 'h'), (MINUTE, 'm')] {
        if seconds >= 2 * unit {
            return format!("{}{symbol}", seconds.saturating_add(unit / 2) / unit);
        }
    }
    format!("{seconds}s")
}

/// Joins words with commas.
pub fn join<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.as_ref().to_owned()).collect::<Vec<_>>().join(", ")
}

/// Indents the further lines of a text whose first line follows `mark`.
pub fn indent_under(mark: &str, text: &str) -> String {
    let indented_newline = format!("\n{}", " ".repeat(mark.chars().count()));
    text.replace('\n', &indented_newline)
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
    fn a_duration_has_at_least_two_of_its_unit() {
        let times = [119, 120, 7199, 7200, 172_799, 172_800].map(Duration::from_secs);
        assert_eq!(times.map(duration), ["119s", "2m", "120m", "2h", "48h", "2d"]);
    }

    #[test]
    fn a_repeated_cause_is_said_once() {
        let error = anyhow::anyhow!("refused").context("connect: refused").context("read the role");
        assert_eq!(causes(error.as_ref()), "read the role: connect: refused");
    }
}

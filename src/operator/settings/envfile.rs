//! Reads a `.env` file as people write it.
//!
//! The lines are cut here, and only a value in double quotes goes to dotenvy. Given a whole file, dotenvy loses keys
//! after a comment with an apostrophe, expands variables, and quotes the file in its errors.

const BYTE_ORDER_MARK: char = '\u{feff}';
/// Other programs let a value in any of these go on over several lines.
const QUOTES: [char; 3] = ['"', '\'', '`'];
const SHELL_EXPANSIONS: [char; 2] = ['$', '`'];

/// A line that is neither empty nor a comment. What is wrong with it matters only if it is meant for `bh`.
pub struct Entry {
    pub line: usize,
    /// In a line that is no assignment, this is the word that stands where a key would.
    pub key: String,
    pub value: Result<String, SyntaxError>,
    /// Whether the line is part of a quoted value that an earlier line began.
    pub is_quoted: bool,
}

impl Entry {
    pub fn is_assignment(&self) -> bool {
        !matches!(self.value, Err(SyntaxError::Nul | SyntaxError::NoAssignment | SyntaxError::NotAKey))
    }
}

/// What is wrong with a line. It never holds text from the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("the file has NUL bytes, as UTF-16 without a byte order mark does: save it as UTF-8")]
    Nul,
    #[error("expected KEY=value")]
    NoAssignment,
    #[error("the text before = is not a key: keys are letters, digits and _")]
    NotAKey,
    #[error("a quote is not closed on this line")]
    UnclosedQuote,
    #[error("there is text after the closing quote")]
    TextAfterQuote,
    #[error("a backslash in double quotes starts an escape: use single quotes")]
    UnknownEscape,
    #[error(
        "the value has a $ or a backtick, and this file is not run by a shell: \
         write the value out, or put it in single quotes"
    )]
    ShellExpansion,
    #[error("the value has typographic quotes: use plain ones")]
    TypographicQuote,
    #[error("the value has a quote inside it: quote the whole value")]
    InnerQuote,
    #[error("a # touches the value: put a space before a comment, or quote the value")]
    TouchingComment,
    #[error("the value has a space: put it in quotes")]
    Space,
    #[error("~ is not expanded here: write the whole path")]
    Tilde,
    #[error("the value is not valid UTF-8: save the file as UTF-8")]
    Undecodable,
}

pub fn parse(bytes: &[u8]) -> Vec<Entry> {
    // A byte order mark selects UTF-16. Bytes that do not decode are harmless in a comment, and refused in a value.
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    // Without its NULs, unmarked UTF-16 still shows whose keys it has.
    let has_nul = text.contains('\0');
    let text = text.replace('\0', "").replace("\r\n", "\n");
    // Joining two files with `cat` leaves the second one's mark at the start of a line.
    let lines: Vec<&str> =
        text.split(['\n', '\r']).map(|line| line.trim_start_matches(BYTE_ORDER_MARK).trim()).collect();

    let mut entries = Vec::new();
    let mut last_quoted_line = 0;
    for (line, text) in (1..).zip(&lines) {
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        let is_quoted = line <= last_quoted_line;
        let (key, value) = match split_assignment(text) {
            Ok((key, value)) => {
                if !is_quoted {
                    last_quoted_line = line + continuation_lines(value, &lines[line..]);
                }
                (key, parse_value(value))
            }
            Err(cause) => (intended_key(text), Err(cause)),
        };
        let value = if has_nul { Err(SyntaxError::Nul) } else { value };
        entries.push(Entry { line, key: key.to_owned(), value, is_quoted });
    }
    entries
}

/// Splits a line into its key and all that follows the `=`.
fn split_assignment(text: &str) -> Result<(&str, &str), SyntaxError> {
    let assignment = match text.strip_prefix("export") {
        Some(rest) if rest.starts_with(char::is_whitespace) => rest,
        _ => text,
    };
    let (key, value) = assignment.split_once('=').ok_or(SyntaxError::NoAssignment)?;
    let key = key.trim();
    if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(SyntaxError::NotAKey);
    }
    Ok((key, value))
}

/// Finds KEY in other languages' assignments, such as `KEY: value`, `KEY value`, `set KEY=value` and `$env:KEY=value`.
fn intended_key(text: &str) -> &str {
    let before_value = text.split_once('=').map(|(before, _)| before).filter(|before| !before.contains(": "));
    let is_punctuation = |c: char| c.is_whitespace() || QUOTES.contains(&c) || ":?+".contains(c);
    let mut words = before_value.unwrap_or(text).split(is_punctuation).filter(|word| !word.is_empty());
    let word = if before_value.is_some() { words.next_back() } else { words.next() };
    word.unwrap_or_default()
}

/// How many of the `following` lines belong to a value. A quote that is never properly closed takes none.
fn continuation_lines(value: &str, following: &[&str]) -> usize {
    let value = value.trim_start();
    let Some(quote) = value.chars().next().filter(|c| QUOTES.contains(c)) else { return 0 };
    if after_closing(quote, &value[1..]).is_some() {
        return 0;
    }
    for (count, line) in (1..).zip(following) {
        if let Some(rest) = after_closing(quote, line) {
            return if expect_only_comment(rest).is_ok() { count } else { 0 };
        }
    }
    0
}

fn after_closing(quote: char, text: &str) -> Option<&str> {
    let (_, rest) = if quote == '"' { split_at_closing_quote(text)? } else { text.split_once(quote)? };
    Some(rest)
}

/// Parses all that follows the `=`.
fn parse_value(text: &str) -> Result<String, SyntaxError> {
    let value = if let Some(after_quote) = text.trim_start().strip_prefix('\'') {
        single_quoted(after_quote)?
    } else if let Some(after_quote) = text.trim_start().strip_prefix('"') {
        double_quoted(after_quote)?
    } else {
        unquoted(text)?
    };
    if value.contains(char::REPLACEMENT_CHARACTER) {
        return Err(SyntaxError::Undecodable);
    }
    Ok(value)
}

fn single_quoted(after_quote: &str) -> Result<String, SyntaxError> {
    let (value, rest) = after_quote.split_once('\'').ok_or(SyntaxError::UnclosedQuote)?;
    expect_only_comment(rest)?;
    Ok(value.to_owned())
}

fn double_quoted(after_quote: &str) -> Result<String, SyntaxError> {
    let (escaped, rest) = split_at_closing_quote(after_quote).ok_or(SyntaxError::UnclosedQuote)?;
    expect_only_comment(rest)?;
    let without_escapes = escaped.replace(r"\\", "").replace(r"\$", "");
    if without_escapes.contains(SHELL_EXPANSIONS) {
        return Err(SyntaxError::ShellExpansion);
    }
    let assignment = format!("KEY=\"{escaped}\"");
    match dotenvy::from_read_iter(assignment.as_bytes()).next() {
        Some(Ok((_, value))) => Ok(value),
        _ => Err(SyntaxError::UnknownEscape),
    }
}

/// Splits around the first `"` that no backslash escapes.
fn split_at_closing_quote(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    for (index, c) in text.char_indices() {
        if c == '"' && !is_escaped {
            return Some((&text[..index], &text[index + 1..]));
        }
        is_escaped = c == '\\' && !is_escaped;
    }
    None
}

fn expect_only_comment(rest: &str) -> Result<(), SyntaxError> {
    match rest.trim_start().chars().next() {
        None | Some('#') => Ok(()),
        Some(_) => Err(SyntaxError::TextAfterQuote),
    }
}

/// Refuses whatever a shell and another reader of `.env` files would understand differently.
fn unquoted(text: &str) -> Result<String, SyntaxError> {
    let value = strip_comment(text).trim();
    if value.contains(SHELL_EXPANSIONS) {
        Err(SyntaxError::ShellExpansion)
    } else if value.contains(['“', '”', '‘', '’']) {
        Err(SyntaxError::TypographicQuote)
    } else if value.contains(['"', '\'']) {
        Err(SyntaxError::InnerQuote)
    } else if value.contains('#') {
        Err(SyntaxError::TouchingComment)
    } else if value.contains(char::is_whitespace) {
        Err(SyntaxError::Space)
    } else if value.starts_with('~') {
        Err(SyntaxError::Tilde)
    } else {
        Ok(value.to_owned())
    }
}

/// A comment starts at a `#` that follows white space.
fn strip_comment(text: &str) -> &str {
    let mut before_each_hash = text.match_indices('#').map(|(index, _)| &text[..index]);
    before_each_hash.find(|before| before.ends_with(char::is_whitespace)).unwrap_or(text)
}

#[cfg(test)]
mod tests;

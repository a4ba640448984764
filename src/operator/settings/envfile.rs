//! Reads a `.env` file as people write it.
//!
//! The lines are cut here, and only a value in double quotes goes to dotenvy. Given a whole file, dotenvy loses keys
//! after a comment with an apostrophe, expands variables, and quotes the file in its errors.

const BYTE_ORDER_MARK: char = '\u{feff}';
const SHELL_EXPANSIONS: [char; 2] = ['$', '`'];

pub struct Entry {
    pub line: usize,
    pub key: String,
    /// An unreadable value matters only when the key is one of `bh`'s, since the file may serve other programs too.
    pub value: Result<String, SyntaxError>,
}

/// A line after which the rest of the file cannot be trusted.
#[derive(Debug, PartialEq, Eq)]
pub struct FileError {
    pub line: usize,
    pub cause: SyntaxError,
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

pub fn parse(bytes: &[u8]) -> Result<Vec<Entry>, FileError> {
    // A byte order mark selects UTF-16. Bytes that do not decode are harmless in a comment, and refused in a value.
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(FileError { line: 1, cause: SyntaxError::Nul });
    }
    let mut entries = Vec::new();
    for (line, text) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        // Joining two files with `cat` leaves the second one's mark at the start of a line.
        let text = text.trim_start_matches(BYTE_ORDER_MARK).trim();
        if !text.is_empty() && !text.starts_with('#') {
            entries.push(parse_entry(line, text).map_err(|cause| FileError { line, cause })?);
        }
    }
    Ok(entries)
}

fn parse_entry(line: usize, text: &str) -> Result<Entry, SyntaxError> {
    let assignment = match text.strip_prefix("export") {
        Some(rest) if rest.starts_with(char::is_whitespace) => rest,
        _ => text,
    };
    let (key, value) = assignment.split_once('=').ok_or(SyntaxError::NoAssignment)?;
    let key = key.trim();
    if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(SyntaxError::NotAKey);
    }
    match parse_value(value) {
        // The following lines could be the rest of this value, or they could be settings.
        Err(SyntaxError::UnclosedQuote) => Err(SyntaxError::UnclosedQuote),
        value => Ok(Entry { line, key: key.to_owned(), value }),
    }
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

//! Reads `bh.toml`, key by key, and collects what is wrong with the line that it is on.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fmt, mem};

use secrecy::{ExposeSecret, SecretString};
use strsim::damerau_levenshtein;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{Expected, SettingsError};
use super::key::Parser;
use crate::shared::input::{self, MIB};
use crate::shared::text::{join, one_line, shorten};

const DEFAULT_FILE: &str = "bh.toml";
const MAX_BYTES: u64 = MIB;
/// A key this close to a known one is taken for a misspelling of it.
const MAX_EDITS: usize = 3;
const MAX_SHOWN_KEY_CHARS: usize = 64;
/// Somebody who has named the wrong file is not helped by more messages than this.
const MAX_PROBLEMS: usize = 20;

#[derive(Debug)]
pub(super) struct TomlFile {
    path: PathBuf,
    /// The file should hold no secret, but may by mistake.
    text: SecretString,
}

/// Where in the file something is.
type Span = Range<usize>;

/// A table whose keys are taken one by one. Those that nobody takes are unknown.
pub(super) struct Table<'a> {
    pub name: String,
    span: Span,
    entries: DeTable<'a>,
    known_keys: Vec<&'static str>,
}

/// A value that is refused reads as unset, so that reading can go on.
pub(super) struct TomlReader<'a> {
    file: &'a TomlFile,
    problems: Vec<(usize, String)>,
}

impl TomlFile {
    /// The file that the user named, or else the `bh.toml` beside `env_file`, or else that of the current folder.
    pub fn find(named: Option<&Path>, env_file: Option<&Path>) -> Result<Option<Self>, SettingsError> {
        let beside_env_file = env_file.map(|file| file.with_file_name(DEFAULT_FILE));
        let mut usual_paths = beside_env_file.as_deref().into_iter().chain([Path::new(DEFAULT_FILE)]);
        // A link that leads nowhere counts as there, or it would remove every role.
        let is_there = |path: &&Path| path.is_symlink() || !matches!(path.try_exists(), Ok(false));
        let Some(path) = named.or_else(|| usual_paths.find(is_there)) else { return Ok(None) };
        match input::read_document(path, MAX_BYTES) {
            Ok(text) => Ok(Some(Self::new(path, text))),
            Err(source) => Err(SettingsError::UnreadableToml { path: path.to_owned(), source }),
        }
    }

    pub fn new(path: &Path, text: String) -> Self {
        Self { path: path.to_owned(), text: text.into() }
    }

    /// A path in the file is relative to the file.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }
}

impl<'a> Table<'a> {
    fn new(name: &str, span: Span, entries: DeTable<'a>) -> Self {
        Self { name: name.to_owned(), span, entries, known_keys: Vec::new() }
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    pub fn has_table(&self, key: &str) -> bool {
        self.entries.get(key).is_some_and(|value| value.get_ref().is_table())
    }

    fn take(&mut self, key: &'static str) -> Option<Spanned<DeValue<'a>>> {
        self.known_keys.push(key);
        self.entries.remove(key)
    }
}

impl<'a> TomlReader<'a> {
    pub fn new(file: &'a TomlFile) -> Self {
        Self { file, problems: Vec::new() }
    }

    pub fn top_level(&mut self) -> Table<'a> {
        let entries = DeTable::parse(self.file.text.expose_secret()).map(Spanned::into_inner);
        let entries = entries.unwrap_or_else(|error| {
            self.refuse_at(error.span().unwrap_or_default(), error.message());
            DeTable::default()
        });
        Table::new("", Span::default(), entries)
    }

    /// The tables of the form `[key.NAME]`.
    pub fn named_tables(&mut self, parent: &mut Table<'a>, key: &'static str) -> Vec<Table<'a>> {
        let Some(value) = parent.take(key) else { return Vec::new() };
        let expected = format!("{key} must hold only tables, each headed [{key}.NAME]");
        let span = value.span();
        let DeValue::Table(by_name) = value.into_inner() else {
            self.refuse_at(span, expected);
            return Vec::new();
        };
        let mut tables = Vec::new();
        for (name, value) in by_name {
            match value.into_inner() {
                DeValue::Table(entries) => tables.push(Table::new(name.get_ref(), name.span(), entries)),
                _ => self.refuse_at(name.span(), &expected),
            }
        }
        tables
    }

    /// A text or a number, which is spelt as the flat setting is.
    pub fn value<T>(&mut self, table: &mut Table<'a>, key: &'static str, parse: Parser<T>) -> Option<T> {
        let value = table.take(key)?;
        let parsed = match value.get_ref() {
            DeValue::String(text) => parse(text),
            DeValue::Integer(number) => parse(&number.to_string()),
            DeValue::Float(number) => parse(number.as_str()),
            _ => Err(Expected::new("a text in quotes, or a number")),
        };
        self.accept(key, value.span(), parsed)
    }

    /// A list of texts, which `parse` gets as the flat setting's one text with commas.
    pub fn list<T>(&mut self, table: &mut Table<'a>, key: &'static str, parse: Parser<Vec<T>>) -> Vec<T> {
        let Some(value) = table.take(key) else { return Vec::new() };
        let items: Option<Vec<&str>> = match value.get_ref() {
            DeValue::Array(items) => items.iter().map(|item| item.get_ref().as_str()).collect(),
            DeValue::String(text) => Some(vec![text]),
            _ => None,
        };
        let parsed = items.ok_or(Expected::new("a list of texts in quotes")).and_then(|items| parse(&items.join(",")));
        self.accept(key, value.span(), parsed).unwrap_or_default()
    }

    /// A list of one or more texts, each of which `parse` gets by itself.
    pub fn each<T>(&mut self, table: &mut Table<'a>, key: &'static str, parse: Parser<T>) -> Option<Vec<T>> {
        let value = table.take(key)?;
        let texts: Option<Vec<&str>> = match value.get_ref() {
            DeValue::Array(items) if !items.is_empty() => items.iter().map(|item| item.get_ref().as_str()).collect(),
            _ => None,
        };
        let Some(texts) = texts else {
            self.refuse_at(value.span(), format!(r#"{key} must be a list of one or more texts, such as ["a", "b"]"#));
            return None;
        };
        self.accept(&format!("each item of {key}"), value.span(), texts.into_iter().map(parse).collect())
    }

    /// A table of texts whose keys the user chooses. `parse` gets each key with its text.
    pub fn map<T>(
        &mut self,
        table: &mut Table<'a>,
        key: &'static str,
        parse: fn(&str, &str) -> Result<T, Expected>,
    ) -> BTreeMap<String, T> {
        let mut parsed = BTreeMap::new();
        let Some(value) = table.take(key) else { return parsed };
        let DeValue::Table(entries) = value.get_ref() else {
            self.refuse_at(value.span(), format!(r#"{key} must be a table, such as {{ name = "string" }}"#));
            return parsed;
        };
        for (name, value) in entries {
            let item = parse(name.get_ref(), value.get_ref().as_str().unwrap_or_default());
            if let Some(item) = self.accept(&format!("{key}.{}", shown(name.get_ref())), name.span(), item) {
                parsed.insert(name.get_ref().to_string(), item);
            }
        }
        parsed
    }

    /// A flag that is left out is false.
    pub fn flag(&mut self, table: &mut Table<'a>, key: &'static str) -> bool {
        let Some(value) = table.take(key) else { return false };
        let parsed = value.get_ref().as_bool().ok_or(Expected::new("true or false, without quotes"));
        self.accept(key, value.span(), parsed).unwrap_or_default()
    }

    pub fn refuse(&mut self, table: &Table, reason: impl fmt::Display) {
        self.refuse_at(table.span.clone(), reason);
    }

    /// Refuses each key of the table that has not been taken.
    pub fn refuse_other_keys(&mut self, table: &mut Table) {
        for (key, _) in mem::take(&mut table.entries) {
            let advice = match closest(key.get_ref(), &table.known_keys) {
                Some(known) => format!("did you mean {known}?"),
                None => format!("the keys here are: {}", join(&table.known_keys)),
            };
            self.refuse_at(key.span(), format!("{} is not a key; {advice}", shown(key.get_ref())));
        }
    }

    /// The problems, in the order of their lines.
    pub fn finish(mut self) -> Vec<String> {
        self.problems.sort();
        self.problems.truncate(MAX_PROBLEMS);
        let text = self.file.text.expose_secret().as_bytes();
        let describe = |(offset, reason): &(usize, String)| {
            let line = text.iter().take(*offset).filter(|byte| **byte == b'\n').count() + 1;
            format!("{}:{line}: {reason}", self.file.path.display())
        };
        self.problems.iter().map(describe).collect()
    }

    fn accept<T>(&mut self, key: &str, span: Span, parsed: Result<T, Expected>) -> Option<T> {
        parsed.map_err(|expected| self.refuse_at(span, format!("{key} must be {expected}"))).ok()
    }

    fn refuse_at(&mut self, span: Span, reason: impl fmt::Display) {
        self.problems.push((span.start, reason.to_string()));
    }
}

/// One word of a command.
pub(super) fn word(text: &str) -> Result<String, Expected> {
    if text.contains('\0') { Err(Expected::new("a text with no NUL character")) } else { Ok(text.to_owned()) }
}

fn shown(key: &str) -> String {
    one_line(&shorten(key, MAX_SHOWN_KEY_CHARS))
}

/// The known key that `typed` was meant to be. It may be spelt as the flat setting is, as `HANDS_IMAGE` for `image`.
fn closest(typed: &str, known: &[&'static str]) -> Option<&'static str> {
    let typed = shorten(typed, MAX_SHOWN_KEY_CHARS).to_lowercase();
    let nearest = known.iter().copied().min_by_key(|key| damerau_levenshtein(key, &typed))?;
    if damerau_levenshtein(nearest, &typed) <= MAX_EDITS.min(typed.len() / 2) {
        return Some(nearest);
    }
    known.iter().copied().filter(|key| typed.contains(key)).max_by_key(|key| key.len())
}

//! Finds and reads the settings files, and says what each of their lines is to `bh`.

use std::io;
use std::path::Path;

use itertools::Itertools;

use super::envfile::{self, Entry};
use super::error::SettingsError;
use super::names;
use crate::shared::input::{self, MIB};

/// The file that only `bh` reads.
pub const OWN_FILE: &str = "bh.env";
/// The file that a project's other programs may read too.
pub const SHARED_FILE: &str = ".env";
const MAX_BYTES: u64 = MIB;

pub(super) struct SettingsFile {
    pub path: String,
    /// Whether all of it is meant for `bh`. Only the name `bh.env` says so.
    pub is_own: bool,
    pub entries: Vec<Entry>,
}

/// What a line is to `bh`.
pub(super) enum Meaning<'a> {
    /// It sets this key or credential, or was meant to.
    Setting(&'a str),
    /// Its name is a misspelling of this key.
    Misspelt(&'static str),
    Other,
}

impl SettingsFile {
    /// The file that the user named, or else those of the default files that exist.
    pub fn find(named: Option<&Path>) -> Result<Vec<Self>, SettingsError> {
        if let Some(path) = named {
            return Ok(vec![Self::read(path)?]);
        }
        let mut files = Vec::new();
        for path in [SHARED_FILE, OWN_FILE].map(Path::new) {
            match Self::read(path) {
                // A folder called .env is a Python virtualenv.
                Err(SettingsError::Unreadable { source, .. })
                    if matches!(source.kind(), io::ErrorKind::NotFound | io::ErrorKind::IsADirectory) => {}
                file => files.push(file?),
            }
        }
        Ok(files)
    }

    fn read(path: &Path) -> Result<Self, SettingsError> {
        match input::read(path, MAX_BYTES) {
            Ok(bytes) => Ok(Self::parse(path, &bytes)),
            Err(source) => Err(SettingsError::Unreadable { path: path.to_owned(), source }),
        }
    }

    pub fn parse(path: &Path, bytes: &[u8]) -> Self {
        Self { path: path.display().to_string(), is_own: path.ends_with(OWN_FILE), entries: envfile::parse(bytes) }
    }

    pub fn meaning<'a>(&self, entry: &'a Entry) -> Meaning<'a> {
        if !self.is_own && names::is_another_programs(&entry.key, entry.value.as_deref().ok()) {
            return Meaning::Other;
        }
        if let Some(key) = names::setting(&entry.key) {
            return Meaning::Setting(key);
        }
        // A title such as "Platform settings" is not an attempt at a setting.
        if !entry.is_assignment() && entry.key.contains(char::is_lowercase) {
            return Meaning::Other;
        }
        let is_meant_for_bh = self.is_own || names::is_own(&entry.key);
        let key = if is_meant_for_bh { names::resembled(&entry.key) } else { names::mistyped(&entry.key) };
        key.map_or(Meaning::Other, Meaning::Misspelt)
    }

    fn serves_other_programs(&self) -> bool {
        self.entries.iter().any(|entry| entry.is_assignment() && matches!(self.meaning(entry), Meaning::Other))
    }
}

/// Where new settings belong. That is `.env`, unless `bh.env` would override it or it is not `bh`'s to replace.
pub fn file_to_write() -> &'static Path {
    let (own, shared) = (Path::new(OWN_FILE), Path::new(SHARED_FILE));
    let is_taken = || match SettingsFile::read(shared) {
        Ok(file) => file.serves_other_programs(),
        Err(_) => shared.exists(),
    };
    if own.exists() || is_taken() { own } else { shared }
}

/// The settings that `.env` has a line for.
pub fn keys_in_shared_file() -> Vec<String> {
    let Ok(file) = SettingsFile::read(Path::new(SHARED_FILE)) else { return Vec::new() };
    let keys = file.entries.iter().filter_map(|entry| names::setting(&entry.key));
    keys.unique().map(str::to_owned).collect()
}

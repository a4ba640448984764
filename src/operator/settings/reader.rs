//! Parses one key at a time and collects what is wrong, so that the user sees every problem at once.

use std::collections::BTreeMap;

use itertools::Itertools;
use secrecy::SecretString;

use super::catalog;
use super::destinations::{CREDENTIAL_PREFIX, check_credential};
use super::error::SettingsError;
use super::key::{Key, KeyInfo, OptionalKey, Parser};
use super::sources::{Problem, Sources};

/// A value that is refused reads as unset, so that reading can go on. `finish` then fails.
pub(super) struct Reader<'a> {
    pub sources: &'a Sources,
    /// Why each refused key was refused, by its name.
    refused_keys: BTreeMap<&'static str, Problem>,
    refused_credentials: Vec<Problem>,
    /// What is wrong in `bh.toml`.
    pub toml_problems: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(sources: &'a Sources) -> Self {
        Self { sources, refused_keys: BTreeMap::new(), refused_credentials: Vec::new(), toml_problems: Vec::new() }
    }

    pub fn value<T>(&mut self, key: &Key<T>) -> T {
        self.parse_given(&key.info, key.parse).unwrap_or_else(|| key.default_value())
    }

    pub fn optional<T>(&mut self, key: &OptionalKey<T>) -> Option<T> {
        self.parse_given(&key.info, key.parse)
    }

    /// Where a key's value comes from, for a message.
    pub fn origin(&self, key: &KeyInfo) -> String {
        self.sources.origin(key).map_or_else(|| "default".to_owned(), ToString::to_string)
    }

    /// Whether the key's value was given in a way that only `bh` reads.
    pub fn has_own_value(&self, key: &KeyInfo) -> bool {
        self.sources.has_own_value(key.name)
    }

    /// The credentials of these names. One that is unset is no problem here: the cluster may have it.
    pub fn credentials<'d>(&mut self, names: impl Iterator<Item = &'d String>) -> BTreeMap<String, SecretString> {
        let mut credentials = BTreeMap::new();
        for name in names.unique() {
            let Some(header) = self.sources.given(&format!("{CREDENTIAL_PREFIX}{name}")) else { continue };
            if let Err(expected) = check_credential(header.text()) {
                self.refused_credentials.push(header.refuse(format!("must be {expected}")));
                continue;
            }
            credentials.insert(name.clone(), header.text.clone());
        }
        credentials
    }

    /// Fails with the file's problems, then those of the keys in the catalog's order, then the others.
    pub fn finish(mut self) -> Result<(), SettingsError> {
        let mut problems = self.sources.problems().cloned().collect_vec();
        problems.extend(catalog::all().filter_map(|key| self.refused_keys.remove(key.name)));
        problems.append(&mut self.refused_credentials);
        if problems.is_empty() && self.toml_problems.is_empty() {
            return Ok(());
        }
        if problems.is_empty() {
            return Err(SettingsError::InvalidToml(self.toml_problems));
        }
        Err(SettingsError::Invalid {
            may_be_another_programs: problems.iter().any(Problem::is_in_shared_file),
            problems: problems.into_iter().map(|problem| problem.message).chain(self.toml_problems).collect(),
        })
    }

    fn parse_given<T>(&mut self, key: &KeyInfo, parse: Parser<T>) -> Option<T> {
        let given = self.sources.given(key.name)?;
        match parse(given.text()) {
            Ok(value) => Some(value),
            Err(expected) => {
                self.refused_keys.insert(key.name, given.refuse(format!("must be {expected}")));
                None
            }
        }
    }
}

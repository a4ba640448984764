//! Parses one key at a time and collects what is wrong, so that the user sees every problem at once.

use std::collections::BTreeMap;

use itertools::Itertools;
use secrecy::{ExposeSecret, SecretString};

use super::catalog;
use super::destinations::{CREDENTIAL_PREFIX, check_credential};
use super::error::SettingsError;
use super::key::{Key, KeyInfo, OptionalKey, Parser};
use super::sources::Sources;
use crate::shared::config::Destination;

/// A value that is refused reads as unset, so that reading can go on. `finish` then fails.
pub(super) struct Reader<'a> {
    sources: &'a Sources,
    /// Why each refused key was refused, by its name.
    refused_keys: BTreeMap<&'static str, String>,
    refused_credentials: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(sources: &'a Sources) -> Self {
        Self { sources, refused_keys: BTreeMap::new(), refused_credentials: Vec::new() }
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

    /// The credentials that `destinations` name. One that is unset is no problem here: the cluster may have it.
    pub fn credentials(&mut self, destinations: &[Destination]) -> BTreeMap<String, SecretString> {
        let mut credentials = BTreeMap::new();
        for name in destinations.iter().filter_map(|destination| destination.credential.as_ref()).unique() {
            let Some(header) = self.sources.credentials.get(name) else { continue };
            if let Err(expected) = check_credential(header.expose_secret()) {
                self.refused_credentials.push(format!("{CREDENTIAL_PREFIX}{name} must be {expected}"));
                continue;
            }
            credentials.insert(name.clone(), header.clone());
        }
        credentials
    }

    /// Fails with the file's problems, then those of the keys in the catalog's order, then those of the credentials.
    pub fn finish(mut self) -> Result<(), SettingsError> {
        let mut problems = self.sources.problems.clone();
        problems.extend(catalog::all().filter_map(|key| self.refused_keys.remove(key.name)));
        problems.append(&mut self.refused_credentials);
        if problems.is_empty() { Ok(()) } else { Err(SettingsError::Invalid(problems)) }
    }

    fn parse_given<T>(&mut self, key: &KeyInfo, parse: Parser<T>) -> Option<T> {
        let given = self.sources.given(key)?;
        match parse(given.text()) {
            Ok(value) => Some(value),
            Err(expected) => {
                self.refused_keys.insert(key.name, format!("{}: {} must be {expected}", given.origin, key.name));
                None
            }
        }
    }
}

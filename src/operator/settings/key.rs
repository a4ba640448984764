//! What a setting is made of: a name, a description, and the parser that gives its value.

use secrecy::SecretString;

use super::error::Expected;
use super::parse;

pub type Parser<T> = fn(&str) -> Result<T, Expected>;

/// What the help, the manual and the reader of `.env` know about a setting, whatever its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyInfo {
    pub name: &'static str,
    pub default: Option<&'static str>,
    pub help: &'static str,
    is_secret: bool,
}

impl KeyInfo {
    /// The name of the setting's flag. A secret has none, since other users can see argument lists.
    pub fn flag(&self) -> Option<String> {
        if self.is_secret { None } else { Some(self.name.to_lowercase().replace('_', "-")) }
    }
}

/// A setting that has a default, and so always has a value.
pub struct Key<T> {
    pub info: KeyInfo,
    pub parse: Parser<T>,
}

impl<T> Key<T> {
    pub(super) const fn new(name: &'static str, default: &'static str, parse: Parser<T>, help: &'static str) -> Self {
        Self { info: KeyInfo { name, default: Some(default), help, is_secret: false }, parse }
    }

    pub(super) fn default_value(&self) -> T {
        (self.parse)(self.info.default.unwrap_or_default()).expect("every default passes its own parser")
    }
}

/// A setting that may be unset.
pub struct OptionalKey<T> {
    pub info: KeyInfo,
    pub parse: Parser<T>,
}

impl<T> OptionalKey<T> {
    pub(super) const fn new(name: &'static str, parse: Parser<T>, help: &'static str) -> Self {
        Self { info: KeyInfo { name, default: None, help, is_secret: false }, parse }
    }
}

impl OptionalKey<SecretString> {
    pub(super) const fn secret(name: &'static str, help: &'static str) -> Self {
        Self { info: KeyInfo { name, default: None, help, is_secret: true }, parse: parse::secret }
    }
}

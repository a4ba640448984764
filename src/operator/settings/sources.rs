//! Merges the file, the environment and the flags as text, and remembers where each value came from.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fmt, fs, io};

use secrecy::{ExposeSecret, SecretString};

use super::catalog;
use super::destinations::credential_name;
use super::envfile::{self, Entry};
use super::error::SettingsError;
use super::key::KeyInfo;

pub const DEFAULT_FILE: &str = ".env";

/// The settings on the command line, by the name of their key.
pub type Flags = BTreeMap<&'static str, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File { path: String, line: usize },
    Environment,
    Flag(String),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{path}:{line}"),
            Self::Environment => f.write_str("the environment"),
            Self::Flag(flag) => write!(f, "--{flag}"),
        }
    }
}

/// A value that has not been parsed. Any of them may be a secret on the wrong line.
#[derive(Debug)]
pub(super) struct Given {
    text: SecretString,
    pub origin: Origin,
}

impl Given {
    pub fn text(&self) -> &str {
        self.text.expose_secret()
    }
}

/// What the user has set. An empty value counts as unset.
#[derive(Debug, Default)]
pub struct Sources {
    given: BTreeMap<&'static str, Given>,
    /// The values of `HTTP_CREDENTIAL_NAME`, by NAME.
    pub(super) credentials: BTreeMap<String, SecretString>,
    /// The lines of the file that are refused.
    pub(super) problems: Vec<String>,
    pub(super) warnings: Vec<String>,
}

impl Sources {
    /// Takes `env_file`, or else `.env` if there is one, and lays the environment and the flags over it.
    pub fn load(env_file: Option<&Path>, flags: &Flags) -> Result<Self, SettingsError> {
        let path = env_file.unwrap_or(Path::new(DEFAULT_FILE));
        let bytes = match fs::read(path) {
            Ok(bytes) => bytes,
            // A folder called .env is a Python virtualenv.
            Err(error) if env_file.is_none() && (error.kind() == io::ErrorKind::NotFound || path.is_dir()) => {
                Vec::new()
            }
            Err(source) => return Err(SettingsError::Unreadable { path: path.to_owned(), source }),
        };
        Ok(Self::from_file(&path.display().to_string(), &bytes).with_overrides(&process_environment(), flags))
    }

    /// Takes only the environment and the flags.
    pub fn without_file(flags: &Flags) -> Self {
        Self::default().with_overrides(&process_environment(), flags)
    }

    /// Where a key's value comes from, or `None` if it is unset.
    pub fn origin(&self, key: &KeyInfo) -> Option<&Origin> {
        self.given(key).map(|given| &given.origin)
    }

    pub(super) fn given(&self, key: &KeyInfo) -> Option<&Given> {
        self.given.get(key.name)
    }

    pub(super) fn from_file(path: &str, bytes: &[u8]) -> Self {
        let mut sources = Self::default();
        match envfile::parse(bytes) {
            Ok(entries) => {
                for entry in entries {
                    sources.add_entry(path, entry);
                }
            }
            Err(error) => sources.problems.push(format!("{path}:{}: {}", error.line, error.cause)),
        }
        sources
    }

    fn add_entry(&mut self, path: &str, entry: Entry) {
        let origin = Origin::File { path: path.to_owned(), line: entry.line };
        let key = catalog::find(&entry.key);
        let credential = credential_name(&entry.key);
        match (key, credential, entry.value) {
            (None, None, _) => self.note_unknown_key(&entry.key, &origin),
            (_, _, Err(cause)) => self.problems.push(format!("{origin}: {}: {cause}", entry.key)),
            (Some(key), _, Ok(text)) => self.set_from_file(key, text, origin),
            (None, Some(name), Ok(text)) => self.set_credential_from_file(name, text),
        }
    }

    fn set_credential_from_file(&mut self, name: &str, text: String) {
        if text.is_empty() {
            self.credentials.remove(name);
        } else {
            self.credentials.insert(name.to_owned(), text.into());
        }
    }

    fn note_unknown_key(&mut self, name: &str, origin: &Origin) {
        if let Some(nearest) = catalog::nearest(name) {
            // A near miss is refused, because a misspelt NAMESPACE would aim a cleanup at the default install.
            self.problems.push(format!("{origin}: {name} is not a setting; did you mean {nearest}?"));
        } else if name.contains(char::is_lowercase) {
            // A pasted base64 secret also looks like `KEY=`, so only a name in capitals is repeated.
            self.warnings.push(format!("{origin}: not a setting of bh; ignored"));
        } else {
            self.warnings.push(format!("{origin}: {name} is not a setting of bh; ignored"));
        }
    }

    fn set_from_file(&mut self, key: &KeyInfo, text: String, origin: Origin) {
        if let Some(earlier) = self.given.remove(key.name)
            && earlier.text() != text
        {
            self.warnings.push(format!("{origin}: {} replaces its value from {}", key.name, earlier.origin));
        }
        if !text.is_empty() {
            self.set(key, &text, origin);
        }
    }

    pub(super) fn with_overrides(mut self, environment: &BTreeMap<String, String>, flags: &Flags) -> Self {
        for key in catalog::all() {
            if let Some(flag) = key.flag()
                && let Some(text) = flags.get(key.name).filter(|text| !text.is_empty())
            {
                self.set(key, text, Origin::Flag(flag));
            } else if let Some(text) = environment.get(key.name).filter(|text| !text.is_empty()) {
                self.set_from_environment(key, text);
            }
        }
        for (variable, text) in environment {
            if let Some(name) = credential_name(variable)
                && !text.is_empty()
            {
                self.credentials.insert(name.to_owned(), text.as_str().into());
            }
        }
        self
    }

    fn set_from_environment(&mut self, key: &KeyInfo, text: &str) {
        if let Some(in_file) = self.given.get(key.name)
            && in_file.text() != text
        {
            self.warnings.push(format!("{} in the environment overrides {}", key.name, in_file.origin));
        }
        self.set(key, text, Origin::Environment);
    }

    fn set(&mut self, key: &KeyInfo, text: &str, origin: Origin) {
        self.given.insert(key.name, Given { text: text.into(), origin });
    }
}

/// A variable that is not Unicode counts as unset.
fn process_environment() -> BTreeMap<String, String> {
    env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?))).collect()
}

//! Merges flags, the environment, the file and the defaults, and remembers where each value came from.

use std::collections::BTreeMap;
use std::path::Path;

use super::destinations::{CREDENTIAL_PREFIX, is_credential, is_credential_name};
use super::envfile;
use super::envfile::Problem;
use super::keys;
use crate::operator::ui::Failure;

#[derive(Clone, Debug, Default)]
pub struct Values {
    /// The value and its origin. A key at its default is not here.
    given: BTreeMap<&'static str, (String, String)>,
    /// The values of `HTTP_CREDENTIAL_NAME`, by NAME.
    pub credentials: BTreeMap<String, secrecy::SecretString>,
    pub warnings: Vec<String>,
}

impl Values {
    /// `file` is the path given with `--env-file`; without one, `.env` is read if it exists.
    pub fn load(file: Option<&Path>, flags: &BTreeMap<&'static str, String>) -> Result<Self, Failure> {
        let path = file.unwrap_or(Path::new(".env"));
        let bytes = match std::fs::read(path) {
            Ok(bytes) => bytes,
            // A folder called .env is a Python virtualenv.
            Err(error) if file.is_none() && (error.kind() == std::io::ErrorKind::NotFound || path.is_dir()) => {
                Vec::new()
            }
            Err(error) => return Err(Failure::usage(format!("cannot read {}: {error}", path.display()))),
        };
        Self::merge(&path.display().to_string(), &bytes, crate::shared::env::env_var, flags)
    }

    pub fn merge(
        file: &str,
        bytes: &[u8],
        environment: impl Fn(&str) -> Option<String>,
        flags: &BTreeMap<&'static str, String>,
    ) -> Result<Self, Failure> {
        let mut values = Self::default();
        let mut problems = values.read_file(file, bytes);
        for key in keys::all() {
            if let (Some(value), Some(flag)) = (flags.get(key.name).filter(|value| !value.is_empty()), key.flag()) {
                values.given.insert(key.name, (value.clone(), format!("--{flag}")));
            } else if let Some(value) = environment(key.name).filter(|value| !value.is_empty()) {
                let replaced = values.given.insert(key.name, (value.clone(), "the environment".into()));
                if let Some((_, origin)) = replaced.filter(|(old, _)| *old != value) {
                    values.warnings.push(format!("{} in the environment overrides {origin}", key.name));
                }
            }
            if let Some((value, origin)) = values.given.get(key.name)
                && let Err(expected) = key.rule.check(value)
            {
                problems.push(format!("{origin}: {} must be {expected}", key.name));
            }
        }
        let destinations = super::destinations::destinations(&values.get("HTTP_DESTINATIONS").unwrap_or_default());
        for name in destinations.into_iter().flatten().filter_map(|destination| destination.credential) {
            let key = format!("{CREDENTIAL_PREFIX}{name}");
            values
                .credentials
                .extend(environment(&key).filter(|value| !value.is_empty()).map(|value| (name.clone(), value.into())));
            if values
                .credentials
                .get(&name)
                .is_some_and(|value| !is_credential(secrecy::ExposeSecret::expose_secret(value)))
            {
                problems.push(format!("{key} must be a header such as 'Authorization: Bearer TOKEN', with a secret of at least 8 characters"));
            }
        }
        if problems.is_empty() {
            return Ok(values);
        }
        Err(Failure::usage(problems.join("\n"))
            .hint("correct the setting; `bh generate env-example` describes every key"))
    }

    fn read_file(&mut self, file: &str, bytes: &[u8]) -> Vec<String> {
        let entries = match envfile::parse(bytes) {
            Ok(entries) => entries,
            Err(Problem(line, cause)) => return vec![format!("{file}:{line}: {cause}")],
        };
        let mut problems = Vec::new();
        for entry in entries {
            let origin = format!("{file}:{}", entry.line);
            if let Some(name) = entry.key.strip_prefix(CREDENTIAL_PREFIX).filter(|name| is_credential_name(name)) {
                self.credentials.remove(name);
                match entry.value {
                    Ok(value) => self.credentials.extend((!value.is_empty()).then(|| (name.to_owned(), value.into()))),
                    Err(cause) => problems.push(format!("{origin}: {}: {cause}", entry.key)),
                }
                continue;
            }
            let Some(key) = keys::find(&entry.key) else {
                // A near miss is refused: a misspelt NAMESPACE would aim a cleanup at the default install.
                match keys::nearest(&entry.key) {
                    Some(near) => {
                        problems.push(format!("{origin}: {} is not a setting; did you mean {near}?", entry.key))
                    }
                    // A pasted base64 secret also looks like KEY=, so only a conventional name is repeated.
                    None if entry.key.contains(char::is_lowercase) => {
                        self.warnings.push(format!("{origin}: not a setting of bh; ignored"))
                    }
                    None => self.warnings.push(format!("{origin}: {} is not a setting of bh; ignored", entry.key)),
                }
                continue;
            };
            match entry.value {
                Err(cause) => problems.push(format!("{origin}: {}: {cause}", key.name)),
                Ok(value) => {
                    if let Some((_, earlier)) = self.given.remove(key.name).filter(|(old, _)| *old != value) {
                        self.warnings.push(format!("{origin}: {} replaces its value from {earlier}", key.name));
                    }
                    if !value.is_empty() {
                        self.given.insert(key.name, (value, origin));
                    }
                }
            }
        }
        problems
    }

    /// The value, or its default; `None` when it has neither.
    pub fn get(&self, name: &str) -> Option<String> {
        let default = keys::find(name).unwrap_or_else(|| panic!("{name} is in the table of keys")).default;
        Some(self.given.get(name).map_or(default, |(value, _)| value).to_owned()).filter(|value| !value.is_empty())
    }

    pub fn origin(&self, name: &str) -> &str {
        self.given.get(name).map_or("default", |(_, origin)| origin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge(file: &str, environment: &[(&str, &str)], flags: &[(&'static str, &str)]) -> Result<Values, Failure> {
        let lookup = |name: &str| environment.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        Values::merge(
            ".env",
            file.as_bytes(),
            lookup,
            &flags.iter().map(|(key, value)| (*key, (*value).to_owned())).collect(),
        )
    }

    #[test]
    fn flags_beat_the_environment_which_beats_the_file() {
        let namespace =
            |environment, flags| merge("NAMESPACE=file", environment, flags).unwrap().get("NAMESPACE").unwrap();
        assert_eq!(namespace(&[("NAMESPACE", "env")], &[("NAMESPACE", "flag")]), "flag");
        assert_eq!(namespace(&[("NAMESPACE", "env")], &[("NAMESPACE", "")]), "env");
        assert_eq!(namespace(&[("NAMESPACE", "")], &[]), "file");
    }

    #[test]
    fn overrides_and_repeats_are_announced() {
        let values = merge("NAMESPACE=a\nNAMESPACE=b\nPOOL_SIZE=2\nPOOL_SIZE=", &[("NAMESPACE", "c")], &[]).unwrap();
        assert_eq!(values.get("POOL_SIZE").unwrap(), "1");
        assert_eq!(values.warnings[0], ".env:2: NAMESPACE replaces its value from .env:1");
        assert_eq!(values.warnings[2], "NAMESPACE in the environment overrides .env:2");
    }

    #[test]
    fn every_problem_is_named_without_its_value() {
        let failure =
            merge("NAMESPCE=hunter2\nPOOL_SIZE=hunter2\nAWS_PROFILE=hunter2 x\nOTHER=a b", &[], &[]).unwrap_err();
        assert_eq!(failure.message.lines().count(), 3, "{failure}");
        assert!(failure.message.contains(".env:1: NAMESPCE is not a setting; did you mean NAMESPACE?"));
        assert!(!failure.message.contains("hunter2"));
    }
}

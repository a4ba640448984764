//! The credentials of the destinations. Each is one header, in a file of its own.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use reqwest::header::{HeaderName, HeaderValue};

use super::redact::Redactor;
use crate::shared::config::Destination;

pub struct Credentials {
    by_name: BTreeMap<String, Credential>,
    /// It removes every credential, whichever destination answers.
    pub redactor: Redactor,
}

pub struct Credential {
    pub header: HeaderName,
    pub value: HeaderValue,
}

impl Credentials {
    pub fn load(folder: &Path, destinations: &[Destination]) -> Result<Self> {
        let mut by_name = BTreeMap::new();
        for name in destinations.iter().filter_map(|destination| destination.credential.as_ref()) {
            let line = std::fs::read_to_string(folder.join(name));
            let line = line.with_context(|| format!("read the credential {name}"))?;
            let credential = parse(&line).with_context(|| format!("the credential {name} is not a header"))?;
            by_name.insert(name.clone(), credential);
        }
        let redactor = Redactor::new(by_name.values().filter_map(|credential| credential.value.to_str().ok()));
        Ok(Self { by_name, redactor })
    }

    pub fn of(&self, destination: &Destination) -> Option<&Credential> {
        self.by_name.get(destination.credential.as_ref()?)
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }
}

fn parse(line: &str) -> Option<Credential> {
    let (header, value) = line.split_once(':')?;
    let mut value: HeaderValue = value.trim().parse().ok()?;
    value.set_sensitive(true);
    Some(Credential { header: header.trim().parse().ok()?, value })
}

//! The credentials of the destinations. Each is one header, in a file of its own.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use http::header::{HeaderName, HeaderValue};

use super::redact::Redactor;
use crate::shared::config::read_token;
use crate::shared::rules::{Rules, credentials_digest};
use crate::shared::text::causes;

pub struct Credentials {
    by_name: BTreeMap<String, Credential>,
    redactor: OnceLock<Redactor>,
}

pub struct Credential {
    pub header: HeaderName,
    pub value: HeaderValue,
}

impl Credentials {
    /// Fails unless the files hold the very credentials that go with the rules.
    pub fn load(rules: &Rules, folder: &Path, token_file: &Path) -> Result<Self> {
        let mut lines = BTreeMap::new();
        for name in rules.credential_names() {
            let line = std::fs::read_to_string(folder.join(name));
            lines.insert(name, line.with_context(|| format!("read the credential {name}"))?);
        }
        if let Some(expected) = &rules.credentials_digest {
            let token = read_token(token_file).context("read the token")?;
            ensure!(
                credentials_digest(&token, &lines) == *expected,
                "the credentials do not go with the destinations, as for a moment while `bh setup` changes them. \
                 If this lasts, the operator must run `bh setup`"
            );
        }

        let mut by_name = BTreeMap::new();
        for (name, line) in lines {
            let credential = parse(&line).with_context(|| format!("the credential {name} is not a header"))?;
            by_name.insert(name.to_owned(), credential);
        }
        Ok(Self { by_name, redactor: OnceLock::new() })
    }

    pub fn get(&self, name: &str) -> Option<&Credential> {
        self.by_name.get(name)
    }

    /// It finds every credential, whichever destination answers.
    pub fn redactor(&self) -> &Redactor {
        let values = self.by_name.values().filter_map(|credential| credential.value.to_str().ok());
        self.redactor.get_or_init(|| Redactor::new(values))
    }

    /// An error with its causes, and without any credential that they quote.
    pub fn describe(&self, error: &(dyn Error + 'static)) -> String {
        self.redactor().redact(&causes(error))
    }
}

fn parse(line: &str) -> Option<Credential> {
    let (header, value) = line.split_once(':')?;
    let mut value: HeaderValue = value.trim().parse().ok()?;
    value.set_sensitive(true);
    Some(Credential { header: header.trim().parse().ok()?, value })
}

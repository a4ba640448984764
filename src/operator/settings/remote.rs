//! The keys by which a table of `bh.toml` names a server that only the brain talks to.

use url::Url;

use super::destinations::{CREDENTIAL_PREFIX, destinations, is_credential_name};
use super::error::Expected;
use super::toml_file::{Table, TomlReader};
use crate::shared::config::Destination;

pub(super) struct Remote {
    pub destination: Destination,
    pub path: String,
}

/// Reads the address under `url_key`, with `private` and `credential`.
pub(super) fn read_remote<'a>(
    toml: &mut TomlReader<'a>,
    table: &mut Table<'a>,
    url_key: &'static str,
) -> Option<Remote> {
    let address = toml.value(table, url_key, address);
    let private = toml.flag(table, "private");
    let credential = toml.value(table, "credential", credential_name);
    let Remote { destination, path } = address?;
    if credential.is_some() && !destination.tls && !private {
        toml.refuse(table, format!("the {url_key} must be https, since the credential would cross the internet"));
    }
    Some(Remote { destination: Destination { private, credential, ..destination }, path })
}

fn address(text: &str) -> Result<Remote, Expected> {
    const EXPECTED: &str = "an address such as https://example.com/path, with no login and no query";
    let url = Url::parse(text).map_err(|_| Expected::new(EXPECTED))?;
    let origin = url.origin().ascii_serialization();
    if url.as_str() != format!("{origin}{}", url.path()) {
        return Err(Expected::new(EXPECTED));
    }
    let destination = destinations(&origin)?.pop().ok_or(Expected::new(EXPECTED))?;
    Ok(Remote { destination, path: url.path().to_owned() })
}

fn credential_name(text: &str) -> Result<String, Expected> {
    if !is_credential_name(text) {
        return Err(Expected::new(format!("the NAME of a setting {CREDENTIAL_PREFIX}NAME, and never the secret")));
    }
    Ok(text.to_owned())
}

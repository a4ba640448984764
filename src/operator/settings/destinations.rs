//! The origins that `http_request` may reach, and the credentials that go with them.

use std::net::IpAddr;

use http::HeaderName;
use itertools::Itertools;
use url::Url;

use super::error::Expected;
use super::parse::{is_dns_name, is_made_of, list_items};
use super::values::http_host_and_port;
use crate::shared::config::Destination;

pub const CREDENTIAL_PREFIX: &str = "HTTP_CREDENTIAL_";
const MAX_CREDENTIAL_NAME_LENGTH: usize = 63;
/// A shorter secret could not be told from ordinary text when a response is redacted.
const MIN_SECRET_LENGTH: usize = 8;

pub(super) fn destinations(list: &str) -> Result<Vec<Destination>, Expected> {
    let destinations: Vec<Destination> = list_items(list).map(destination).collect::<Result<_, _>>()?;
    if !destinations.iter().map(Destination::origin).all_unique() {
        return Err(Expected::new("a list with each origin once"));
    }
    Ok(destinations)
}

/// Parses `ORIGIN [private] [credential=NAME]`.
fn destination(item: &str) -> Result<Destination, Expected> {
    let mut words = item.split_whitespace();
    let Some(mut destination) = words.next().and_then(bare_origin) else {
        return Err(Expected::new("origins such as https://api.example.com, with no path; paths belong in the policy"));
    };
    if destination.host.parse::<IpAddr>().is_err() && !is_dns_name(&destination.host) {
        return Err(Expected::new("origins that each name one host"));
    }
    for word in words {
        match word.strip_prefix("credential=") {
            Some(name) if is_credential_name(name) => destination.credential = Some(name.to_owned()),
            None if word == "private" => destination.private = true,
            _ => {
                return Err(Expected::new(
                    "origins separated by commas, each followed by nothing but `private` and `credential=NAME`, \
                     with NAME in capitals",
                ));
            }
        }
    }
    if destination.credential.is_some() && !destination.tls && !destination.private {
        return Err(Expected::new("https wherever a credential crosses the internet"));
    }
    Ok(destination)
}

/// Takes a URL that has nothing but a scheme, a host and a port.
fn bare_origin(text: &str) -> Option<Destination> {
    let url = Url::parse(text).ok()?;
    if url.as_str().trim_end_matches('/') != url.origin().ascii_serialization() {
        return None;
    }
    let (host, port) = http_host_and_port(&url)?;
    Some(Destination { tls: url.scheme() == "https", host, port, private: false, credential: None })
}

/// The NAME of a key `HTTP_CREDENTIAL_NAME`.
pub(super) fn credential_name(key: &str) -> Option<&str> {
    key.strip_prefix(CREDENTIAL_PREFIX).filter(|name| is_credential_name(name))
}

fn is_credential_name(name: &str) -> bool {
    is_made_of(name, MAX_CREDENTIAL_NAME_LENGTH, |c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}

/// Checks a credential, which is written `Header: value`. The value's last word is its secret.
pub(super) fn check_credential(line: &str) -> Result<(), Expected> {
    if let Some((header, value)) = line.split_once(':')
        && header.trim().parse::<HeaderName>().is_ok()
        && value.chars().all(|c| c == ' ' || c.is_ascii_graphic())
        && let Some(secret) = value.split_whitespace().next_back()
        && secret.len() >= MIN_SECRET_LENGTH
    {
        return Ok(());
    }
    Err(Expected::new(format!(
        "a header such as 'Authorization: Bearer TOKEN', with a secret of at least {MIN_SECRET_LENGTH} characters"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_is_an_origin_with_options() {
        let parsed = destinations("https://Api.example credential=API, http://[fd00::1]:8080/ private").unwrap();
        let shown: Vec<String> = parsed.iter().map(Destination::to_string).collect();
        assert_eq!(shown, ["https://api.example credential=API", "http://[fd00::1]:8080 private"]);
    }

    #[test]
    fn anything_wider_or_less_safe_than_an_origin_is_refused() {
        for list in [
            "api.example",
            "https://a.example/v1",
            "https://*.example",
            "https://u:p@a.example",
            "http://a.example credential=A",
            "https://a.example https://b.example",
            "https://a.example,https://a.example:443",
        ] {
            assert!(destinations(list).is_err(), "{list}");
        }
    }

    #[test]
    fn a_credential_is_a_header_with_a_secret_long_enough_to_redact() {
        assert_eq!(check_credential("Authorization: Bearer 12345678"), Ok(()));
        for line in ["Authorization: Bearer 1234567", "12345678", "Two Words: 12345678", "Key: 12345678\r\nOther: x"] {
            assert!(check_credential(line).is_err(), "{line}");
        }
    }
}

//! The origins that `http_request` and the gateway may reach, and the credentials that go with them.

use std::net::IpAddr;

use http::HeaderName;
use itertools::Itertools;
use url::Url;

use super::error::Expected;
use super::parse::{is_dns_name, is_made_of, list_items};
use super::values::http_host_and_port;
use crate::shared::config::{Destination, EgressOrigin};
use crate::shared::request_target::canonical_path;

pub const CREDENTIAL_PREFIX: &str = "HTTP_CREDENTIAL_";
const MAX_CREDENTIAL_NAME_LENGTH: usize = 63;
/// A shorter secret could not be told from ordinary text when a response is redacted.
const MIN_SECRET_LENGTH: usize = 8;

pub(super) fn destinations(list: &str) -> Result<Vec<Destination>, Expected> {
    let mut destinations = Vec::new();
    for origin in hands_egress(list)? {
        if origin.write || !origin.branches.is_empty() {
            return Err(Expected::new("origins without `write` or `push=`, which are for HANDS_EGRESS"));
        }
        destinations.push(origin.destination);
    }
    Ok(destinations)
}

pub(super) fn hands_egress(list: &str) -> Result<Vec<EgressOrigin>, Expected> {
    let origins: Vec<EgressOrigin> = list_items(list).map(origin_with_options).collect::<Result<_, _>>()?;
    if !origins.iter().map(|origin| origin.destination.origin()).all_unique() {
        return Err(Expected::new("a list with each origin once"));
    }
    Ok(origins)
}

/// Parses `ORIGIN [private] [credential=NAME] [credential-path=PATH]... [write] [push=PATTERN]...`.
fn origin_with_options(item: &str) -> Result<EgressOrigin, Expected> {
    let mut words = item.split_whitespace();
    let Some(destination) = words.next().and_then(bare_origin) else {
        return Err(Expected::new("origins such as https://api.example.com, with no path; paths belong in the policy"));
    };
    if destination.host.parse::<IpAddr>().is_err() && !is_dns_name(&destination.host) {
        return Err(Expected::new("origins that each name one host"));
    }
    let mut origin = EgressOrigin { destination, ..EgressOrigin::default() };
    for word in words {
        add_option(&mut origin, word)?;
    }
    let Destination { credential, credential_paths, tls, private, .. } = &origin.destination;
    if credential.is_some() && !tls && !private {
        return Err(Expected::new("https wherever a credential crosses the internet"));
    }
    if credential.is_none() && !credential_paths.is_empty() {
        return Err(Expected::new("origins that have `credential=NAME` wherever they have `credential-path=`"));
    }
    Ok(origin)
}

fn add_option(origin: &mut EgressOrigin, word: &str) -> Result<(), Expected> {
    let destination = &mut origin.destination;
    match word.split_once('=') {
        None if word == "private" => destination.private = true,
        None if word == "write" => origin.write = true,
        Some(("credential", _)) if destination.credential.is_some() => {
            return Err(Expected::new("origins with one credential each"));
        }
        Some(("credential", name)) if is_credential_name(name) => destination.credential = Some(name.to_owned()),
        Some(("credential-path", path)) => destination.credential_paths.push(credential_path(path)?),
        Some(("push", pattern)) => origin.branches.push(branch_pattern(pattern)?),
        _ => {
            return Err(Expected::new(
                "origins separated by commas, each followed by nothing but `private`, `credential=NAME` with NAME in \
                 capitals, `credential-path=/PATH`, and in HANDS_EGRESS `write` and `push=BRANCH`",
            ));
        }
    }
    Ok(())
}

fn credential_path(text: &str) -> Result<String, Expected> {
    match canonical_path(text) {
        Ok(path) if text.starts_with('/') && !text.contains('*') => Ok(path),
        _ => Err(Expected::new("origins whose `credential-path=` is a plain path such as /team/app.git, with no *")),
    }
}

fn branch_pattern(text: &str) -> Result<String, Expected> {
    if text.is_empty() || text.starts_with("refs/") || text.matches('*').count() > 1 || text.contains(['?', '[']) {
        return Err(Expected::new("origins whose `push=` is a branch's name with at most one *, such as agent/*"));
    }
    Ok(text.to_owned())
}

/// Takes a URL that has nothing but a scheme, a host and a port.
fn bare_origin(text: &str) -> Option<Destination> {
    let url = Url::parse(text).ok()?;
    if url.as_str().trim_end_matches('/') != url.origin().ascii_serialization() {
        return None;
    }
    let (host, port) = http_host_and_port(&url)?;
    Some(Destination { tls: url.scheme() == "https", host, port, private: false, ..Destination::default() })
}

/// The NAME of a key `HTTP_CREDENTIAL_NAME`.
pub(super) fn credential_name(key: &str) -> Option<&str> {
    key.strip_prefix(CREDENTIAL_PREFIX).filter(|name| is_credential_name(name))
}

pub(super) fn is_credential_name(name: &str) -> bool {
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
    fn an_origin_of_the_hands_can_take_writes_and_pushes() {
        let list =
            "https://git.example push=agent/* credential-path=/team/ credential=GIT push=fix, https://a.example write";
        let shown: Vec<String> = hands_egress(list).unwrap().iter().map(EgressOrigin::to_string).collect();
        let git = "https://git.example credential=GIT credential-path=/team push=agent/* push=fix";
        assert_eq!(shown, [git, "https://a.example write"]);
        assert!(destinations(list).is_err());
    }

    #[test]
    fn an_option_that_would_not_do_what_it_seems_to_is_refused() {
        for options in [
            "credential-path=/a",
            "credential=A credential=B",
            "credential=A credential-path=a",
            "credential=A credential-path=/a/*",
            "push=",
            "push=refs/heads/a",
            "push=a/*/*",
            "write=false",
        ] {
            assert!(hands_egress(&format!("https://a.example {options}")).is_err(), "{options}");
        }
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

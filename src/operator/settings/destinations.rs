//! The settings for brokered HTTP and for the brain's own egress, each a small list.

use std::net::IpAddr;

use crate::shared::config::Destination;

pub const CREDENTIAL_PREFIX: &str = "HTTP_CREDENTIAL_";

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub fn is_credential_name(name: &str) -> bool {
    !name.is_empty()
        && name.len() <= 63
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}

/// `Header: value`. A shorter secret could not be told from ordinary text in a response.
pub fn is_credential(line: &str) -> bool {
    line.split_once(':').is_some_and(|(header, value)| {
        header.trim().parse::<http::HeaderName>().is_ok()
            && value.chars().all(|c| c == ' ' || c.is_ascii_graphic())
            && value.split_whitespace().next_back().is_some_and(|secret| secret.len() >= 8)
    })
}

fn destination(item: &str) -> Result<Destination, &'static str> {
    let mut words = item.split_whitespace();
    let url = words.next().and_then(|word| url::Url::parse(word).ok());
    let url = url.filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.as_str().trim_end_matches('/') == url.origin().ascii_serialization()
    });
    let (host, port, tls) = url
        .and_then(|url| {
            Some((
                url.host_str()?.trim_matches(['[', ']']).to_owned(),
                url.port_or_known_default()?,
                url.scheme() == "https",
            ))
        })
        .ok_or("origins such as https://api.example.com, with no path; paths belong in the policy")?;
    if host.parse::<IpAddr>().is_err() && !super::rules::is_dns_name(&host) {
        return Err("origins that each name one host");
    }
    let mut destination = Destination { tls, host, port, private: false, credential: None };
    for word in words {
        match word.strip_prefix("credential=") {
            Some(name) if is_credential_name(name) => destination.credential = Some(name.into()),
            None if word == "private" => destination.private = true,
            _ => {
                return Err(
                    "origins separated by commas, each followed by nothing but `private` and `credential=NAME`, with NAME in capitals",
                );
            }
        }
    }
    if destination.credential.is_some() && !tls && !destination.private {
        return Err("https wherever a credential crosses the internet");
    }
    Ok(destination)
}

/// On refusal, says what is expected.
pub fn destinations(list: &str) -> Result<Vec<Destination>, &'static str> {
    let found: Vec<Destination> = items(list).map(destination).collect::<Result<_, _>>()?;
    let origins: std::collections::BTreeSet<String> = found.iter().map(Destination::origin).collect();
    if origins.len() < found.len() { Err("a list with each origin once") } else { Ok(found) }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Range {
    pub cidr: String,
    /// Without one, the range is open on the ports of the model and the destinations.
    pub port: Option<u16>,
}

fn range(item: &str) -> Option<Range> {
    let (address, rest) = item.split_once('/')?;
    let (length, port) = match rest.split_once(':') {
        Some((length, port)) => (length, Some(port.parse().ok().filter(|port| *port > 0)?)),
        None => (rest, None),
    };
    let (bits, width) = match address.parse::<IpAddr>().ok()? {
        IpAddr::V4(v4) => (u128::from(v4.to_bits()), 32),
        IpAddr::V6(v6) => (v6.to_bits(), 128),
    };
    let length: u32 =
        length.parse().ok().filter(|length| *length <= width && bits.trailing_zeros() >= width - length)?;
    Some(Range { cidr: format!("{address}/{length}"), port })
}

pub fn ranges(list: &str) -> Result<Vec<Range>, &'static str> {
    items(list)
        .map(range)
        .collect::<Option<_>>()
        .ok_or("address ranges separated by commas, such as 10.0.8.0/24, or 10.0.0.2/32:53 with a port")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn destinations_are_origins_with_options() {
        let found = destinations("https://Api.example credential=API, http://[fd00::1]:8080/ private").unwrap();
        assert_eq!(
            found.iter().map(Destination::origin).collect::<Vec<_>>(),
            ["https://api.example", "http://[fd00::1]:8080"]
        );
        assert_eq!((found[0].credential.as_deref(), found[0].private, found[1].private), (Some("API"), false, true));
        for bad in [
            "api.example",
            "https://a.example/v1",
            "https://*.example",
            "https://u:p@a.example",
            "http://a.example credential=A",
            "https://a.example https://b.example",
            "https://a.example,https://a.example:443",
        ] {
            assert!(destinations(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn ranges_may_have_a_port_but_no_stray_bits() {
        assert_eq!(ranges("fd00::/8:53").unwrap(), [Range { cidr: "fd00::/8".into(), port: Some(53) }]);
        assert!(["10.0.0.1/24", "10.0.0.1", "10.0.0.0/33", "10.0.0.0/8:0"].iter().all(|bad| ranges(bad).is_err()));
    }
}

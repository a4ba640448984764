//! Checked values that keep the user's spelling, because they go into manifests and messages as they were written.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};
use url::Url;

use super::error::Expected;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const SIZE_UNITS: [(&str, u64); 6] =
    [("Ki", 1 << 10), ("Mi", MIB), ("Gi", GIB), ("Ti", 1 << 40), ("M", 1_000_000), ("G", 1_000_000_000)];
const MAX_DECIMAL_LENGTH: usize = 12;
const MAX_IMAGE_LENGTH: usize = 512;

/// Gives a type with a `text` field its `as_str`, and shows and serialises it as that text.
macro_rules! spelt_as_text {
    ($($type:ty),+) => {$(
        impl $type {
            pub fn as_str(&self) -> &str {
                &self.text
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }
    )+};
}

spelt_as_text!(Size, Cpu, ImageName, Endpoint);

/// A Kubernetes quantity of bytes. It needs a unit: a bare `512` would mean bytes, which nobody intends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Size {
    text: String,
    bytes: u64,
}

impl Size {
    pub(super) fn from_mib(mib: u64) -> Self {
        Self { text: format!("{mib}Mi"), bytes: mib.saturating_mul(MIB) }
    }

    pub(super) fn from_gib(gib: u64) -> Self {
        Self { text: format!("{gib}Gi"), bytes: gib.saturating_mul(GIB) }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The size in MiB, rounded up.
    pub(super) fn mib(&self) -> u64 {
        self.bytes.div_ceil(MIB)
    }
}

impl FromStr for Size {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        for (unit, unit_bytes) in SIZE_UNITS {
            if let Some(amount) = text.strip_suffix(unit).and_then(positive_decimal) {
                return Ok(Self { text: text.to_owned(), bytes: (amount * unit_bytes as f64) as u64 });
            }
        }
        Err(Expected::new("a size with a unit, such as 512Mi or 2Gi"))
    }
}

/// A Kubernetes quantity of CPU, in cores or thousandths of a core.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cpu {
    text: String,
}

impl FromStr for Cpu {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        match positive_decimal(text.strip_suffix('m').unwrap_or(text)) {
            Some(_) => Ok(Self { text: text.to_owned() }),
            None => Err(Expected::new("a CPU quantity such as 500m or 2")),
        }
    }
}

/// Digits and a point only: `f64` alone would also take a sign, an exponent and `inf`.
fn positive_decimal(text: &str) -> Option<f64> {
    if text.len() > MAX_DECIMAL_LENGTH || !text.chars().all(|c| c.is_ascii_digit() || c == '.') {
        return None;
    }
    text.parse().ok().filter(|number| *number > 0.0)
}

/// The name of an image or of its repository: `[registry/]name[:tag][@digest]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageName {
    text: String,
}

impl ImageName {
    pub(super) fn has_tag_or_digest(&self) -> bool {
        // A colon before the last slash belongs to the registry's port.
        let last_part = self.text.rsplit_once('/').map_or(self.as_str(), |(_, last)| last);
        last_part.contains([':', '@'])
    }
}

impl FromStr for ImageName {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        let is_valid = text.len() <= MAX_IMAGE_LENGTH
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c))
            && !text.contains("//");
        if !is_valid {
            return Err(Expected::new("an image reference such as registry.example.com/team/name:tag"));
        }
        Ok(Self { text: text.to_owned() })
    }
}

/// The URL of a service. It has no password and no query, so it is safe to show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    text: String,
    host: String,
    port: u16,
}

impl Endpoint {
    /// A DNS name, or an IP address without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

impl FromStr for Endpoint {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        if let Ok(url) = Url::parse(text)
            && url.password().is_none()
            && url.query().is_none()
            && let Some((host, port)) = http_host_and_port(&url)
        {
            return Ok(Self { text: text.to_owned(), host, port });
        }
        Err(Expected::new("an http:// or https:// URL without a password or query"))
    }
}

/// Where an `http` or `https` URL connects to. An IPv6 address loses its brackets.
pub(super) fn http_host_and_port(url: &Url) -> Option<(String, u16)> {
    if !matches!(url.scheme(), "http" | "https") {
        return None;
    }
    let host = url.host_str()?.trim_matches(['[', ']']);
    Some((host.to_owned(), url.port_or_known_default()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_needs_a_unit_and_keeps_its_spelling() {
        for (text, bytes) in [("1.5Ki", 1536), ("500M", 500_000_000), ("1024Mi", GIB)] {
            let size: Size = text.parse().unwrap();
            assert_eq!(size.bytes(), bytes);
            assert_eq!(serde_json::to_value(size).unwrap(), text);
        }
        for text in ["512", "2GB", "0Gi", "512m", "-1Gi", "1e3Mi", "Gi"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_endpoint_knows_its_host_and_port_and_gains_no_slash() {
        let endpoint: Endpoint = "https://[fd00::1]".parse().unwrap();
        assert_eq!((endpoint.as_str(), endpoint.host(), endpoint.port()), ("https://[fd00::1]", "fd00::1", 443));
        for text in ["ftp://a.example", "https://me:secret@a.example", "https://a.example?key=secret", "a.example"] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_registrys_port_is_not_a_tag() {
        let has_tag = |text: &str| text.parse::<ImageName>().unwrap().has_tag_or_digest();
        assert!(!has_tag("host:5000/name"));
        assert!(has_tag("host:5000/name:v1"));
        assert!(has_tag("name@sha256:00"));
    }
}

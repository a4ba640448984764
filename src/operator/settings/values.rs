//! Checked values that keep the user's spelling, because they go into manifests and messages as they were written.

use std::fmt;
use std::str::FromStr;

use kube_quantity::ParsedQuantity;
use serde::{Serialize, Serializer};
use url::Url;

use super::error::Expected;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// The suffixes of a quantity that do not say that it is a size.
const FRACTION_SUFFIXES: [char; 3] = ['n', 'u', 'm'];
/// A quantity's amount is a float, which can be off by this share.
pub const FLOAT_ERROR: f64 = 1e-14;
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

spelt_as_text!(Size, Cpu, Bandwidth, ImageName, Endpoint);

/// A Kubernetes quantity of bytes. Below 1 MiB it needs a unit: nobody means 512 bytes by `512`, or less by `512m`.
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
        let expected = || Expected::new("a size with a unit, such as 512Mi or 2Gi");
        let amount = positive_quantity(text).ok_or_else(expected)?;
        // Kubernetes rounds a fraction of a byte up.
        let bytes = (amount * (1.0 - FLOAT_ERROR)).ceil() as u64;
        let has_unit = text.ends_with(|c: char| c.is_ascii_alphabetic() && !FRACTION_SUFFIXES.contains(&c));
        if !has_unit && bytes < MIB {
            return Err(expected());
        }
        Ok(Self { text: text.to_owned(), bytes })
    }
}

/// The most that `/input` takes. This is `None` if sandboxes have no such folder.
#[derive(Clone, Debug, PartialEq)]
pub struct InputSize(pub Option<Size>);

impl FromStr for InputSize {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        if text == "none" {
            return Ok(Self(None));
        }
        let size = text.parse().map_err(|_| Expected::new("a size with a unit, such as 512Mi or 2Gi, or none"))?;
        Ok(Self(Some(size)))
    }
}

/// A Kubernetes quantity of CPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Cpu {
    text: String,
    cores: f64,
}

impl Cpu {
    pub(super) fn from_cores(cores: u32) -> Self {
        Self { text: cores.to_string(), cores: cores.into() }
    }

    pub(super) fn exceeds(&self, other: &Self) -> bool {
        self.cores > other.cores * (1.0 + FLOAT_ERROR)
    }
}

impl FromStr for Cpu {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        match positive_quantity(text) {
            Some(cores) => Ok(Self { text: text.to_owned(), cores }),
            None => Err(Expected::new("a CPU quantity such as 500m or 2")),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum CpuLimit {
    Unlimited,
    AtMost(Cpu),
}

impl FromStr for CpuLimit {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        if text == "none" {
            return Ok(Self::Unlimited);
        }
        text.parse().map(Self::AtMost).map_err(|_| Expected::new("a CPU quantity such as 500m or 2, or none"))
    }
}

/// Bits per second, as Nitro reads them: a whole number with a unit.
#[derive(Clone, Debug, PartialEq)]
pub struct Bandwidth {
    text: String,
    bits_per_second: f64,
}

impl Bandwidth {
    /// Nitro limits packets apart from bits. This is the rate that goes with the bandwidth in its own defaults.
    pub fn packets_per_second(&self) -> u64 {
        const PACKETS_PER_MEGABIT: f64 = 15.0;
        (self.bits_per_second / 1e6 * PACKETS_PER_MEGABIT).round() as u64
    }
}

impl FromStr for Bandwidth {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
        match positive_quantity(text) {
            Some(bits_per_second) if ["M", "G", "Mi", "Gi"].contains(&unit) => {
                Ok(Self { text: text.to_owned(), bits_per_second })
            }
            _ => Err(Expected::new("a whole number of bits per second with M or G, such as 500M or 1G")),
        }
    }
}

/// The amount of a quantity that Kubernetes accepts.
fn positive_quantity(text: &str) -> Option<f64> {
    // The library also takes a second sign, and an exponent beside a suffix.
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let has_exponent_and_suffix = number.contains(['e', 'E']) && number != text;
    if number.parse::<f64>().is_err() || has_exponent_and_suffix {
        return None;
    }
    ParsedQuantity::try_from(text).ok()?.to_bytes_f64().filter(|amount| *amount > 0.0)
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
    fn a_size_is_any_quantity_that_can_be_meant_as_one_and_keeps_its_spelling() {
        let whole =
            [("1.5Ki", 1536), ("500M", 500_000_000), ("1024Mi", GIB), ("1.1G", 1_100_000_000), ("1Ti", 1 << 40)];
        let fractional = [("1.1Gi", 1_181_116_007), ("1181116006400m", 1_181_116_007), ("+.5Gi", GIB / 2)];
        let decimal = [("2e9", 2_000_000_000), ("1048576", MIB), ("64000k", 64_000_000), ("1T", 1_000_000_000_000)];
        for (text, bytes) in whole.into_iter().chain(fractional).chain(decimal) {
            let size: Size = text.parse().unwrap();
            assert_eq!(size.bytes(), bytes);
            assert_eq!(serde_json::to_value(size).unwrap(), text);
        }
        for text in ["512", "2GB", "0Gi", "512m", "-1Gi", "1e3Mi", "Gi", "--1Gi", "inf", "1e999", "1 Gi", ""] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_cpu_is_any_positive_quantity() {
        for text in ["2", "0.25", ".5", "250m", "1e-1", "1500u", "0.1234567891"] {
            assert_eq!(text.parse::<Cpu>().unwrap().as_str(), text);
        }
        for text in ["0", "-1", "m", "two", "1core"] {
            assert!(text.parse::<Cpu>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_bandwidth_is_whole_and_brings_its_packet_rate() {
        let packets = |text: &str| text.parse().ok().as_ref().map(Bandwidth::packets_per_second);
        assert_eq!(["100M", "1G"].map(packets), [Some(1500), Some(15_000)]);
        assert_eq!(["1.5G", "100", "0M", "G", "1Gbit"].map(packets), [None; 5]);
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

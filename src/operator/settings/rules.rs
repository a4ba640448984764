//! What a setting's value must look like. Names follow AWS's and Kubernetes' own rules, so that a bad one fails before any call.

use std::net::{IpAddr, SocketAddr};

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    Text,
    Secret,
    OneOf(&'static [&'static str]),
    Number(u64, u64),
    Duration,
    Cpu,
    Bytes,
    Url,
    Image,
    Host,
    Address,
    Region,
    ClusterName,
    Namespace,
    ObjectName,
    Repository,
    RoleName,
    RolePath,
    PolicyArn,
    Destinations,
    Ranges,
}

fn made_of(value: &str, most: usize, allowed: impl Fn(char) -> bool) -> bool {
    (1..=most).contains(&value.len()) && value.chars().all(allowed)
}

fn lower_alphanumeric(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

pub fn is_dns_label(value: &str) -> bool {
    made_of(value, 63, |c| lower_alphanumeric(c) || c == '-') && !value.starts_with('-') && !value.ends_with('-')
}

pub fn is_dns_name(value: &str) -> bool {
    value.len() <= 253 && value.split('.').all(is_dns_label)
}

fn is_repository(value: &str) -> bool {
    let joiner = |run: &str| matches!(run, "" | "." | "_" | "__") || run.chars().all(|c| c == '-');
    let part = |part: &str| {
        part.starts_with(lower_alphanumeric)
            && part.ends_with(lower_alphanumeric)
            && part.split(lower_alphanumeric).all(joiner)
    };
    (2..=256).contains(&value.len()) && value.split('/').all(part)
}

/// `90`, `90s`, `15m`, `8h` or `7d`, in seconds.
pub fn seconds(value: &str) -> Option<u64> {
    let units = [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400), ("", 1)];
    let parsed =
        units.iter().find_map(|(unit, factor)| value.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(*factor));
    parsed.filter(|seconds| (1..=366 * 86_400).contains(seconds))
}

/// A Kubernetes quantity with a unit. A bare `512` would mean bytes, which nobody intends.
pub fn bytes(value: &str) -> Option<u64> {
    let units =
        [("Ki", 1u64 << 10), ("Mi", 1 << 20), ("Gi", 1 << 30), ("Ti", 1 << 40), ("M", 1_000_000), ("G", 1_000_000_000)];
    units.iter().find_map(|(unit, factor)| Some((decimal(value.strip_suffix(unit)?)? * *factor as f64) as u64))
}

fn decimal(value: &str) -> Option<f64> {
    made_of(value, 12, |c| c.is_ascii_digit() || c == '.').then(|| value.parse().ok())?.filter(|number| *number > 0.0)
}

impl Rule {
    /// On refusal, says what is expected. It never quotes the value, which may be a secret on the wrong line.
    pub fn check(self, value: &str) -> Result<(), String> {
        let (fits, expected): (bool, String) = match self {
            Self::Text => (!value.contains(char::is_control), "text on one line".into()),
            Self::Secret => (made_of(value, 8192, |c| c.is_ascii_graphic()), "a key without spaces".into()),
            Self::OneOf(choices) => (choices.contains(&value), format!("one of: {}", choices.join(", "))),
            Self::Number(least, most) => (
                value.parse().is_ok_and(|n: u64| (least..=most).contains(&n)),
                format!("a whole number from {least} to {most}"),
            ),
            Self::Duration => {
                (seconds(value).is_some(), "a duration such as 90s, 15m, 8h or 7d, of at most a year".into())
            }
            Self::Cpu => {
                (decimal(value.strip_suffix('m').unwrap_or(value)).is_some(), "a CPU quantity such as 500m or 2".into())
            }
            Self::Bytes => (bytes(value).is_some(), "a size with a unit, such as 512Mi or 2Gi".into()),
            Self::Url => (
                url::Url::parse(value).is_ok_and(|url| {
                    matches!(url.scheme(), "http" | "https") && url.password().is_none() && url.query().is_none()
                }),
                "an http:// or https:// URL without a password or query".into(),
            ),
            Self::Image => (
                made_of(value, 512, |c| c.is_ascii_alphanumeric() || "._-/:@".contains(c))
                    && value.starts_with(|c: char| c.is_ascii_alphanumeric())
                    && !value.contains("//"),
                "an image reference such as registry.example.com/team/name:tag".into(),
            ),
            Self::Host => (is_dns_name(value) && value.parse::<IpAddr>().is_err(), "a lowercase DNS name".into()),
            Self::Address => (
                value.parse::<SocketAddr>().is_ok(),
                "an IP address and a port, such as 192.0.2.1:443 or [2001:db8::1]:443".into(),
            ),
            Self::Region => (
                is_dns_label(value) && value.matches('-').count() >= 2 && value.ends_with(|c: char| c.is_ascii_digit()),
                "an AWS region such as us-west-2".into(),
            ),
            Self::ClusterName => (
                made_of(value, 100, |c| c.is_ascii_alphanumeric() || "-_".contains(c))
                    && !value.starts_with(['-', '_']),
                "an EKS cluster's name (not its ARN): up to 100 letters, digits, - and _".into(),
            ),
            Self::Namespace => (
                is_dns_label(value) && value != "default" && !value.starts_with("kube-"),
                "up to 63 lowercase letters, digits and inner dashes, and neither `default` nor `kube-…`".into(),
            ),
            Self::ObjectName => {
                (is_dns_name(value), "a Kubernetes name: lowercase letters, digits, dots and inner dashes".into())
            }
            Self::Repository => {
                (is_repository(value), "2 to 256 characters: lowercase letters and digits joined by . _ - or /".into())
            }
            Self::RoleName => (
                made_of(value, 64, |c| c.is_ascii_alphanumeric() || "_+=,.@-".contains(c)),
                "an IAM role name: up to 64 letters, digits and _+=,.@-".into(),
            ),
            Self::RolePath => (
                made_of(value, 512, |c| c.is_ascii_graphic()) && value.starts_with('/') && value.ends_with('/'),
                "an IAM path with a slash at both ends".into(),
            ),
            Self::Destinations => return super::destinations::destinations(value).map(drop).map_err(String::from),
            Self::Ranges => return super::destinations::ranges(value).map(drop).map_err(String::from),
            Self::PolicyArn => {
                (value.starts_with("arn:") && value.contains(":policy/"), "the ARN of a managed IAM policy".into())
            }
        };
        if fits { Ok(()) } else { Err(expected) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_services_rules() {
        let cases: [(Rule, &[&str], &[&str]); 8] = [
            (Rule::Repository, &["ab", "a/b.c", "a__b", "a---b"], &["a", "A1", "a//b", "a___b", "a.-b", "-ab", "ab/"]),
            (Rule::RoleName, &["a+=,.@-_"], &["a b", "a/b", &"r".repeat(65)]),
            (Rule::Namespace, &["team-1"], &["Team", "-a", "a.b", "default", "kube-system", &"n".repeat(64)]),
            (Rule::ClusterName, &["Prod_1"], &["arn:aws:eks:us-west-2:1:cluster/a", "-a"]),
            (Rule::Region, &["us-gov-west-1", "eusc-de-east-1"], &["US-WEST-2", "us-west-2a", "oregon"]),
            (Rule::Bytes, &["1.5Gi", "500M"], &["512", "2GB", "0Gi", "512m", "-1Gi"]),
            (Rule::Duration, &["90", "15m"], &["0", "1.5h", "m", "999999999999999999d"]),
            (Rule::RolePath, &["/", "/a/b/"], &["a/", "/a"]),
        ];
        for (rule, good, bad) in cases {
            good.iter().for_each(|value| assert!(rule.check(value).is_ok(), "{rule:?} refused {value}"));
            bad.iter().for_each(|value| assert!(rule.check(value).is_err(), "{rule:?} took {value}"));
        }
    }

    #[test]
    fn units_convert() {
        assert_eq!((seconds("2h"), bytes("1.5Ki")), (Some(7200), Some(1536)));
    }
}

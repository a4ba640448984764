//! Parsers for the settings that need no type of their own.
//!
//! Names follow the rules of AWS and Kubernetes, so that a bad one fails before any call is made.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use itertools::Itertools;
use secrecy::SecretString;
use url::Url;

use super::error::Expected;

const DAY_SECONDS: u64 = 24 * 60 * 60;
const MAX_DURATION_SECONDS: u64 = 366 * DAY_SECONDS;
const MAX_SHORT_WAIT_SECONDS: u64 = 30;
const DURATION_UNITS: [(&str, u64); 5] = [("s", 1), ("m", 60), ("h", 60 * 60), ("d", DAY_SECONDS), ("", 1)];
const MAX_SECRET_LENGTH: usize = 8192;
const MAX_LABEL_LENGTH: usize = 63;
const MAX_DNS_NAME_LENGTH: usize = 253;
const MAX_CLUSTER_NAME_LENGTH: usize = 100;
const MAX_REPOSITORY_LENGTH: usize = 256;
const MAX_ROLE_NAME_LENGTH: usize = 64;
const MAX_ROLE_PATH_LENGTH: usize = 512;

pub(super) fn text(text: &str) -> Result<String, Expected> {
    accept_if(!text.contains(char::is_control), text, "text on one line")
}

pub(super) fn path(path: &str) -> Result<PathBuf, Expected> {
    text(path).map(PathBuf::from)
}

pub(super) fn secret(text: &str) -> Result<SecretString, Expected> {
    let is_valid = is_made_of(text, MAX_SECRET_LENGTH, |c| c.is_ascii_graphic());
    accept_if(is_valid, text, "a key without spaces").map(SecretString::from)
}

pub(super) fn secret_url(text: &str) -> Result<SecretString, Expected> {
    let is_http = Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    if is_http { Ok(text.into()) } else { Err(Expected::new("a URL that starts with https:// or http://")) }
}

pub(super) fn choice<T: ValueEnum>(text: &str) -> Result<T, Expected> {
    let ignore_case = false;
    T::from_str(text, ignore_case).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        let mut words = choices.map(|choice| choice.get_name().to_owned());
        Expected::new(format!("one of: {}", words.join(", ")))
    })
}

pub(super) fn count_up_to<const MAX: usize>(text: &str) -> Result<usize, Expected> {
    match text.parse() {
        Ok(count) if (1..=MAX).contains(&count) => Ok(count),
        _ => Err(Expected::new(format!("a whole number from 1 to {MAX}"))),
    }
}

/// Takes `90`, `90s`, `15m`, `8h` or `7d`.
pub fn duration(text: &str) -> Result<Duration, Expected> {
    match seconds(text) {
        Some(seconds @ 1..=MAX_DURATION_SECONDS) => Ok(Duration::from_secs(seconds)),
        _ => Err(Expected::new("a duration such as 90s, 15m, 8h or 7d, of at most a year")),
    }
}

pub fn dollars(text: &str) -> Result<f64, Expected> {
    let amount = text.parse().ok().filter(|amount: &f64| amount.is_finite() && *amount > 0.0);
    amount.ok_or(Expected::new("an amount above zero"))
}

pub(super) fn short_wait(text: &str) -> Result<Duration, Expected> {
    match seconds(text) {
        Some(seconds @ 0..=MAX_SHORT_WAIT_SECONDS) => Ok(Duration::from_secs(seconds)),
        _ => Err(Expected::new(format!("a duration from 0 to {MAX_SHORT_WAIT_SECONDS}s"))),
    }
}

fn seconds(text: &str) -> Option<u64> {
    DURATION_UNITS.iter().find_map(|(unit, unit_seconds)| {
        let amount: u64 = text.strip_suffix(unit)?.parse().ok()?;
        amount.checked_mul(*unit_seconds)
    })
}

pub(super) fn host_name(text: &str) -> Result<String, Expected> {
    accept_if(is_dns_name(text) && text.parse::<IpAddr>().is_err(), text, "a lowercase DNS name")
}

pub(super) fn socket_address(text: &str) -> Result<SocketAddr, Expected> {
    text.parse().map_err(|_| Expected::new("an IP address and a port, such as 192.0.2.1:443 or [2001:db8::1]:443"))
}

pub(super) fn namespace(text: &str) -> Result<String, Expected> {
    let is_valid = is_dns_label(text) && text != "default" && !text.starts_with("kube-");
    accept_if(is_valid, text, "up to 63 lowercase letters, digits and inner dashes, and neither `default` nor `kube-…`")
}

pub(super) fn object_name(text: &str) -> Result<String, Expected> {
    accept_if(is_dns_name(text), text, "a Kubernetes name: lowercase letters, digits, dots and inner dashes")
}

pub(super) fn region(text: &str) -> Result<String, Expected> {
    let is_valid = is_dns_label(text) && text.matches('-').count() >= 2 && text.ends_with(|c: char| c.is_ascii_digit());
    accept_if(is_valid, text, "an AWS region such as us-west-2")
}

pub(super) fn cluster_name(text: &str) -> Result<String, Expected> {
    let is_valid = is_made_of(text, MAX_CLUSTER_NAME_LENGTH, |c| c.is_ascii_alphanumeric() || "-_".contains(c))
        && !text.starts_with(['-', '_']);
    accept_if(is_valid, text, "an EKS cluster's name (not its ARN): up to 100 letters, digits, - and _")
}

pub fn ecr_repository(text: &str) -> Result<String, Expected> {
    let is_valid = (2..=MAX_REPOSITORY_LENGTH).contains(&text.len()) && text.split('/').all(is_repository_part);
    accept_if(is_valid, text, "2 to 256 characters: lowercase letters and digits joined by . _ - or /")
}

fn is_repository_part(part: &str) -> bool {
    let is_separator = |between: &str| matches!(between, "." | "_" | "__") || between.chars().all(|c| c == '-');
    part.starts_with(is_lower_alphanumeric)
        && part.ends_with(is_lower_alphanumeric)
        && part.split(is_lower_alphanumeric).all(is_separator)
}

pub(super) fn role_name(text: &str) -> Result<String, Expected> {
    let is_valid = is_made_of(text, MAX_ROLE_NAME_LENGTH, |c| c.is_ascii_alphanumeric() || "_+=,.@-".contains(c));
    accept_if(is_valid, text, "an IAM role name: up to 64 letters, digits and _+=,.@-")
}

pub(super) fn role_path(text: &str) -> Result<String, Expected> {
    let is_valid = is_made_of(text, MAX_ROLE_PATH_LENGTH, |c| c.is_ascii_graphic());
    accept_if(is_valid && text.starts_with('/') && text.ends_with('/'), text, "an IAM path with a slash at both ends")
}

pub(super) fn policy_arn(text: &str) -> Result<String, Expected> {
    accept_if(text.starts_with("arn:") && text.contains(":policy/"), text, "the ARN of a managed IAM policy")
}

/// The items of a list that is separated by commas.
pub(super) fn list_items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub fn is_dns_label(text: &str) -> bool {
    is_made_of(text, MAX_LABEL_LENGTH, |c| is_lower_alphanumeric(c) || c == '-')
        && !text.starts_with('-')
        && !text.ends_with('-')
}

pub(super) fn is_dns_name(text: &str) -> bool {
    text.len() <= MAX_DNS_NAME_LENGTH && text.split('.').all(is_dns_label)
}

pub(super) fn is_made_of(text: &str, max_length: usize, is_allowed: impl Fn(char) -> bool) -> bool {
    (1..=max_length).contains(&text.len()) && text.chars().all(is_allowed)
}

fn is_lower_alphanumeric(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

fn accept_if(is_valid: bool, text: &str, expected: &'static str) -> Result<String, Expected> {
    if is_valid { Ok(text.to_owned()) } else { Err(Expected::new(expected)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check<T>(parse: fn(&str) -> Result<T, Expected>, accepted: &[&str], refused: &[&str]) {
        for text in accepted {
            assert!(parse(text).is_ok(), "refused {text}");
        }
        for text in refused {
            assert!(parse(text).is_err(), "accepted {text}");
        }
    }

    #[test]
    fn names_follow_the_rules_of_their_service() {
        let bad_repositories = ["a", "A1", "a//b", "a___b", "a.-b", "-ab", "ab/"];
        check(ecr_repository, &["ab", "a/b.c", "a__b", "a---b"], &bad_repositories);
        check(role_name, &["a+=,.@-_"], &["a b", "a/b", &"r".repeat(65)]);
        check(role_path, &["/", "/a/b/"], &["a/", "/a"]);
        check(namespace, &["team-1"], &["Team", "-a", "a.b", "default", "kube-system", &"n".repeat(64)]);
        check(cluster_name, &["Prod_1"], &["arn:aws:eks:us-west-2:1:cluster/a", "-a"]);
        check(region, &["us-gov-west-1", "eusc-de-east-1"], &["US-WEST-2", "us-west-2a", "oregon"]);
        check(host_name, &["a.example"], &["192.0.2.1", "A.example"]);
    }

    #[test]
    fn a_duration_is_whole_and_between_a_second_and_a_year() {
        for (text, seconds) in [("90", 90), ("90s", 90), ("15m", 900), ("2h", 7200), ("366d", 31_622_400)] {
            assert_eq!(duration(text), Ok(Duration::from_secs(seconds)));
        }
        check(duration, &[], &["0", "1.5h", "m", "367d", "999999999999999999d"]);
    }

    #[test]
    fn a_count_is_at_least_one() {
        check(count_up_to::<3>, &["1", "3"], &["0", "4", "-1", "1.0"]);
    }
}

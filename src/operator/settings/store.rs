//! The settings of a team's store.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::error::Expected;
use super::parse::is_made_of;
use super::values::Endpoint;
use crate::shared::env::env_var;

const SCHEME: &str = "s3://";
const MAX_BUCKET_LENGTH: usize = 63;
/// This leaves room in a key of 1,024 bytes for the names below the prefix.
const MAX_PREFIX_LENGTH: usize = 512;

#[derive(Clone, Debug)]
pub struct StoreSettings {
    pub address: StoreAddress,
    pub endpoint: Option<Endpoint>,
    pub region: String,
    pub profile: Option<String>,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreAddress {
    pub bucket: String,
    /// This has no slash at either end, and may be empty.
    pub prefix: String,
}

impl StoreSettings {
    /// The server that the settings or the AWS SDK's variables name, if it is not Amazon S3.
    pub fn endpoint_url(&self) -> Option<String> {
        let given = self.endpoint.as_ref().map(ToString::to_string);
        given.or_else(|| env_var("AWS_ENDPOINT_URL_S3")).or_else(|| env_var("AWS_ENDPOINT_URL"))
    }
}

/// Many programs have a setting called `STORE`. One with another kind of value is theirs.
pub(super) fn is_s3(text: &str) -> bool {
    text.to_lowercase().starts_with("s3:")
}

impl FromStr for StoreAddress {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        let expected = || Expected::new("s3://BUCKET/PREFIX, with only letters, digits and -_.= between the slashes");
        let place = text.strip_prefix(SCHEME).ok_or_else(expected)?.trim_end_matches('/');
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let is_plain = |name: &str, max_length| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.=".contains(c);
            is_made_of(name, max_length, is_allowed) && !matches!(name, "." | "..")
        };
        let is_prefix_plain = prefix.split_terminator('/').all(|name| is_plain(name, MAX_PREFIX_LENGTH));
        if !is_plain(bucket, MAX_BUCKET_LENGTH) || !is_prefix_plain || prefix.len() > MAX_PREFIX_LENGTH {
            return Err(expected());
        }
        Ok(Self { bucket: bucket.to_owned(), prefix: prefix.to_owned() })
    }
}

impl fmt::Display for StoreAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}", self.bucket)?;
        if !self.prefix.is_empty() {
            write!(f, "/{}", self.prefix)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::settings::Settings;

    #[test]
    fn an_address_has_one_spelling() {
        for (written, shown) in [("s3://b", "s3://b"), ("s3://b/", "s3://b"), ("s3://b/team/bh/", "s3://b/team/bh")] {
            assert_eq!(written.parse::<StoreAddress>().unwrap().to_string(), shown);
        }
        for refused in ["s3://", "s3:///p", "s3:/b", "s3://b//p", "s3://b/../p", "s3://key:secret@b", "s3://b/a b"] {
            assert!(refused.parse::<StoreAddress>().is_err(), "{refused}");
        }
    }

    #[test]
    fn a_store_has_the_installs_region_and_profile_unless_it_names_its_own() {
        let store = |more: &str| {
            let file = format!("STORE=s3://b\nAWS_REGION=eu-west-1\nAWS_PROFILE=work\n{more}");
            let store = Settings::from_file(&file).unwrap().store.unwrap();
            [store.region, store.profile.unwrap()]
        };
        assert_eq!(store(""), ["eu-west-1", "work"]);
        assert_eq!(store("STORE_REGION=auto\nSTORE_PROFILE=team"), ["auto", "team"]);
    }

    #[test]
    fn the_store_of_another_program_is_ignored() {
        let theirs = "STORE=redis\nSTORES=2\nSTORY=a\nSTORE_ENDPOINT=/shop\n";
        assert!(Settings::from_file(theirs).unwrap().store.is_none());
        assert!(Settings::from_file("BH_STAGE=prod").is_ok());
        assert!(Settings::from_file("BH_STORE=redis").is_err());
        assert!(Settings::from_file("STORE=s3:/bucket").is_err());
        assert!(Settings::from_file("STROE=s3://bucket").is_err());
    }
}

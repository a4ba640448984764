//! A run's id, which starts with the time at which the run was asked for.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::shared::digest::sha256;
use crate::shared::ids::SessionId;
use crate::shared::kube::{Object, SandboxClaim};
use crate::shared::names;
use crate::shared::random::random_hex;

const TIME_FORMAT: &str = "%Y%m%d-%H%M%S";
const TIME_LENGTH: usize = 15;
const SUFFIX_DIGITS: usize = 8;
const EXTENSION: &str = ".json";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RunId {
    time: Timestamp,
    suffix: String,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("a run's id looks like 20300131-235959-0a1b2c3d")]
pub struct InvalidRunId;

impl RunId {
    pub fn random() -> Self {
        Self::derived(Timestamp::now(), &random_hex::<16>())
    }

    /// Whoever knows the same time and `seed` finds the same id.
    pub fn derived(time: Timestamp, seed: &str) -> Self {
        let time = Timestamp::from_second(time.as_second()).expect("a whole second of a valid time is valid");
        Self { time, suffix: sha256(seed)[..SUFFIX_DIGITS].to_owned() }
    }

    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// The session of a run that nobody attends.
    pub fn session(&self) -> SessionId {
        self.to_string().try_into().expect("an id has only digits, letters and dashes")
    }

    /// The detached run that has made a claim, if one has.
    pub fn of_claim(claim: &SandboxClaim) -> Option<Self> {
        claim.label(names::SESSION_LABEL)?.parse().ok()
    }

    /// The name of the run's record. A bucket lists in one order only, so these names put the newest run first.
    pub(super) fn record_name(&self) -> String {
        format!("{}-{}{EXTENSION}", backwards(&self.time.strftime(TIME_FORMAT).to_string()), self.suffix)
    }

    pub(super) fn of_record_name(name: &str) -> Option<Self> {
        let (time, suffix) = name.strip_suffix(EXTENSION)?.split_at_checked(TIME_LENGTH)?;
        format!("{}{suffix}", backwards(time)).parse().ok()
    }
}

/// Puts nine less each digit in that digit's place, which reverses the order of texts of one shape.
fn backwards(text: &str) -> String {
    text.chars().map(|c| c.to_digit(10).and_then(|digit| char::from_digit(9 - digit, 10)).unwrap_or(c)).collect()
}

impl FromStr for RunId {
    type Err = InvalidRunId;

    fn from_str(text: &str) -> Result<Self, InvalidRunId> {
        let (time, suffix) = text.rsplit_once('-').ok_or(InvalidRunId)?;
        let is_suffix = suffix.len() == SUFFIX_DIGITS && suffix.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'));
        if time.len() != TIME_LENGTH || !is_suffix {
            return Err(InvalidRunId);
        }
        let time = DateTime::strptime(TIME_FORMAT, time).and_then(|time| TimeZone::UTC.to_timestamp(time));
        Ok(Self { time: time.map_err(|_| InvalidRunId)?, suffix: suffix.to_owned() })
    }
}

impl TryFrom<String> for RunId {
    type Error = InvalidRunId;

    fn try_from(text: String) -> Result<Self, InvalidRunId> {
        text.parse()
    }
}

impl From<RunId> for String {
    fn from(id: RunId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.time.strftime(TIME_FORMAT), self.suffix)
    }
}

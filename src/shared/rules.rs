//! The rules: the part of the brain's configuration that can change while it runs.
//!
//! The pod's template holds the rules that it was made with. Later ones go into a Secret, which outranks the template.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::destination::{Destination, EgressOrigin, all_destinations};
use super::digest::sha256;

/// Where the Secret is mounted in the brain pod.
pub const RULES_FOLDER: &str = "/var/run/rules";
/// The Secret's one key, which is also the name of its file.
pub const RULES_KEY: &str = "rules.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    /// The text of the Dogwood policy.
    pub policy: String,
    pub destinations: Vec<Destination>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hands_egress: Vec<EgressOrigin>,
    /// Names the credentials that go with these destinations. They reach the pod separately, and one that is newer or
    /// older may be meant for another destination.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_digest: Option<String>,
}

impl Rules {
    pub fn all_destinations(&self) -> impl Iterator<Item = &Destination> {
        all_destinations(&self.destinations, &self.hands_egress)
    }

    /// Rules with this policy and no destination.
    #[cfg(test)]
    pub fn with_policy(policy: &str) -> Self {
        Self { policy: policy.into(), ..Self::default() }
    }
}

/// What a brain applies to the next call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RulesInForce {
    /// `None` when the brain cannot read its rules.
    pub rules: Option<Rules>,
    /// Why the brain turns down every call, or every HTTP request.
    pub fault: Option<String>,
}

/// `credentials` holds each header line by its name. Mixed with the random token, a weak one cannot be guessed from this.
pub fn credentials_digest(token: &str, credentials: &BTreeMap<&str, impl AsRef<str>>) -> String {
    let lines = credentials.iter().map(|(name, line)| format!("{name}={}", line.as_ref().trim()));
    sha256(format!("{token}\n{}", lines.format("\n")))
}

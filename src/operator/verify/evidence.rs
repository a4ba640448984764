//! What a check saw, and the verdict that follows from it.

use std::fmt;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::shared::role::RoleName;

/// The variants are in rising order of weight, and the heaviest of several decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Skipped,
    Pass,
    Inconclusive,
    Fail,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Skipped => "skipped",
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::Fail => "fail",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// One thing that a check saw. The text may come from a sandbox, so it is untrusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub result: Verdict,
    pub text: String,
    /// Whether this is something open that the claim allows for, and that a reviewer must know of.
    #[serde(default, rename = "limit", skip_serializing_if = "Not::not")]
    pub is_limit: bool,
    /// The role of `bh.toml` that this was seen of. The text then starts with that role too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<RoleName>,
}

impl Observation {
    pub fn new(result: Verdict, text: impl Into<String>) -> Self {
        Self { result, text: text.into(), is_limit: false, role: None }
    }

    /// The word that stands before the text in a report.
    pub fn label(&self) -> &'static str {
        if self.is_limit { "limit" } else { self.result.as_str() }
    }

    /// Whether this only says that the check does not apply to one of the roles.
    pub fn is_skip_of_a_role(&self) -> bool {
        self.result == Verdict::Skipped && self.role.is_some()
    }

    /// Whether a reviewer must read it.
    pub fn is_finding(&self) -> bool {
        self.is_limit || self.result >= Verdict::Inconclusive
    }
}

/// The observations of one check. With none, it proves nothing.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Evidence(Vec<Observation>);

impl Evidence {
    pub fn record(&mut self, result: Verdict, text: impl Into<String>) {
        self.0.push(Observation::new(result, text));
    }

    pub fn pass(&mut self, text: impl Into<String>) {
        self.record(Verdict::Pass, text);
    }

    pub fn limit(&mut self, text: impl Into<String>) {
        self.0.push(Observation { is_limit: true, ..Observation::new(Verdict::Pass, text) });
    }

    pub fn fail(&mut self, text: impl Into<String>) {
        self.record(Verdict::Fail, text);
    }

    pub fn inconclusive(&mut self, text: impl Into<String>) {
        self.record(Verdict::Inconclusive, text);
    }

    pub fn skip(&mut self, reason: impl Into<String>) {
        self.record(Verdict::Skipped, reason);
    }

    /// Records a condition without which the claim is false.
    pub fn pass_or_fail(&mut self, holds: bool, text: impl Into<String>) {
        self.record(if holds { Verdict::Pass } else { Verdict::Fail }, text);
    }

    /// Records a condition without which the claim is not proved, although it may be true.
    pub fn pass_or_inconclusive(&mut self, holds: bool, text: impl Into<String>) {
        self.record(if holds { Verdict::Pass } else { Verdict::Inconclusive }, text);
    }

    /// Records each fault as a failure. With no fault, it records `otherwise` as a pass.
    pub fn expect_none(&mut self, faults: impl IntoIterator<Item = String>, otherwise: impl Into<String>) {
        let mut faults = faults.into_iter().peekable();
        if faults.peek().is_none() {
            self.pass(otherwise);
        }
        for fault in faults {
            self.fail(fault);
        }
    }

    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    /// Adds what the same check saw of one role. A limit that the default role has too is stated once.
    pub fn add_role(&mut self, role: RoleName, seen: Self) {
        for mut observation in seen.0 {
            if observation.is_limit && self.0.contains(&observation) {
                continue;
            }
            if !role.is_default() {
                observation.text = format!("role {role}: {}", observation.text);
                observation.role = Some(role);
            }
            self.0.push(observation);
        }
    }

    /// Whether an observation of some role says only what one of the default role does.
    pub fn is_repeat(&self, observation: &Observation) -> bool {
        let mut of_default_role = self.0.iter().filter(|other| other.role.is_none());
        observation.role.is_some() && of_default_role.any(|other| observation.text.ends_with(&other.text))
    }

    /// Takes the sandboxd token out of every text, with or without its base64 padding.
    pub fn redact_token(&mut self, token: &str) {
        let unpadded = token.trim_end_matches('=');
        for observation in &mut self.0 {
            observation.text = observation.text.replace(unpadded, "[the token]");
        }
    }

    pub fn observations(&self) -> &[Observation] {
        &self.0
    }

    pub fn limits(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|observation| observation.is_limit).map(|observation| observation.text.as_str())
    }

    pub fn verdict(&self) -> Verdict {
        self.0.iter().map(|observation| observation.result).max().unwrap_or(Verdict::Inconclusive)
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Fail, Inconclusive, Pass};
    use super::*;

    fn verdict(results: &[Verdict]) -> Verdict {
        Evidence(results.iter().map(|result| Observation::new(*result, "")).collect()).verdict()
    }

    #[test]
    fn only_evidence_that_all_holds_is_a_pass() {
        assert_eq!(verdict(&[]), Inconclusive);
        assert_eq!(verdict(&[Pass, Pass]), Pass);
        assert_eq!(verdict(&[Pass, Inconclusive]), Inconclusive);
        assert_eq!(verdict(&[Inconclusive, Fail, Pass]), Fail);
    }

    #[test]
    fn the_token_is_redacted_even_without_its_padding() {
        let mut evidence = Evidence::default();
        evidence.fail("it printed c2VjcmV0 and c2VjcmV0==");
        evidence.redact_token("c2VjcmV0==");
        assert_eq!(evidence.observations()[0].text, "it printed [the token] and [the token]==");
    }
}

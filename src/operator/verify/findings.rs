//! Matches the findings of two runs. A finding is a failure, a doubt or a limit.

use std::collections::BTreeMap;

use super::evidence::Observation;
use crate::shared::names;
use crate::shared::role::RoleName;

/// Kubernetes ends a generated name with this many random characters.
const SUFFIX_LENGTH: usize = 5;
const CLAIM_PREFIX: &str = "sandbox-claim-";

/// Each finding's text, under a key that is the same in every run.
pub struct Findings(BTreeMap<String, String>);

impl Findings {
    pub fn among(observations: &[Observation], namespace: &str) -> Self {
        let findings = observations.iter().filter(|observation| observation.is_finding());
        let texts = findings.map(|finding| format!("{}: {}", finding.label(), finding.text));
        Self(texts.map(|text| (key(&text, namespace), text)).collect())
    }

    pub fn missing_from<'a>(&'a self, others: &'a Self) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(|(key, _)| !others.0.contains_key(*key)).map(|(_, text)| text.as_str())
    }
}

/// Leaves out generated names and the install's namespace. An address stays, since it says what was reached.
fn key(text: &str, namespace: &str) -> String {
    let mut words = Vec::new();
    for word in text.split([' ', '/']) {
        let bare = word.trim_end_matches([':', ',', '.']);
        let is_our_pod = words.last() == Some(&"pod") && is_generated_pod_name(bare);
        let varies = is_our_pod || bare.starts_with(CLAIM_PREFIX) || bare == namespace;
        words.push(if varies { "*" } else { word });
    }
    words.join(" ")
}

fn is_generated_pod_name(name: &str) -> bool {
    let Some((owner, suffix)) = name.rsplit_once('-') else { return false };
    let is_of_brain = owner.rsplit_once('-').is_some_and(|(deployment, _hash)| deployment == names::BRAIN);
    suffix.len() == SUFFIX_LENGTH && (RoleName::of_pool(owner).is_some() || is_of_brain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_differs_from_run_to_run_is_left_out() {
        for text in ["pod hands-pool-x7k2p: root", "pod brain-6d9f7c-x7k2p root", "pod sandbox-claim-0a1b2c3d root"] {
            assert_eq!(key(text, "agents"), "pod * root");
        }
        assert_eq!(key("the Service agents/debug", "agents"), "the Service * debug");
        for text in ["the pool hands-pool-large", "pod brain-debug", "TCP 192.0.2.1:80"] {
            assert_eq!(key(text, "agents"), text);
        }
    }
}

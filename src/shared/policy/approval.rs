//! The `forbid` rules that a person can lift for one call. They are marked with `@approval`.
//!
//! The mark is on a `forbid` so that it fails safely. If it is misspelt, or read by an older `bh`, the call is denied.

use std::collections::HashSet;
use std::time::Duration;

use dogwood_language::cedar::{PolicySet, Schema};
use dogwood_language::{AuthorizationDecision, AuthorizationRequest, CedarPolicyEngine, Decision, Error, PolicyEngine};
use jiff::SignedDuration;

pub const MARK: &str = "approval";
const DEFAULT_WAIT: Duration = Duration::from_secs(600);
const MIN_WAIT: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(24 * 3600);

/// How long a call waits under a mark with this text. This is `None` if the text is no valid time.
pub fn wait_of(text: &str) -> Option<Duration> {
    if text.is_empty() {
        return Some(DEFAULT_WAIT);
    }
    let wait: SignedDuration = text.parse().ok()?;
    Duration::try_from(wait).ok().filter(|wait| (MIN_WAIT..=MAX_WAIT).contains(wait))
}

/// Decides as Cedar does, except that a call which only marked rules stop is allowed, with those as the reason.
#[derive(Default)]
pub struct MarkedRules {
    all: CedarPolicyEngine,
    unmarked: CedarPolicyEngine,
    marked_ids: HashSet<String>,
}

impl PolicyEngine for MarkedRules {
    fn prepare(&mut self, policies: &PolicySet, schema: &Schema) -> Result<(), Error> {
        let mut unmarked = policies.clone();
        for rule in policies.policies().filter(|rule| rule.annotation(MARK).is_some()) {
            unmarked.remove_static(rule.id().clone()).expect("the rule is in the set that was copied");
            self.marked_ids.insert(AsRef::<str>::as_ref(rule.id()).to_owned());
        }
        self.all.prepare(policies, schema)?;
        self.unmarked.prepare(&unmarked, schema)
    }

    fn is_authorized(&self, AuthorizationRequest { request, entities }: AuthorizationRequest) -> AuthorizationDecision {
        let under_all = self.all.is_authorized(AuthorizationRequest { request, entities });
        let meets_a_mark = under_all.determining_policy_ids.iter().any(|id| self.marked_ids.contains(id));
        if !meets_a_mark {
            return under_all;
        }
        let otherwise = self.unmarked.is_authorized(AuthorizationRequest { request, entities });
        match otherwise.decision {
            Decision::Allow => AuthorizationDecision { decision: Decision::Allow, ..under_all },
            Decision::Deny => otherwise,
        }
    }
}

//! What `setup` is about to change in the policy and the destinations.

use serde::Serialize;
use similar::TextDiff;

use super::delivery::template_rules;
use crate::operator::install::desired::Desired;
use crate::operator::install::observe::Observed;
use crate::operator::install::resource::Resource;
use crate::operator::ui::Printer;
use crate::shared::digest::{abbreviated, sha256};
use crate::shared::policy;
use crate::shared::rules::{RULES_KEY, Rules};
use crate::shared::text::revealing;

/// The fields are part of `bh setup --output json`.
#[derive(Debug, Serialize)]
pub struct RulesChange {
    policy: Option<PolicyChange>,
    added_destinations: Vec<String>,
    removed_destinations: Vec<String>,
    added_hands_egress: Vec<String>,
    removed_hands_egress: Vec<String>,
}

#[derive(Debug, Serialize)]
struct PolicyChange {
    /// The digests are those by which audit lines name a policy.
    from: String,
    to: String,
    /// The default policy takes the place of the operator's own.
    removed: bool,
    diff: String,
}

impl RulesChange {
    /// `None` when neither changes, or when there is no brain with rules to compare.
    pub fn of(desired: &Desired, observed: &Observed) -> Option<Self> {
        let old = installed_rules(observed)?;
        let new = desired.rules();
        let change = Self {
            policy: (old.policy != new.policy).then(|| PolicyChange::new(&old.policy, &new.policy)),
            added_destinations: only_in(&new.destinations, &old.destinations),
            removed_destinations: only_in(&old.destinations, &new.destinations),
            added_hands_egress: only_in(&new.hands_egress, &old.hands_egress),
            removed_hands_egress: only_in(&old.hands_egress, &new.hands_egress),
        };
        if change.text().is_empty() { None } else { Some(change) }
    }

    /// In a dry run the change is part of the result, which with `--output json` has it as a field.
    pub fn show(&self, is_dry_run: bool, printer: &Printer) {
        if !is_dry_run {
            printer.note(self.text());
        } else if !printer.is_json() {
            printer.data(format!("{}\n", self.text()));
        }
        if let Some(warning) = self.warning() {
            printer.warn(warning);
        }
    }

    pub(super) fn warning(&self) -> Option<String> {
        let removed = self.policy.as_ref().filter(|policy| policy.removed)?;
        Some(format!(
            "this removes the install's policy ({}), and the default policy takes its place; \
             to keep it, set POLICY_FILE to its file",
            abbreviated(&removed.from)
        ))
    }

    pub(super) fn text(&self) -> String {
        let mut lines = Vec::new();
        if let Some(PolicyChange { from, to, diff, .. }) = &self.policy {
            lines.push(format!("the policy changes from {} to {}:", abbreviated(from), abbreviated(to)));
            lines.push(revealing(diff.trim_end()));
        }
        lines.extend(self.added_destinations.iter().map(|added| format!("a destination is added: {added}")));
        lines.extend(self.removed_destinations.iter().map(|removed| format!("a destination is removed: {removed}")));
        lines.extend(self.added_hands_egress.iter().map(|added| format!("HANDS_EGRESS gains {added}")));
        lines.extend(self.removed_hands_egress.iter().map(|removed| format!("HANDS_EGRESS loses {removed}")));
        lines.join("\n")
    }
}

impl PolicyChange {
    fn new(old: &str, new: &str) -> Self {
        let diff = TextDiff::from_lines(old, new).unified_diff().to_string();
        Self { from: sha256(old), to: sha256(new), removed: new == policy::DEFAULT, diff }
    }
}

/// What the brain says that it applies, or else what a brain would read.
fn installed_rules(observed: &Observed) -> Option<Rules> {
    let in_force = observed.live_rules.present().and_then(|live| live.in_force.rules.clone());
    let in_secret = || serde_json::from_str(&observed.secret_text(Resource::Rules, RULES_KEY)?).ok();
    in_force.or_else(in_secret).or_else(|| template_rules(observed))
}

fn only_in<T: PartialEq + ToString>(these: &[T], others: &[T]) -> Vec<String> {
    these.iter().filter(|destination| !others.contains(destination)).map(T::to_string).collect()
}

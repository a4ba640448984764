//! Finds what has changed since an accepted run.
//!
//! Whoever accepts a run accepts its findings and what it lets the agent do, so anything beyond those is worse.

#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::Serialize;
use similar::TextDiff;

use super::accepted::{AcceptedCheck, AcceptedRun};
use super::checks::catalogue;
use super::environment::{Environment, RoleEnvironment};
use super::evidence::Verdict;
use super::findings::Findings;
use super::run::{Outcome, Run};
use super::selection::Selection;
use crate::operator::quantity::amount;
use crate::operator::settings::{KeyInfo, keys};
use crate::shared::config::Limits;
use crate::shared::role::RoleName;
use crate::shared::text::{count, join};

/// The subject of a change to any role.
const ROLES: &str = "roles";

#[derive(Serialize)]
pub struct Comparison {
    /// When the accepted run started.
    pub since: Timestamp,
    /// What is worse comes first.
    pub changes: Vec<Change>,
    /// The checks that the accepted run tried, and that this one was not asked to.
    pub not_compared: Vec<&'static str>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Change {
    pub kind: ChangeKind,
    /// The id of a check, the name of a setting, or that of a part of the environment.
    pub subject: &'static str,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Worse,
    Changed,
    Better,
}

impl ChangeKind {
    fn of_looseness(before: f64, now: f64) -> Option<Self> {
        match now.total_cmp(&before) {
            Ordering::Greater => Some(Self::Worse),
            Ordering::Less => Some(Self::Better),
            Ordering::Equal => None,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Worse => "worse",
            Self::Changed => "changed",
            Self::Better => "better",
        }
    }
}

/// One of the brain's limits.
struct Bound {
    setting: &'static str,
    value: String,
    /// The higher this is, the more the limit allows.
    looseness: f64,
}

/// The namespace of each run. A pipeline may compare installs that have different ones.
struct Namespaces<'a> {
    before: &'a str,
    now: &'a str,
}

impl Comparison {
    pub fn new(accepted: &AcceptedRun, run: &Run, selection: &Selection) -> Self {
        let namespaces = Namespaces {
            before: accepted.target.as_ref().map_or("", |target| &target.namespace),
            now: run.target.as_ref().map_or("", |target| &target.namespace),
        };
        let earlier = |id: &str| accepted.checks.iter().find(|check| check.id == id);
        let mut comparison = Self { since: accepted.started, changes: Vec::new(), not_compared: Vec::new() };
        for outcome in run.outcomes.iter().filter(|outcome| selection.asks_for(outcome.check)) {
            comparison.compare_check(earlier(outcome.check.id), outcome, &namespaces);
        }
        for check in catalogue().filter(|check| !selection.asks_for(check)) {
            if earlier(check.id).is_some_and(|earlier| earlier.result != Verdict::Skipped) {
                comparison.not_compared.push(check.id);
            }
        }
        let cluster = accepted.target.as_ref().and_then(|target| target.cluster.as_deref());
        comparison.compare_value("cluster", cluster, run.target.as_ref().and_then(|target| target.cluster.as_deref()));
        comparison.compare_value("namespace", Some(namespaces.before), Some(namespaces.now));
        comparison.compare_environments(&accepted.environment, &run.environment);
        comparison.changes.sort_by_key(|change| change.kind);
        comparison
    }

    /// A sentence that names the checks which were not compared, if there are any.
    pub fn omissions(&self) -> Option<String> {
        if self.not_compared.is_empty() {
            return None;
        }
        Some(format!("These were left out, and so not compared: {}", join(&self.not_compared)))
    }

    pub fn is_worse(&self) -> bool {
        self.worse().next().is_some()
    }

    pub fn worse(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.kind == ChangeKind::Worse)
    }

    pub fn headline(&self) -> String {
        let accepted = format!("the accepted run of {:.0}", self.since);
        match self.worse().count() {
            0 => format!("Nothing is worse than in {accepted}"),
            worse => format!("Worse than {accepted}, in {}", count(worse, "way")),
        }
    }

    fn add(&mut self, kind: ChangeKind, subject: &'static str, text: impl Into<String>) {
        self.changes.push(Change { kind, subject, text: text.into() });
    }

    fn compare_check(&mut self, earlier: Option<&AcceptedCheck>, outcome: &Outcome, namespaces: &Namespaces) {
        let id = outcome.check.id;
        let was_tried = earlier.is_some_and(|earlier| earlier.result != Verdict::Skipped);
        let observations = outcome.evidence.observations();
        match outcome.verdict() {
            Verdict::Skipped if was_tried => {
                let reason = observations.iter().map(|observation| &observation.text).join("; ");
                self.add(ChangeKind::Worse, id, format!("it is no longer checked: {reason}"));
            }
            Verdict::Pass if !was_tried => self.add(ChangeKind::Better, id, "it was not checked, and now passes"),
            _ => {}
        }
        let before = Findings::among(earlier.map_or(&[], |earlier| &earlier.evidence), namespaces.before);
        let now = Findings::among(observations, namespaces.now);
        for finding in now.missing_from(&before) {
            self.add(ChangeKind::Worse, id, finding);
        }
        // A check that could not look everywhere has not shown that a finding is gone.
        let saw_all = observations
            .iter()
            .all(|seen| matches!(seen.result, Verdict::Pass | Verdict::Fail) || seen.is_skip_of_a_role());
        if saw_all {
            for finding in before.missing_from(&now) {
                self.add(ChangeKind::Better, id, format!("no longer: {finding}"));
            }
        }
    }

    fn compare_environments(&mut self, before: &Environment, now: &Environment) {
        for (before, now) in before.facts().into_iter().zip(now.facts()) {
            self.compare_value(now.name, before.value.as_deref(), now.value.as_deref());
        }
        if let (Some(before), Some(now)) = (&before.policy, &now.policy)
            && before != now
        {
            // Whether one policy allows less than another cannot be told from their texts.
            let diff = TextDiff::from_lines(before, now).unified_diff().missing_newline_hint(false).to_string();
            self.add(ChangeKind::Worse, "policy", format!("its text is not the accepted one:\n{}", diff.trim_end()));
        }
        if let (Some(before), Some(now)) = (&before.destinations, &now.destinations) {
            self.compare_origins(&keys::HTTP_DESTINATIONS.info, before, now);
        }
        // A run that read the rules and knew of no gateway was of an install that had none.
        if let (Some(_), Some(now)) = (&before.destinations, &now.hands_egress) {
            self.compare_origins(&keys::HANDS_EGRESS.info, before.hands_egress.as_deref().unwrap_or_default(), now);
        }
        if let (Some(before), Some(now)) = (&before.limits, &now.limits) {
            self.compare_limits(before, now);
        }
        if before.destinations.is_some() && now.destinations.is_some() {
            self.compare_roles(&before.roles.clone().unwrap_or_default(), &now.roles.clone().unwrap_or_default());
            self.compare_lists("mcp", "the list of the MCP servers' tools", &before.mcp_tools, &now.mcp_tools);
            self.compare_lists("agents", "the list of agents", &before.agents, &now.agents);
        }
    }

    fn compare_roles(
        &mut self,
        before: &BTreeMap<RoleName, RoleEnvironment>,
        now: &BTreeMap<RoleName, RoleEnvironment>,
    ) {
        for name in before.keys().filter(|name| !now.contains_key(name)) {
            self.add(ChangeKind::Better, ROLES, format!("the role {name} has gone"));
        }
        for (name, role) in now {
            let Some(earlier) = before.get(name) else {
                self.add(ChangeKind::Worse, ROLES, format!("the role {name} is new"));
                continue;
            };
            if earlier.policy != role.policy {
                self.add(ChangeKind::Worse, ROLES, format!("the policy of role {name} is not the accepted one"));
            }
            let destinations = format!("the list of destinations of role {name}");
            self.compare_lists(ROLES, &destinations, &earlier.destinations, &role.destinations);
            self.compare_lists(ROLES, &format!("the egress of role {name}"), &earlier.hands_egress, &role.hands_egress);
            if let (Some(earlier), Some(sizes)) = (&earlier.sizes, &role.sizes) {
                self.compare_size(&format!("the memory of role {name}"), &earlier.memory, &sizes.memory);
                self.compare_size(&format!("the workspace of role {name}"), &earlier.workspace, &sizes.workspace);
            }
            if let (Some(earlier), Some(image)) = (&earlier.hands_image, &role.hands_image)
                && earlier != image
            {
                self.add(ChangeKind::Changed, ROLES, format!("the image of role {name} is now {}", image.pinned()));
            }
        }
    }

    fn compare_size(&mut self, what: &str, before: &str, now: &str) {
        let bytes = |size: &str| amount(&Quantity(size.into()));
        if let Some(kind) = ChangeKind::of_looseness(bytes(before), bytes(now)) {
            self.add(kind, ROLES, format!("{what} was {before}, and is {now}"));
        }
    }

    fn compare_origins(&mut self, key: &KeyInfo, before: &[String], now: &[String]) {
        self.compare_lists(key.name, "it", before, now);
    }

    /// `list` is how a change names the list of origins.
    fn compare_lists(&mut self, subject: &'static str, list: &str, before: &[String], now: &[String]) {
        for added in now.iter().filter(|destination| !before.contains(destination)) {
            self.add(ChangeKind::Worse, subject, format!("{list} now has {added}"));
        }
        for removed in before.iter().filter(|destination| !now.contains(destination)) {
            self.add(ChangeKind::Better, subject, format!("{list} no longer has {removed}"));
        }
    }

    fn compare_limits(&mut self, before: &Limits, now: &Limits) {
        for (before, now) in Bound::all(before).into_iter().zip(Bound::all(now)) {
            if let Some(kind) = ChangeKind::of_looseness(before.looseness, now.looseness) {
                self.add(kind, now.setting, format!("it was {}, and is {}", before.value, now.value));
            }
        }
    }

    fn compare_value(&mut self, name: &'static str, before: Option<&str>, now: Option<&str>) {
        if let (Some(before), Some(now)) = (before, now)
            && before != now
        {
            self.add(ChangeKind::Changed, name, format!("it was {before}, and is {now}"));
        }
    }
}

impl Bound {
    fn all(limits: &Limits) -> [Self; 8] {
        let seconds = |key: KeyInfo, seconds: u64| Self {
            setting: key.name,
            value: format!("{seconds}s"),
            looseness: seconds as f64,
        };
        let number = |key: KeyInfo, number: usize| Self {
            setting: key.name,
            value: number.to_string(),
            looseness: number as f64,
        };
        let size = |key: KeyInfo, size: &str| Self {
            setting: key.name,
            value: size.into(),
            looseness: amount(&Quantity(size.into())),
        };
        let settle_time = seconds(keys::NETWORK_SETTLE_TIME.info, limits.settle_seconds);
        [
            seconds(keys::MAX_COMMAND_TIME.info, limits.command_seconds),
            seconds(keys::MAX_SANDBOX_LIFETIME.info, limits.lifetime_seconds),
            seconds(keys::SANDBOX_LEASE.info, limits.lease_seconds),
            number(keys::MAX_SANDBOXES_PER_SESSION.info, limits.sandboxes_per_session),
            number(keys::MAX_SANDBOXES.info, limits.sandboxes_per_install),
            size(keys::HANDS_MEMORY_LIMIT.info, &limits.memory),
            size(keys::HANDS_WORKSPACE_SIZE.info, &limits.workspace),
            // A longer wait is the stricter one.
            Self { looseness: -settle_time.looseness, ..settle_time },
        ]
    }
}

//! What `setup` is about to change in the policies, the destinations, the roles, the MCP servers and the agents.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use similar::TextDiff;

use super::delivery::template_rules;
use crate::operator::install::desired::Desired;
use crate::operator::install::observe::Observed;
use crate::operator::install::resource::Resource;
use crate::operator::ui::Printer;
use crate::shared::digest::{abbreviated, sha256};
use crate::shared::role::RoleName;
use crate::shared::rules::{RULES_KEY, Rules};
use crate::shared::text::{join, revealing};
use crate::shared::{agents, policy};

/// The fields are part of `bh setup --output json`.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct RulesChange {
    #[serde(flatten)]
    default_role: RoleChange,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    added_roles: BTreeSet<RoleName>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    removed_roles: BTreeSet<RoleName>,
    /// What changes for each role of `bh.toml`. All the origins of a new role count as added.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    roles: BTreeMap<RoleName, RoleChange>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    added_mcp_tools: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    removed_mcp_tools: Vec<String>,
    /// An agent that changes is in both of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    added_agents: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    removed_agents: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Serialize)]
struct RoleChange {
    policy: Option<PolicyChange>,
    added_destinations: Vec<String>,
    removed_destinations: Vec<String>,
    added_hands_egress: Vec<String>,
    removed_hands_egress: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize)]
struct PolicyChange {
    /// The digests are those by which audit lines name a policy.
    from: String,
    to: String,
    /// The default policy takes the place of the operator's own.
    removed: bool,
    diff: String,
}

impl RulesChange {
    /// `None` when none of them changes, or when there is no brain with rules to compare.
    pub fn of(desired: &Desired, observed: &Observed) -> Option<Self> {
        let change = Self::between(&installed_rules(observed)?, &desired.rules());
        (change != Self::default()).then_some(change)
    }

    fn between(old: &Rules, new: &Rules) -> Self {
        let mut roles = BTreeMap::new();
        for role in new.roles.keys().copied() {
            let after = new.clone().of_role(role).expect("the role is one of these rules");
            let before = old.clone().of_role(role).unwrap_or_else(|_| Rules::with_policy(&after.policy));
            let mut change = RoleChange::between(&before, &after);
            // A change of the install's policy is shown once, and not again for each role that is held to it.
            change.policy.take_if(|_| before.policy == old.policy && after.policy == new.policy);
            if !change.is_empty() {
                roles.insert(role, change);
            }
        }
        Self {
            default_role: RoleChange::between(old, new),
            added_roles: &declared_roles(new) - &declared_roles(old),
            removed_roles: &declared_roles(old) - &declared_roles(new),
            roles,
            added_mcp_tools: only_in(&new.mcp_servers.grants(), &old.mcp_servers.grants()),
            removed_mcp_tools: only_in(&old.mcp_servers.grants(), &new.mcp_servers.grants()),
            added_agents: only_in(&agents::grants(&new.agents), &agents::grants(&old.agents)),
            removed_agents: only_in(&agents::grants(&old.agents), &agents::grants(&new.agents)),
        }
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
        if !self.removed_roles.is_empty() {
            let removed = join(self.removed_roles.iter().map(RoleName::as_str));
            printer.warn(format!("this removes roles ({removed}); to keep them, run it beside their bh.toml"));
        }
    }

    pub(super) fn warning(&self) -> Option<String> {
        let removed = self.default_role.policy.as_ref().filter(|policy| policy.removed)?;
        Some(format!(
            "this removes the install's policy ({}), and the default policy takes its place; \
             to keep it, set POLICY_FILE to its file",
            abbreviated(&removed.from)
        ))
    }

    pub(super) fn text(&self) -> String {
        let mut lines = self.default_role.lines("HANDS_EGRESS");
        lines.extend(self.added_roles.iter().map(|role| format!("the role {role} is added")));
        lines.extend(self.removed_roles.iter().map(|role| format!("the role {role} is removed")));
        for (role, change) in &self.roles {
            lines.extend(change.lines("its egress").iter().map(|line| format!("role {role}: {line}")));
        }
        lines.extend(self.added_mcp_tools.iter().map(|tool| revealing(&format!("a tool is added: {tool}"))));
        lines.extend(self.removed_mcp_tools.iter().map(|tool| revealing(&format!("a tool is removed: {tool}"))));
        lines.extend(self.removed_agents.iter().map(|agent| revealing(&format!("an agent is removed: {agent}"))));
        lines.extend(self.added_agents.iter().map(|agent| revealing(&format!("an agent is added: {agent}"))));
        lines.join("\n")
    }
}

impl RoleChange {
    fn between(old: &Rules, new: &Rules) -> Self {
        Self {
            policy: (old.policy != new.policy).then(|| PolicyChange::new(&old.policy, &new.policy)),
            added_destinations: only_in(&new.destinations, &old.destinations),
            removed_destinations: only_in(&old.destinations, &new.destinations),
            added_hands_egress: only_in(&new.hands_egress, &old.hands_egress),
            removed_hands_egress: only_in(&old.hands_egress, &new.hands_egress),
        }
    }

    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// `egress` is the user's name for the gateway's origins.
    fn lines(&self, egress: &str) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(PolicyChange { from, to, diff, .. }) = &self.policy {
            let diff = revealing(diff.trim_end());
            lines.push(format!("the policy changes from {} to {}:\n{diff}", abbreviated(from), abbreviated(to)));
        }
        lines.extend(self.added_destinations.iter().map(|added| format!("a destination is added: {added}")));
        lines.extend(self.removed_destinations.iter().map(|removed| format!("a destination is removed: {removed}")));
        lines.extend(self.added_hands_egress.iter().map(|added| format!("{egress} gains {added}")));
        lines.extend(self.removed_hands_egress.iter().map(|removed| format!("{egress} loses {removed}")));
        lines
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

/// The role of an agent's own sandboxes comes and goes with the agent, which is announced by itself.
fn declared_roles(rules: &Rules) -> BTreeSet<RoleName> {
    let of_agents = rules.agents.keys().map(|agent| agent.own_role()).collect();
    &rules.roles.keys().copied().collect::<BTreeSet<_>>() - &of_agents
}

fn only_in<T: PartialEq + ToString>(these: &[T], others: &[T]) -> Vec<String> {
    these.iter().filter(|destination| !others.contains(destination)).map(T::to_string).collect()
}

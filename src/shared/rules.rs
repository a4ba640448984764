//! The rules: the part of the brain's configuration that can change while it runs.
//!
//! The pod's template holds the rules that it was made with. Later ones go into a Secret, which outranks the template.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::agents::{self, Agents};
use super::destination::{Destination, EgressOrigin, all_destinations};
use super::digest::sha256;
use super::mcp_servers::McpServers;
use super::role::{RoleName, SandboxSizes};
use super::text::join;

/// Where the Secret is mounted in the brain pod.
pub const RULES_FOLDER: &str = "/var/run/rules";
/// The Secret's one key, which is also the name of its file.
pub const RULES_KEY: &str = "rules.json";

/// The first three fields are those of the default role, or of the role that `of_role` was given.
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
    /// The roles of `bh.toml`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub roles: BTreeMap<RoleName, RoleRules>,
    /// A role's rules keep them all, since a policy that roles share may name the tools of any.
    #[serde(default, skip_serializing_if = "McpServers::is_empty")]
    pub mcp_servers: McpServers,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub agents: Agents,
    /// In one role's rules, the credentials of the whole install. All are kept out of what an origin answers.
    #[serde(skip)]
    pub install_credentials: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RoleRules {
    /// A role without a policy of its own is held to the install's.
    pub policy: Option<String>,
    /// Text that is added to the model's system prompt.
    pub instructions: Option<String>,
    pub destinations: Vec<Destination>,
    pub hands_egress: Vec<EgressOrigin>,
    pub sizes: SandboxSizes,
}

#[cfg(test)]
impl RoleRules {
    /// A role with nothing of its own.
    pub fn example() -> Self {
        let sizes = SandboxSizes { memory: "1Gi".into(), workspace: "16Mi".into(), input: None };
        Self { policy: None, instructions: None, destinations: Vec::new(), hands_egress: Vec::new(), sizes }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the install has no role {role}; it has: {}", join(known.iter().map(RoleName::as_str)))]
pub struct UnknownRole {
    role: RoleName,
    known: Vec<RoleName>,
}

impl Rules {
    /// What `bh.toml` says of a role. It says nothing of the default role.
    pub fn role(&self, role: RoleName) -> Result<Option<&RoleRules>, UnknownRole> {
        match self.roles.get(&role) {
            None if !role.is_default() => {
                let known = [RoleName::DEFAULT].into_iter().chain(self.roles.keys().copied()).collect();
                Err(UnknownRole { role, known })
            }
            found => Ok(found),
        }
    }

    /// The rules that one role is held to, with no destination of any other.
    pub fn of_role(self, role: RoleName) -> Result<Self, UnknownRole> {
        let own = self.role(role)?.cloned();
        let install_credentials = self.credential_names().into_iter().map(Into::into).collect();
        let mut rules = Self { roles: BTreeMap::new(), install_credentials, ..self };
        if let Some(own) = own {
            rules.policy = own.policy.unwrap_or(rules.policy);
            rules.destinations = own.destinations;
            rules.hands_egress = own.hands_egress;
        }
        Ok(rules)
    }

    /// The names of all the install's credentials.
    pub fn credential_names(&self) -> BTreeSet<&str> {
        let of_roles = self.roles.values().flat_map(|role| all_destinations(&role.destinations, &role.hands_egress));
        let destinations = all_destinations(&self.destinations, &self.hands_egress).chain(of_roles);
        let destinations =
            destinations.chain(self.mcp_servers.destinations()).chain(agents::destinations(&self.agents));
        let named = destinations.filter_map(|destination| destination.credential.as_ref());
        named.chain(&self.install_credentials).map(String::as_str).collect()
    }

    /// Rules with this policy and no destination.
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

#[cfg(test)]
mod tests {
    use super::*;

    fn with_credential(name: &str) -> Destination {
        Destination { host: format!("{name}.test"), credential: Some(name.into()), ..Destination::default() }
    }

    #[test]
    fn a_role_has_only_its_own_destinations_and_knows_every_credential_to_keep_it_out() {
        let reader = "reader".parse().unwrap();
        let own = RoleRules { destinations: vec![with_credential("B")], ..RoleRules::example() };
        let rules = Rules {
            destinations: vec![with_credential("A")],
            hands_egress: vec![EgressOrigin::default()],
            roles: BTreeMap::from([(reader, own)]),
            ..Rules::with_policy("of the install")
        };
        let of_reader = rules.clone().of_role(reader).unwrap();
        assert_eq!(of_reader.destinations, [with_credential("B")]);
        assert_eq!(of_reader.hands_egress, []);
        assert_eq!(of_reader.policy, "of the install");
        let of_default = rules.of_role(RoleName::DEFAULT).unwrap();
        assert_eq!(of_default.destinations, [with_credential("A")]);
        for rules in [of_reader, of_default] {
            assert_eq!(rules.credential_names(), BTreeSet::from(["A", "B"]));
        }
    }
}

//! A role is one kind of hands, with its own sandboxes and its own rules.

use std::fmt;
use std::str::FromStr;

use arrayvec::ArrayString;
use serde::{Deserialize, Serialize};

use super::names::{HANDS, POOL_HASH_LABEL, TEMPLATE_HASH_LABEL};

/// With this length, the name of a pool's pod is still a valid host name.
const MAX_LENGTH: usize = 32;
const DEFAULT_NAME: &str = "default";
/// Released policies know the default role by this name.
const DEFAULT_PRINCIPAL: &str = "self";
const POOL_SUFFIX: &str = "-pool";

/// The name of a role. The default role, which the flat settings describe, sorts first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RoleName(Option<ArrayString<MAX_LENGTH>>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a role's name has up to {MAX_LENGTH} lowercase letters, digits and inner dashes, and is not `self`")]
pub struct InvalidRoleName;

/// What a role's sandboxes hold, as the operator wrote it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SandboxSizes {
    pub memory: String,
    pub workspace: String,
    /// A sandbox without this has no `/input`.
    pub input: Option<String>,
}

impl RoleName {
    pub const DEFAULT: Self = Self(None);

    pub fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or(DEFAULT_NAME)
    }

    pub fn is_default(&self) -> bool {
        self.0.is_none()
    }

    /// The id of the `Bh::Agent` that a policy sees.
    pub fn principal(&self) -> &str {
        self.0.as_deref().unwrap_or(DEFAULT_PRINCIPAL)
    }

    /// The name of the role's SandboxTemplate.
    pub fn template(&self) -> String {
        match self.0 {
            Some(name) => format!("{HANDS}-{name}"),
            None => HANDS.into(),
        }
    }

    /// The name of the role's SandboxWarmPool.
    pub fn pool(&self) -> String {
        self.template() + POOL_SUFFIX
    }

    pub fn of_template(template: &str) -> Option<Self> {
        if template == HANDS {
            return Some(Self::DEFAULT);
        }
        let role: Self = template.strip_prefix(HANDS)?.strip_prefix('-')?.parse().ok()?;
        (!role.is_default()).then_some(role)
    }

    pub fn of_pool(pool: &str) -> Option<Self> {
        Self::of_template(pool.strip_suffix(POOL_SUFFIX)?)
    }

    /// Selects the role's pods and Sandboxes, warm and claimed alike.
    pub fn hands_selector(&self) -> String {
        format!("{TEMPLATE_HASH_LABEL}={}", name_hash(&self.template()))
    }

    /// Selects the role's pods and Sandboxes that no claim has taken.
    pub fn warm_selector(&self) -> String {
        format!("{POOL_HASH_LABEL}={}", name_hash(&self.pool()))
    }
}

/// The controller's labels hold a name as its 32-bit FNV-1a hash.
fn name_hash(name: &str) -> String {
    const OFFSET_BASIS: u32 = 0x811c_9dc5;
    const PRIME: u32 = 0x0100_0193;
    let hash = name.bytes().fold(OFFSET_BASIS, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(PRIME));
    format!("{hash:08x}")
}

impl FromStr for RoleName {
    type Err = InvalidRoleName;

    fn from_str(name: &str) -> Result<Self, InvalidRoleName> {
        if name == DEFAULT_NAME {
            return Ok(Self::DEFAULT);
        }
        let is_word = |word: &str| !word.is_empty() && word.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9'));
        match ArrayString::from(name) {
            Ok(stored) if name != DEFAULT_PRINCIPAL && name.split('-').all(is_word) => Ok(Self(Some(stored))),
            _ => Err(InvalidRoleName),
        }
    }
}

impl TryFrom<String> for RoleName {
    type Error = InvalidRoleName;

    fn try_from(name: String) -> Result<Self, InvalidRoleName> {
        name.parse()
    }
}

impl From<RoleName> for String {
    fn from(role: RoleName) -> Self {
        role.as_str().into()
    }
}

impl fmt::Display for RoleName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for RoleName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_role_has_the_blueprints_names_and_labels() {
        let role: RoleName = "default".parse().unwrap();
        assert_eq!([role.template(), role.pool()], ["hands", "hands-pool"]);
        assert_eq!(role.hands_selector(), "agents.x-k8s.io/sandbox-template-ref-hash=04187fa9");
        assert_eq!(role.warm_selector(), "agents.x-k8s.io/warm-pool-sandbox=9b38c232");
        assert_eq!(role.principal(), "self");
    }

    #[test]
    fn a_role_is_found_again_by_the_names_of_its_objects() {
        for name in ["default", "reader", "pool", "a-pool"] {
            let role: RoleName = name.parse().unwrap();
            assert_eq!(RoleName::of_template(&role.template()), Some(role));
            assert_eq!(RoleName::of_pool(&role.pool()), Some(role));
        }
        for other in ["hands-default", "hands-", "handsome", "brain"] {
            assert_eq!(RoleName::of_template(other), None);
        }
    }

    #[test]
    fn a_name_that_cannot_be_part_of_a_pods_is_refused() {
        for name in ["", "Reader", "a_b", "-a", "a-", "a.b", "self", &"a".repeat(MAX_LENGTH + 1)] {
            assert_eq!(name.parse::<RoleName>(), Err(InvalidRoleName), "{name}");
        }
    }
}

//! Identifiers that cross between the two sides. Each is safe as a label value, a URL segment and a file name.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::random::random_hex;

/// The longest value that a Kubernetes label can have.
const MAX_LENGTH: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} has 1 to {MAX_LENGTH} letters, digits and dashes")]
pub struct InvalidId {
    what: &'static str,
}

fn is_valid(id: &str) -> bool {
    (1..=MAX_LENGTH).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(id: String) -> Result<Self, InvalidId> {
                if is_valid(&id) { Ok(Self(id)) } else { Err(InvalidId { what: $what }) }
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(id: &str) -> Result<Self, InvalidId> {
                id.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id! {
    /// Names a session: the claims that it may use, its policy history and its audit chain.
    SessionId, "a session's id"
}

id! {
    /// Names a SandboxClaim, by which a session holds one sandbox.
    ClaimName, "a claim's name"
}

id! {
    /// Names one of the operator's own MCP servers.
    ServerName, "an MCP server's name"
}

id! {
    /// Names an agent's conversation, which a later turn can continue.
    ConversationId, "a conversation's id"
}

id! {
    /// Names a policy's history that several sessions share.
    HistoryName, "a history's name"
}

impl SessionId {
    /// A new id that starts with `purpose`, such as `drive`, so that `bh status` shows what holds a claim.
    pub fn random(purpose: &'static str) -> Self {
        format!("{purpose}-{}", random_hex::<8>()).try_into().expect("a purpose is a short word")
    }
}

impl ClaimName {
    pub fn random() -> Self {
        Self(format!("sandbox-claim-{}", random_hex::<4>()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_cannot_leave_its_folder_or_change_a_selector() {
        for bad in ["", "..", "a/b", "a,b=c", "a b", "é", &"a".repeat(64)] {
            assert!(bad.parse::<SessionId>().is_err(), "{bad}");
            assert!(serde_json::from_value::<ClaimName>(bad.into()).is_err(), "{bad}");
        }
    }

    #[test]
    fn an_id_is_a_plain_string_in_json() {
        let id: SessionId = "fix-1".parse().unwrap();
        assert_eq!(serde_json::to_string(&id).unwrap(), r#""fix-1""#);
    }
}

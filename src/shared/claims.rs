//! The claims of a session. The brain releases them, and so does the operator's side when the brain cannot.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;

use super::ids::SessionId;
use super::kube::{Kube, KubeError, Object, SandboxClaim, Select};
use super::names;

/// A claim that was being created while its session ended shows up only in a later list.
const MAX_ROUNDS: u32 = 10;
const DELETION_TIMEOUT: Duration = Duration::from_secs(10);

/// What a claim's sandbox is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupant {
    /// The hands' tools work in it.
    Hands,
    McpServer,
    /// The agent's own program runs in it.
    Agent,
}

impl Occupant {
    pub fn of(claim: &impl Object) -> Self {
        let is_marked = |occupant: &Self| occupant.label().is_some_and(|label| claim.label(label).is_some());
        [Self::McpServer, Self::Agent].into_iter().find(is_marked).unwrap_or(Self::Hands)
    }

    pub fn label(self) -> Option<&'static str> {
        match self {
            Self::Hands => None,
            Self::McpServer => Some(names::MCP_SERVER_LABEL),
            Self::Agent => Some(names::AGENT_LABEL),
        }
    }
}

pub async fn of_session(kube: &Kube, namespace: &str, session: &SessionId) -> Result<Vec<SandboxClaim>, KubeError> {
    let selector = names::session_selector(session.as_str());
    kube.namespaced::<SandboxClaim>(namespace).list(Select::Labels(&selector)).await
}

/// Deletes a session's claims, and returns their names once a list shows none.
pub async fn release_session(kube: &Kube, namespace: &str, session: &SessionId) -> anyhow::Result<Vec<String>> {
    let api = kube.namespaced::<SandboxClaim>(namespace);
    let mut released = BTreeSet::new();
    for _ in 0..MAX_ROUNDS {
        let claims = of_session(kube, namespace, session).await?;
        if claims.is_empty() {
            return Ok(Vec::from_iter(released));
        }
        // Most claims go at once, and then the next list is all the confirmation that they need.
        let remove = async |claim: &SandboxClaim| {
            if claim.is_terminating() {
                api.wait_gone(&claim.metadata, DELETION_TIMEOUT).await
            } else {
                api.delete(&claim.metadata).await
            }
        };
        try_join_all(claims.iter().map(remove)).await?;
        released.extend(claims.iter().map(|claim| claim.name().to_owned()));
    }
    anyhow::bail!("session {session} keeps making claims")
}

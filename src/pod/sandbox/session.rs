//! The identity of a session, which decides whose claims a process may use.

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::shared::env::env_var;
use crate::shared::ids::{ClaimName, HistoryName, SessionId};
use crate::shared::random::random_hex;
use crate::shared::role::RoleName;

const ID_VARIABLE: &str = "BH_SESSION";
const ROLE_VARIABLE: &str = "BH_ROLE";
const HISTORY_VARIABLE: &str = "BH_HISTORY";
const PINNED_VARIABLE: &str = "BH_SANDBOX";
const BRIEFING_VARIABLE: &str = "BH_BRIEFING";
const CLAUDE_CODE_VARIABLE: &str = "CLAUDE_CODE_SESSION_ID";

#[derive(Clone, Debug)]
pub struct Session {
    pub id: SessionId,
    pub role: RoleName,
    /// The history that the session shares with others.
    pub history: Option<HistoryName>,
    /// Whether the operator's `bh` renews this session's claims, and the brain's main process releases them.
    pub supervised: bool,
    /// The claim that holds the user's work.
    pub pinned: Option<ClaimName>,
    /// What an MCP client on the operator's machine must tell its model of that claim.
    pub briefing: Option<String>,
}

impl Session {
    /// A session of the brain's main process.
    pub fn supervised(id: SessionId, role: RoleName) -> Self {
        Self { id, role, history: None, supervised: true, pinned: None, briefing: None }
    }

    /// Makes this the session of a process that the brain's main process starts, and of that process's own children.
    pub fn pass_to(&self, command: &mut Command) {
        command.env(ID_VARIABLE, self.id.as_str()).env(ROLE_VARIABLE, self.role.as_str());
        if let Some(history) = &self.history {
            command.env(HISTORY_VARIABLE, history.as_str());
        }
        if let Some(claim) = &self.pinned {
            command.env(PINNED_VARIABLE, claim.as_str());
        }
        if let Some(briefing) = &self.briefing {
            command.env(BRIEFING_VARIABLE, briefing);
        }
    }

    /// The session of this process. The id and the role on its command line count only if it is not supervised.
    pub fn from_environment(id: Option<String>, role: Option<RoleName>) -> Result<Self> {
        Self::resolve(id, role, env_var)
    }

    fn resolve(id: Option<String>, role: Option<RoleName>, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let pinned = variable(PINNED_VARIABLE).and_then(|claim| claim.parse().ok());
        let briefing = variable(BRIEFING_VARIABLE);
        if let Some(id) = variable(ID_VARIABLE) {
            let id = id.parse().with_context(|| format!("read {ID_VARIABLE}"))?;
            let role = variable(ROLE_VARIABLE).map(RoleName::try_from).transpose();
            let role = role.with_context(|| format!("read {ROLE_VARIABLE}"))?.unwrap_or_default();
            let history = variable(HISTORY_VARIABLE).map(HistoryName::try_from).transpose();
            let history = history.with_context(|| format!("read {HISTORY_VARIABLE}"))?;
            return Ok(Self { id, role, history, supervised: true, pinned, briefing });
        }
        // A bare `claude -p` has Claude Code's own id, which survives a restart of the MCP server.
        let named = id.or_else(|| variable(CLAUDE_CODE_VARIABLE));
        let id = match named.and_then(|id| id.parse().ok()) {
            Some(id) => id,
            None => random_hex::<16>().parse()?,
        };
        Ok(Self { id, role: role.unwrap_or_default(), history: None, supervised: false, pinned, briefing })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(requested: Option<&str>, variables: &[(&str, &str)]) -> Result<Session> {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        Session::resolve(requested.map(str::to_owned), "asked-for".parse().ok(), variable)
    }

    #[test]
    fn the_supervisors_id_outranks_the_command_line_which_outranks_claude_codes() {
        let claude = (CLAUDE_CODE_VARIABLE, "claude");
        let supervised = resolve(Some("flag"), &[claude, ("BH_SESSION", "chat"), ("BH_SANDBOX", "work")]).unwrap();
        assert_eq!(supervised.id.as_str(), "chat");
        assert_eq!(supervised.pinned.unwrap().as_str(), "work");
        assert!(supervised.supervised);

        let named = resolve(Some("flag"), &[claude]).unwrap();
        assert_eq!(named.id.as_str(), "flag");
        assert!(!named.supervised);

        assert_eq!(resolve(None, &[claude]).unwrap().id.as_str(), "claude");
    }

    #[test]
    fn a_supervised_process_has_the_supervisors_role_whatever_it_asks_for() {
        let role = |variables| resolve(None, variables).unwrap().role.to_string();
        assert_eq!(role(&[("BH_SESSION", "chat"), ("BH_ROLE", "reader")]), "reader");
        assert_eq!(role(&[("BH_SESSION", "chat")]), "default");
        assert_eq!(role(&[]), "asked-for");
    }

    #[test]
    fn an_unusable_id_is_replaced_unless_it_is_the_supervisors() {
        assert_eq!(resolve(Some("a/b"), &[]).unwrap().id.as_str().len(), 32);
        assert!(resolve(None, &[("BH_SESSION", "a/b")]).is_err());
    }
}

//! What the commands of `bh pod` print in the brain, for the operator's side to read.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::ops::Not;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::model_api::Api;
use super::names;
use super::rules::RulesInForce;

/// The fields of [`BrainFacts`] that every version of `bh` prints, whatever its protocol.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct BrainVersion {
    pub protocol: u32,
    pub version: String,
}

/// The brain's pod as it sees itself. A field is `None` where the pod cannot read its source.
///
/// The readings of the kernel have the same names as in `templates/probes/sandbox.py`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BrainFacts {
    pub protocol: u32,
    pub version: String,
    pub release: Option<String>,
    pub build: Option<String>,
    pub boot_id: Option<String>,
    /// The machine's product name, from its firmware.
    pub product: Option<String>,
    pub disks: Vec<String>,
    /// The TCP ports on which something in the pod listens.
    pub listening: Vec<u16>,
    /// Claude Code's `managed-mcp.json`, passed through whole.
    pub mcp: Option<Value>,
    /// An older `bh` does not print this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<RulesInForce>,
    /// The pod's DNS servers. An older `bh` does not print these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resolvers: Vec<IpAddr>,
    /// Whether it has `bh pod credentials`, which an older `bh` lacks.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub tries_credentials: bool,
    /// How long it lets a new sandbox run before using it. An older `bh` does not wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settle_seconds: Option<u64>,
}

/// How Claude Code starts an MCP server.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct McpServer {
    pub command: String,
    #[serde(default)]
    pub args: Vec<String>,
}

impl BrainFacts {
    /// The server that gives the brain's Claude Code the hands' tools.
    pub fn hands_server(&self) -> Option<McpServer> {
        let server = self.mcp.as_ref()?.get("mcpServers")?.get(names::HANDS)?;
        McpServer::deserialize(server).ok()
    }
}

/// How one attempt to connect ended. `templates/probes/network.py` uses the same words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DialOutcome {
    Reached,
    Refused,
    Silent,
    Unreachable,
    #[serde(untagged)]
    Error(String),
}

impl fmt::Display for DialOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reached => "answered",
            Self::Refused => "refused",
            Self::Silent => "timed out",
            Self::Unreachable => "no route",
            Self::Error(error) => error,
        })
    }
}

/// How one sandbox answers requests with no token, a wrong one and the right one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenAnswers {
    pub missing: SandboxdAnswers,
    pub wrong: SandboxdAnswers,
    pub right: SandboxdAnswers,
}

/// How each of sandboxd's APIs answered one request. Where none came, a field says why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SandboxdAnswers {
    /// An HTTP status, such as `401`.
    pub rest: String,
    /// A gRPC code, such as `Unauthenticated`.
    pub grpc: String,
}

/// What came of asking for the brain's AWS credentials. The credentials themselves never leave the pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CredentialsTrial {
    pub answer: IdentityAnswer,
    /// The variables that make the AWS SDK take other credentials before those of Pod Identity.
    pub overriding_variables: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IdentityAnswer {
    Granted,
    Refused {
        status: u16,
        message: String,
    },
    /// The endpoint could not be asked, or did not answer with credentials.
    Failed(String),
}

/// What came of running a command in an agent's place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentTrial {
    /// The command's stdout, with any credential of the brain's removed.
    pub output: String,
    pub output_had_credential: bool,
    /// The status with which the provider answers the placeholder in each of its APIs.
    pub placeholder_statuses: BTreeMap<Api, u16>,
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELEASED_FACTS: &str = concat!(
        r##"{"protocol":1,"version":"0.1.0","release":"6.1.0","build":"#1 SMP","boot_id":"b","product":null,"##,
        r#""disks":["vda"],"listening":[80],"#,
        r#""mcp":{"mcpServers":{"hands":{"type":"stdio","command":"/usr/local/bin/bh","args":["mcp"]}}}}"#,
    );

    #[test]
    fn facts_keep_their_released_json() {
        let facts: BrainFacts = serde_json::from_str(RELEASED_FACTS).unwrap();
        assert_eq!(serde_json::to_string(&facts).unwrap(), RELEASED_FACTS);
        let server = McpServer { command: "/usr/local/bin/bh".into(), args: vec!["mcp".into()] };
        assert_eq!(facts.hands_server(), Some(server));
    }

    #[test]
    fn facts_without_a_list_of_sockets_are_not_read_as_having_none() {
        assert!(serde_json::from_str::<BrainFacts>(&RELEASED_FACTS.replace("listening", "sockets")).is_err());
    }

    #[test]
    fn a_dial_is_one_word_or_an_error() {
        let json = r#"["reached","refused","silent","unreachable","error: denied"]"#;
        let outcomes: Vec<DialOutcome> = serde_json::from_str(json).unwrap();
        assert_eq!(outcomes[2], DialOutcome::Silent);
        assert_eq!(outcomes[4], DialOutcome::Error("error: denied".into()));
        assert_eq!(serde_json::to_string(&outcomes).unwrap(), json);
    }
}

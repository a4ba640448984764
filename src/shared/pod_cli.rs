//! The command line of the pod's side. The operator's side runs these commands in the brain.

use std::net::{IpAddr, SocketAddr};

use super::agents::AgentName;
use super::ids::{ClaimName, SessionId};
use super::role::RoleName;

/// The brain pod's side of bh
#[derive(clap::Parser)]
#[command(name = "bh", version)]
pub enum PodCommand {
    /// Serves the hands' tools over stdio
    Mcp(McpOptions),
    #[command(subcommand, hide = true)]
    Pod(InternalCommand),
}

#[derive(clap::Args)]
pub struct McpOptions {
    // In the brain, this is the id of the session to serve, in place of the one that the environment names.
    /// With --connect, start or continue a sandbox of this name
    #[arg(long, value_name = "NAME")]
    pub session: Option<String>,
    /// Work in this role of bh.toml
    #[arg(long, value_name = "NAME")]
    pub role: Option<RoleName>,
    /// Skips the policy, which may deny what a check needs to do. Calls are still recorded
    #[arg(long, hide = true, overrides_with = "unpoliced")]
    pub unpoliced: bool,
}

#[derive(clap::Args)]
pub struct AgentTrialOptions {
    pub agent: AgentName,
    pub session: SessionId,
    /// A claim of that session, in the agent's own role
    pub claim: ClaimName,
    #[arg(last = true, required = true)]
    pub command: Vec<String>,
}

#[derive(clap::Subcommand)]
pub enum InternalCommand {
    /// The brain's main process
    Serve,
    /// Joins stdio to the main process. With no input, it only shows that the process answers
    Attach,
    /// Prints the turns and commands that are running or queued
    Jobs,
    /// Prints the pod's kernel, sockets and MCP configuration
    Facts,
    /// Prints the audit lines of every session in the journal
    Audit,
    /// Prints the calls that wait for approval
    Approvals,
    /// Prints the body of such a call, in Base64
    ApprovalBody { digest: String },
    /// Serves the gateway in a sandbox until stdin ends. Prints the variables for a command, and then the denials
    Gateway { claim: ClaimName },
    /// Runs the turn on stdin with an agent in its sandbox, and prints the events
    Agent,
    /// Runs a command as an agent would run, and prints what that shows of the agent's model
    AgentTrial(AgentTrialOptions),
    /// Prints the addresses of a host
    Resolve { host: String, port: u16 },
    /// Tries TCP connections
    Dial { targets: Vec<SocketAddr> },
    /// Tries a sandbox with no token, a wrong one and the right one
    Tokens { address: IpAddr },
    /// Asks Pod Identity for credentials, and prints only whether it gave any
    Credentials,
}

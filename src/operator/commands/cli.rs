//! The command line: the commands and the global flags.

use std::path::PathBuf;

use clap::{ArgAction, CommandFactory, Parser, Subcommand};

use super::{
    approvals, audit, changes, cleanup, drive, generate, image, init, installs, logs, mcp, policy, prepare, prompt,
    render, run, runs, sessions, setting_flags, setup, store, verify,
};
use crate::operator::ui::Format;
use crate::shared::pod_cli::InternalCommand;

const AFTER_HELP: &str = "Start with `bh init`, then `bh prepare`, `bh setup`, `bh drive \"PROMPT\"`, \
    `bh verify` and `bh cleanup`.\n\
    Settings come from flags, the environment, bh.env and .env; `bh generate settings` lists them all.\n\
    Exit codes: 0 success, 1 failed, 2 bad usage or settings, 3 could not determine, 130 interrupted.";

/// Stands up, drives, proves and removes a brain-and-hands agent on Kubernetes
#[derive(Parser)]
#[command(name = "bh", version, after_help = AFTER_HELP, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Read settings from this file in place of bh.env and .env
    #[arg(long, global = true, value_name = "FILE", display_order = 900)]
    pub env_file: Option<PathBuf>,
    /// With json, the result on stdout is one document, and progress on stderr is JSON lines
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", display_order = 901)]
    pub output: Format,
    /// Log calls, retries and reconnects. With verify, -v shows the evidence of checks that pass, and -vv logs
    #[arg(long, short, global = true, action = ArgAction::Count, display_order = 902)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Command {
    /// Find the account's clusters and models, ask, and write .env or bh.env
    Init(init::Init),
    /// Give the cluster what its installs share: agent-sandbox, enforcement and storage
    Prepare(prepare::Prepare),
    /// Check everything that setup needs, your own permissions included
    Doctor,
    /// Create the install, or repair it
    Setup(setup::Setup),
    /// Give the agent a turn, and watch it work
    Drive(drive::Drive),
    /// Prove the install's isolation
    Verify(verify::Verify),
    /// Remove everything that setup created
    Cleanup(cleanup::Cleanup),
    /// Show each resource, the pool and the live claims
    Status,
    /// List the installs of the account and the cluster, or remove old ones
    #[command(subcommand)]
    Installs(installs::Installs),
    /// Run one command in a fresh sandbox, with no model
    Run(run::Run),
    /// Serve the hands' tools to an MCP client over stdio
    Mcp(mcp::Mcp),
    /// Read, apply, export or drop what came back from a sandbox
    #[command(subcommand)]
    Changes(changes::Changes),
    /// List, look into, suspend, resume or delete named sessions
    #[command(subcommand)]
    Sessions(sessions::Sessions),
    /// List, follow, start or cancel runs, and see what they cost
    #[command(subcommand)]
    Runs(runs::Runs),
    /// Show, allow or deny the calls that wait for a person
    #[command(subcommand)]
    Approvals(approvals::Approvals),
    /// Copy this machine's work into a team's store, or send what that has missed
    #[command(subcommand)]
    Store(store::StoreCommand),
    /// Check a tool policy, or try it on a recorded session
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Show the record of tool calls, and check its hash chain
    Audit(audit::Audit),
    /// Show the brain's log of links, retries and errors
    Logs(logs::Logs),
    /// Print the manifests and IAM documents for review
    Render(render::Render),
    /// Publish the brain image
    #[command(subcommand)]
    Image(image::Image),
    /// Print shell completions, the man page or a reference page
    #[command(subcommand)]
    Generate(generate::Generate),
    #[command(subcommand, hide = true)]
    Pod(InternalCommand),
}

/// The command line as the help, the manual and the completions show it.
pub fn documented() -> clap::Command {
    setting_flags::add_to_commands(Cli::command())
}

pub fn parser() -> clap::Command {
    let parser = setting_flags::accept_everywhere(documented());
    // If a prompt could always start with a dash, a mistyped option would be sent to the model.
    if !std::env::args_os().any(|argument| prompt::only_looks_like_an_option(&argument)) {
        return parser;
    }
    parser.mut_subcommand("drive", |drive| drive.mut_arg("prompt", |prompt| prompt.allow_hyphen_values(true)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_consistent() {
        super::parser().debug_assert();
    }
}

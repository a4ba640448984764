//! The command line: the commands, the global flags, and a flag for each setting.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, CommandFactory, Parser, Subcommand};

use super::{
    audit, changes, cleanup, drive, generate, image, init, logs, mcp, policy, render, run, sessions, setup, verify,
};
use crate::operator::settings::{Flags, KeyInfo, catalog};
use crate::operator::ui::Format;
use crate::shared::pod_cli::InternalCommand;

const AFTER_HELP: &str = "Start with `bh init`, then `bh setup`, `bh drive \"PROMPT\"`, `bh verify` and `bh cleanup`.\n\
    Settings come from flags, then the environment, then .env; `bh --help` lists them all.\n\
    Exit codes: 0 success, 1 failed, 2 bad usage or settings, 3 could not determine, 130 interrupted.";

/// Stands up, drives, proves and removes a brain-and-hands agent on Kubernetes
#[derive(Parser)]
#[command(name = "bh", version, after_help = AFTER_HELP, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Read settings from this file in place of .env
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
    /// Find the account's clusters and models, ask, and write .env
    Init(init::Init),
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
    /// Run one command in a fresh sandbox, with no model
    Run(run::Run),
    /// Serve the hands' tools to an MCP client over stdio
    Mcp(mcp::Mcp),
    /// Read, apply or drop what came back from a sandbox
    #[command(subcommand)]
    Changes(changes::Changes),
    /// List, suspend, resume or delete named sessions
    #[command(subcommand)]
    Sessions(sessions::Sessions),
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

/// The parser, with a flag for each setting.
pub fn parser() -> clap::Command {
    let mut parser = Cli::command();
    for (index, group) in catalog::GROUPS.iter().enumerate() {
        for flag in group.keys.iter().filter_map(setting_flag) {
            // The short help shows only the first group.
            parser = parser.arg(flag.help_heading(format!("Settings: {}", group.title)).hide_short_help(index > 0));
        }
    }
    parser
}

fn setting_flag(key: &KeyInfo) -> Option<Arg> {
    let help = match key.default {
        Some(default) => format!("{} [default: {default}]", key.help),
        None => key.help.to_owned(),
    };
    Some(Arg::new(key.name).long(key.flag()?).value_name("VALUE").global(true).help(help))
}

/// The settings that were given as flags.
pub fn given_settings(matches: &ArgMatches) -> Flags {
    let mut flags = Flags::default();
    for key in catalog::all().filter(|key| key.flag().is_some()) {
        if let Some(value) = matches.get_one::<String>(key.name) {
            flags.insert(key.name, value.clone());
        }
    }
    flags
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_consistent() {
        super::parser().debug_assert();
    }
}

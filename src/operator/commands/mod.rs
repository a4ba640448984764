//! The command line: one module for each command.

mod audit;
mod changes;
mod cleanup;
mod doctor;
mod drive;
mod generate;
mod image;
mod init;
mod logs;
mod mcp;
mod policy;
mod render;
mod run;
mod sessions;
mod setup;
mod status;
mod verify;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::operator::settings::{Flags, KeyInfo, Settings, Sources, catalog, parse};
use crate::operator::target::Target;
use crate::operator::ui::{Exit, Failure};
use crate::operator::ui::{Format, Printer};
use crate::shared::pod_cli::{InternalCommand, PodCommand};
use crate::shared::signals::Signals;
use std::process::ExitCode;

const AFTER_HELP: &str = "Start with `bh init`, then `bh setup`, `bh drive \"PROMPT\"`, `bh verify` and `bh cleanup`.\n\
    Settings come from flags, then the environment, then .env; `bh --help` lists them all.\n\
    Exit codes: 0 success, 1 failed, 2 bad usage or settings, 3 could not determine, 130 interrupted.";

/// Stands up, drives, proves and removes a brain-and-hands agent on Kubernetes
#[derive(Parser)]
#[command(name = "bh", version, after_help = AFTER_HELP, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Read settings from this file in place of .env
    #[arg(long, global = true, value_name = "FILE", display_order = 900)]
    env_file: Option<PathBuf>,
    /// With json, the result on stdout is one document, and progress on stderr is JSON lines
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", display_order = 901)]
    output: Format,
}

#[derive(Subcommand)]
enum Command {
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
fn parser() -> clap::Command {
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

fn parse_duration(text: &str) -> Result<Duration, String> {
    parse::duration(text).map_err(|expected| format!("expected {expected}"))
}

struct Context {
    printer: Printer,
    env_file: Option<PathBuf>,
    flags: Flags,
}

impl Context {
    fn settings(&self) -> Result<Settings> {
        let sources = Sources::load(self.env_file.as_deref(), &self.flags)?;
        Ok(Settings::read(&sources, |warning| self.printer.warn(warning))?)
    }

    async fn target(&self) -> Result<Target> {
        Target::locate(self.settings()?, &self.printer).await
    }
}

impl Command {
    /// Commands with something to undo are handed the signals. The others can stop anywhere.
    async fn run(self, context: &Context) -> Result<Exit> {
        let signals = &mut Signals::listen()?;
        match self {
            Self::Drive(command) => return command.run(context, signals).await,
            Self::Verify(command) => return command.run(context, signals).await,
            Self::Run(command) => return command.run(context, signals).await,
            Self::Mcp(_) => mcp::connect(context, signals).await?,
            Self::Init(command) => signals.interrupt(command.run(context)).await?,
            Self::Doctor => signals.interrupt(doctor::run(context)).await?,
            Self::Setup(command) => signals.interrupt(command.run(context)).await?,
            Self::Cleanup(command) => signals.interrupt(command.run(context)).await?,
            Self::Status => signals.interrupt(status::run(context)).await?,
            Self::Render(command) => signals.interrupt(command.run(context)).await?,
            Self::Image(command) => signals.interrupt(command.run(context)).await?,
            Self::Sessions(command) => signals.interrupt(command.run(context)).await?,
            Self::Logs(command) => signals.interrupt(command.run(context)).await?,
            Self::Audit(command) => signals.interrupt(command.run(context)).await?,
            Self::Generate(_) | Self::Changes(_) | Self::Policy(_) | Self::Pod(_) => {
                unreachable!("main runs these itself")
            }
        }
        Ok(Exit::Success)
    }
}

/// Runs the command line. The commands of the pod's side go to `run_in_pod`, since the brain can run this same binary.
pub fn main(run_in_pod: fn(PodCommand) -> ExitCode) -> ExitCode {
    let matches = parser().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let flags = catalog::all()
        .filter_map(|key| Some((key.name, matches.try_get_one::<String>(key.name).ok()??.clone())))
        .collect();
    let context = Context { printer: Printer::new(cli.output), env_file: cli.env_file, flags };
    let outcome = match cli.command {
        Command::Pod(command) => return run_in_pod(PodCommand::Pod(command)),
        Command::Mcp(mcp::Mcp { connect: false, options }) => return run_in_pod(PodCommand::Mcp(options)),
        // These wait for nothing, and a signal may simply end them.
        Command::Generate(command) => command.run(&context.printer).map(|()| Exit::Success),
        Command::Changes(command) => command.run(&context.printer).map(|()| Exit::Success),
        Command::Policy(command) => command.run(&context.printer).map(|()| Exit::Success),
        command => crate::shared::runtime::block_on(tokio::runtime::Builder::new_multi_thread(), command.run(&context)),
    };
    let exit = outcome.unwrap_or_else(|error| {
        let failure = Failure::of(&error);
        context.printer.failure(&failure);
        failure.exit
    });
    ExitCode::from(exit.code())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_consistent() {
        super::parser().debug_assert();
    }
}

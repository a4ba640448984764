//! Runs the command that the command line names, and turns its outcome into an exit code.

use std::process::ExitCode;

use anyhow::Result;
use clap::{FromArgMatches, Parser};
use tracing::level_filters::LevelFilter;

use super::cli::{self, Cli, Command};
use super::context::Context;
use super::{doctor, mcp, status};
use crate::operator::ui::{Event, Exit, Failure, Printer};
use crate::shared::logging;
use crate::shared::pod_cli::PodCommand;
use crate::shared::runtime::block_on;
use crate::shared::signals::Signals;

/// The entry point of the operator's side. The brain can run this same binary, so its commands go to `run_in_pod`.
pub fn main(run_in_pod: fn(PodCommand) -> ExitCode) -> ExitCode {
    // The full parser has a flag for every setting, and building it would slow each start of `bh mcp`.
    if let Ok(command) = PodCommand::try_parse() {
        return run_in_pod(command);
    }
    let matches = cli::parser().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let command = match cli.command {
        // With a global flag, the brain's commands get past the short parser above.
        Command::Pod(command) => return run_in_pod(PodCommand::Pod(command)),
        Command::Mcp(mcp::Mcp { connect: false, options }) => return run_in_pod(PodCommand::Mcp(options)),
        command => command,
    };
    let context = Context {
        printer: Printer::new(cli.output),
        env_file: cli.env_file,
        flags: cli::given_settings(&matches),
        verbosity: cli.verbose,
    };
    let exit = match run(command, &context) {
        Ok(exit) => exit,
        Err(error) => {
            let failure = Failure::of(&error);
            context.printer.failure(&failure);
            failure.exit
        }
    };
    ExitCode::from(exit.code())
}

fn run(command: Command, context: &Context) -> Result<Exit> {
    start_log(&command, context)?;
    match command {
        // These have something to undo, so they handle signals themselves.
        Command::Drive(drive) => return with_signals(async |signals| drive.run(context, signals).await),
        Command::Verify(verify) => return with_signals(async |signals| verify.run(context, signals).await),
        Command::Run(run) => return with_signals(async |signals| run.run(context, signals).await),
        Command::Mcp(_) => with_signals(async |signals| mcp::connect(context, signals).await)?,
        // These can stop anywhere.
        Command::Init(init) => until_signal(init.run(context))?,
        Command::Doctor => until_signal(doctor::run(context))?,
        Command::Setup(setup) => until_signal(setup.run(context))?,
        Command::Cleanup(cleanup) => until_signal(cleanup.run(context))?,
        Command::Status => until_signal(status::run(context))?,
        Command::Render(render) => until_signal(render.run(context))?,
        Command::Image(image) => until_signal(image.run(context))?,
        Command::Sessions(sessions) => until_signal(sessions.run(context))?,
        Command::Logs(logs) => until_signal(logs.run(context))?,
        Command::Audit(audit) => until_signal(audit.run(context))?,
        // These wait for nothing, so they need no runtime, and a signal may simply end them.
        Command::Generate(generate) => generate.run(cli::parser(), &context.printer)?,
        Command::Changes(changes) => changes.run(&context.printer)?,
        Command::Policy(policy) => policy.run(&context.printer)?,
        Command::Pod(_) => unreachable!("main hands this to the pod's side"),
    }
    Ok(Exit::Success)
}

fn with_signals<T>(command: impl AsyncFnOnce(&mut Signals) -> Result<T>) -> Result<T> {
    block_on(tokio::runtime::Builder::new_multi_thread(), async { command(&mut Signals::listen()?).await })
}

fn until_signal(command: impl Future<Output = Result<()>>) -> Result<()> {
    with_signals(async |signals| signals.interrupt(command).await)
}

fn start_log(command: &Command, context: &Context) -> Result<()> {
    // The first -v of `verify` is for its evidence.
    let verbosity_that_logs = if matches!(command, Command::Verify(_)) { 2 } else { 1 };
    let level = if context.verbosity >= verbosity_that_logs {
        Some(LevelFilter::DEBUG)
    } else {
        logging::level_from_environment().map_err(Failure::usage)?
    };
    if let Some(level) = level {
        let printer = context.printer.clone();
        logging::start(level, move |entry| printer.event(Event::Log, entry));
    }
    Ok(())
}

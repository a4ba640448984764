//! Runs the command that the command line names, and turns its outcome into an exit code.

use std::process::ExitCode;

use anyhow::Result;
use clap::{FromArgMatches, Parser};
use tokio::runtime::Builder;
use tracing::level_filters::LevelFilter;

use super::changes::Changes;
use super::cli::{self, Cli, Command};
use super::context::Context;
use super::setting_flags::Invocation;
use super::{doctor, mcp, status};
use crate::operator::ui::{Event, Exit, Failure, Format, Printer};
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
    let matches = match cli::parser().try_get_matches() {
        Ok(matches) => matches,
        Err(error) if error.use_stderr() => error.exit(),
        Err(help) => return print_help(&help),
    };
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let invocation = Invocation::of(&matches);
    let printer = Printer::new(cli.output);
    if let Err(refusal) = invocation.check() {
        return finish(Err(refusal.into()), &printer);
    }
    let command = match cli.command {
        // With a global flag, the brain's commands get past the short parser above.
        Command::Pod(command) => return run_in_pod(PodCommand::Pod(command)),
        Command::Mcp(mcp::Mcp { connect: false, options, .. }) => return run_in_pod(PodCommand::Mcp(options)),
        command => command,
    };
    let context = Context {
        printer,
        env_file: cli.env_file,
        scope: invocation.scope(),
        flags: invocation.flags,
        verbosity: cli.verbose,
    };
    finish(run(command, &context), &context.printer)
}

/// Prints the help or the version. clap itself would exit with 0 even if that failed.
fn print_help(help: &clap::Error) -> ExitCode {
    let printer = Printer::new(Format::Text);
    let styled = help.render();
    let text = if console::colors_enabled() { styled.ansi().to_string() } else { styled.to_string() };
    printer.stdout().print(text.as_bytes());
    finish(Ok(Exit::Success), &printer)
}

/// Reports what went wrong, and chooses the exit code. A command whose output was cut has not succeeded.
fn finish(outcome: Result<Exit>, printer: &Printer) -> ExitCode {
    let report = |error: anyhow::Error| {
        let failure = Failure::of(&error);
        printer.failure(&failure);
        failure.exit
    };
    let mut exit = outcome.unwrap_or_else(report);
    if let Some(error) = printer.stdout().failure() {
        let cut_output = report(error.clone().into());
        if exit == Exit::Success {
            exit = cut_output;
        }
    }
    ExitCode::from(exit.code())
}

fn run(command: Command, context: &Context) -> Result<Exit> {
    start_log(&command, context)?;
    match command {
        // These have something to undo, so they handle signals themselves.
        Command::Drive(drive) => return with_signals(async |signals| drive.run(context, signals).await),
        Command::Verify(verify) => return with_signals(async |signals| verify.run(context, signals).await),
        Command::Run(run) => return with_signals(async |signals| run.run(context, signals).await),
        Command::Sessions(sessions) => return with_signals(async |signals| sessions.run(context, signals).await),
        Command::Runs(runs) => with_signals(async |signals| runs.run(context, signals).await)?,
        Command::Mcp(mcp) => with_signals(async |signals| mcp.connect(context, signals).await)?,
        Command::Changes(Changes::Recover(recover)) => {
            with_signals(async |signals| recover.run(context, signals).await)?
        }
        // These can stop anywhere.
        Command::Init(init) => until_signal(init.run(context))?,
        Command::Prepare(prepare) => until_signal(prepare.run(context))?,
        Command::Doctor => until_signal(doctor::run(context))?,
        Command::Setup(setup) => until_signal(setup.run(context))?,
        Command::Cleanup(cleanup) => until_signal(cleanup.run(context))?,
        Command::Status => until_signal(status::run(context))?,
        Command::Installs(installs) => until_signal(installs.run(context))?,
        Command::Render(render) => until_signal(render.run(context))?,
        Command::Image(image) => until_signal(image.run(context))?,
        Command::Approvals(approvals) => until_signal(approvals.run(context))?,
        Command::Store(store) => until_signal(store.run(context))?,
        Command::Logs(logs) => until_signal(while_stdout_works(logs.run(context), context))?,
        Command::Audit(audit) => until_signal(while_stdout_works(audit.run(context), context))?,
        // These wait for nothing, so they need no runtime, and a signal may simply end them.
        Command::Generate(generate) => generate.run(cli::documented(), &context.printer)?,
        Command::Policy(policy) => policy.run(context)?,
        // A signal may end this one too, whether it is applying a change set or waiting for a store.
        Command::Changes(Changes::Local(changes)) => block_on(Builder::new_multi_thread(), changes.run(context))?,
        Command::Pod(_) => unreachable!("main hands this to the pod's side"),
    }
    Ok(Exit::Success)
}

fn with_signals<T>(command: impl AsyncFnOnce(&mut Signals) -> Result<T>) -> Result<T> {
    block_on(Builder::new_multi_thread(), async { command(&mut Signals::listen_unless_nohup()?).await })
}

fn until_signal(command: impl Future<Output = Result<()>>) -> Result<()> {
    with_signals(async |signals| signals.interrupt(command).await)
}

/// Ends a command that only prints, and that might otherwise follow a log for ever with nobody to read it.
async fn while_stdout_works(command: impl Future<Output = Result<()>>, context: &Context) -> Result<()> {
    tokio::select! {
        outcome = command => outcome,
        () = context.printer.stdout().failed() => Ok(()),
    }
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

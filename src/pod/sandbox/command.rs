//! Runs a shell command under a time limit, and captures its output.

use std::time::Duration;

use super::background::{argv, keep_pipes_drained, wait_for_timeout};
use super::error::SandboxError;
use super::output::CapturedOutput;
use super::process::{Process, ProcessEvent, Variables};
use super::sandboxd::Sandboxd;
use crate::shared::link::jobs::CommandEnd;

/// Linux refuses an argument of 128 KiB, and the wrapper needs a few bytes of its own.
const MAX_COMMAND_BYTES: usize = 128 * 1024 - 64;

/// What the command printed stays in `output`, whatever happens to the sandbox.
pub async fn run_captured(
    sandboxd: &Sandboxd,
    command: &str,
    variables: Variables,
    limit: Duration,
    output: &mut CapturedOutput,
) -> Result<CommandEnd, SandboxError> {
    if command.len() > MAX_COMMAND_BYTES {
        return Err(SandboxError::CommandTooLong { max: MAX_COMMAND_BYTES });
    }
    if command.contains('\0') {
        return Err(SandboxError::NulInCommand);
    }
    let outcome = tokio::select! {
        exit_code = run_to_end(sandboxd, command, variables, output) => exit_code.map(CommandEnd::Exited),
        () = wait_for_timeout(&sandboxd.processes, limit) => Ok(CommandEnd::TimedOut),
    };
    output.finish();
    let end = outcome?;
    if matches!(end, CommandEnd::SIGKILL | CommandEnd::SIGTERM) {
        // A sandboxd that shuts down sends these signals too, and then no longer tells its uptime.
        sandboxd.uptime().await?;
    }
    Ok(end)
}

async fn run_to_end(
    sandboxd: &Sandboxd,
    command: &str,
    variables: Variables,
    output: &mut CapturedOutput,
) -> Result<i32, SandboxError> {
    let process = sandboxd.start(argv(command), variables).await?;
    keep_pipes_drained(&sandboxd.processes, command, process.id, capture(process, output)).await
}

async fn capture(mut process: Process, output: &mut CapturedOutput) -> Result<i32, SandboxError> {
    let mut exit_code = None;
    // The events are read to their end, because dropping them early would kill the command's background jobs.
    while let Some(event) = process.next_event().await? {
        match event {
            ProcessEvent::Stdout(chunk) => output.stdout.push(&chunk),
            ProcessEvent::Stderr(chunk) => output.stderr.push(&chunk),
            ProcessEvent::Exited(exit) => exit_code = Some(exit.exit_code),
            ProcessEvent::Started(_) => {}
        }
    }
    exit_code.ok_or_else(|| SandboxError::lost("the command's exit code never came"))
}

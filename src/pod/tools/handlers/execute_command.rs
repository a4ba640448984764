//! `execute_command`: runs a shell command. Every limit that it meets shows in the result.

use std::time::Duration;

use serde::Serialize;

use super::command_note::command_note;
use super::result_size::{fits, shrink};
use crate::pod::gate::{PolicyOutput, Sizes, Summary};
use crate::pod::sandbox::{CapturedOutput, run_captured};
use crate::pod::tools::context::ToolContext;
use crate::shared::link::jobs::CommandEnd;
use crate::shared::tools::{CommandResult, ExecuteCommand, ToolError, ToolName};

/// This is the exit code that `timeout(1)` gives.
const TIMED_OUT_EXIT_CODE: i32 = 124;
const MAX_CHARS_IN_AN_ERROR: usize = 30_000;

#[derive(Serialize)]
struct PolicyInput<'a> {
    sandbox_claim_name: &'a str,
    command: &'a str,
    timeout: u64,
}

pub async fn run(context: &ToolContext, call: ExecuteCommand) -> Result<CommandResult, ToolError> {
    let limit = call.timeout.resolve(context.limits());
    let input = PolicyInput { sandbox_claim_name: &call.claim, command: &call.command, timeout: limit.as_secs() };
    context.gate.pass(ToolName::ExecuteCommand, input, execute(context, &call, limit)).await
}

async fn execute(context: &ToolContext, call: &ExecuteCommand, limit: Duration) -> Result<CommandResult, ToolError> {
    let sandboxes = &context.sandboxes;
    let claim = sandboxes.parse_name(&call.claim)?;
    let sandboxd = sandboxes.get(&claim).await?;
    let access = context.gateway.access(&claim, &sandboxd).await;
    let mut output = CapturedOutput::new(call.max_output_chars);
    let outcome = match run_captured(&sandboxd, &call.command, access.variables(), limit, &mut output).await {
        Ok(CommandEnd::TimedOut) => sandboxes.confirm_timeout(&claim, &sandboxd).await.map(|()| CommandEnd::TimedOut),
        Ok(end) => Ok(end),
        Err(error) => Err(sandboxes.explain(&claim, &sandboxd, error).await),
    };
    match outcome {
        Ok(end) => {
            let note = command_note(end, &output, limit, context.limits());
            let remarks = CommandResult { note, denials: access.take_denials(), ..CommandResult::default() };
            Ok(result(end, &output, call.max_output_chars, &remarks))
        }
        Err(error) => Err(with_output_so_far(error.into(), &output, call.max_output_chars)),
    }
}

/// Adds the end and the output to `remarks`, with as much of the output as fits.
fn result(end: CommandEnd, output: &CapturedOutput, mut max_chars: usize, remarks: &CommandResult) -> CommandResult {
    let exit_code = match end {
        CommandEnd::Exited(exit_code) => exit_code,
        CommandEnd::TimedOut => TIMED_OUT_EXIT_CODE,
    };
    loop {
        let excerpts = output.excerpts(max_chars);
        let result = CommandResult {
            exit_code,
            stdout: excerpts.stdout.text,
            stderr: excerpts.stderr.text,
            stdout_total_chars: output.stdout.total_chars(),
            stderr_total_chars: output.stderr.total_chars(),
            stdout_truncated: excerpts.stdout.truncated,
            stderr_truncated: excerpts.stderr.truncated,
            timed_out: end == CommandEnd::TimedOut,
            ..remarks.clone()
        };
        if fits(&result) {
            return result;
        }
        max_chars = shrink(max_chars);
    }
}

/// Adds what the command printed before its sandbox went away.
fn with_output_so_far(mut error: ToolError, output: &CapturedOutput, max_chars: usize) -> ToolError {
    let excerpts = output.excerpts(max_chars.min(MAX_CHARS_IN_AN_ERROR));
    let printed = format!("{}{}", excerpts.stdout.text, excerpts.stderr.text);
    if !printed.is_empty() {
        error.message = format!("{}\nOutput until then:\n{printed}", error.message);
    }
    error
}

impl Summary for CommandResult {
    fn output(&self) -> Option<PolicyOutput> {
        Some(PolicyOutput::ExitCode(self.exit_code))
    }

    fn sizes(&self) -> Option<Sizes> {
        Some(Sizes::Printed {
            stdout_total_chars: self.stdout_total_chars,
            stderr_total_chars: self.stderr_total_chars,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_output_still_fits_a_result() {
        let mut output = CapturedOutput::new(300_000);
        output.stdout.push(&[1; 300_000]);
        let result = result(CommandEnd::Exited(0), &output, 300_000, &CommandResult::default());
        assert!(fits(&result));
        assert!(result.stdout_truncated);
        assert_eq!(result.stdout_total_chars, 300_000);
    }
}

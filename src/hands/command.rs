//! `execute_command`: a shell command whose every limit shows in the result.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::output::{Output, share};
use super::process::Event;
use super::sandboxd::{Lost, Sandboxd, grpc_error};
use super::schema::RESULT_BYTES;
use crate::config::brain::Limits;

/// Linux refuses a longer argument.
const MOST_COMMAND_BYTES: usize = 128 * 1024 - 64;
pub const TIMED_OUT: i32 = 124;
const KILLED: i32 = 137;
const TERMINATED: i32 = 143;

/// sandboxd closes the pipes 5 s after a command ends, and a background job would die at its next write.
/// These relays go on reading for it.
const WITH_RELAYS: &str = r#"exec </dev/null
pipes=$(mktemp -d 2>/dev/null) && mkfifo "$pipes/1" "$pipes/2" 2>/dev/null || exec /bin/sh -c "$1"
{ cat 2>/dev/null; exec cat >/dev/null 2>&1; } <"$pipes/1" &
{ cat >&2 2>/dev/null; exec cat >/dev/null 2>&1; } <"$pipes/2" &
exec >"$pipes/1" 2>"$pipes/2"
rm -r "$pipes"
exec /bin/sh -c "$1""#;

/// A false alarm, such as `&` in quotes, costs only the relays.
fn may_start_a_job(command: &str) -> bool {
    command.replace("&&", "").replace(">&", "").replace("<&", "").contains('&')
}

fn argv(command: &str) -> Vec<String> {
    if may_start_a_job(command) {
        ["/bin/sh", "-c", WITH_RELAYS, "sh", command].map(String::from).into()
    } else {
        // `Start` leaves stdin open, and a command that reads it would wait for ever.
        vec!["/bin/sh".into(), "-c".into(), format!("exec </dev/null; {command}")]
    }
}

pub struct Execution {
    budget: usize,
    stdout: Output,
    stderr: Output,
}

impl Execution {
    pub fn new(budget: usize) -> Self {
        Self { budget, stdout: Output::new(budget), stderr: Output::new(budget) }
    }

    /// The exit code, or `None` when time ran out. What was printed stays in `self` whatever happens.
    pub async fn run(&mut self, sandbox: &Sandboxd, command: &str, limit: Duration) -> Result<Option<i32>> {
        ensure!(
            command.len() <= MOST_COMMAND_BYTES,
            "the command is longer than {MOST_COMMAND_BYTES} bytes. Upload it as a script and run that."
        );
        ensure!(!command.contains('\0'), "the command contains a NUL character");
        let Ok(code) = tokio::time::timeout(limit, self.follow(sandbox, command)).await else {
            return Ok(None);
        };
        let code = code?;
        if matches!(code, KILLED | TERMINATED) {
            // sandboxd's own shutdown looks like this too.
            sandbox.endpoint.started().await?;
        }
        Ok(Some(code))
    }

    async fn follow(&mut self, sandbox: &Sandboxd, command: &str) -> Result<i32> {
        let mut events = sandbox.processes.start(argv(command)).await.map_err(grpc_error)?;
        let mut code = None;
        // Read to the end: dropping the stream early would kill the command's background jobs.
        while let Some(message) = events.message().await.map_err(grpc_error)? {
            match message.event {
                Some(Event::Stdout(chunk)) => self.stdout.push(&chunk),
                Some(Event::Stderr(chunk)) => self.stderr.push(&chunk),
                Some(Event::Exited(exit)) => code = Some(exit.value),
                Some(Event::Started(_)) | None => {}
            }
        }
        match code {
            Some(code) => Ok(code),
            None => bail!(Lost("the command's exit code never came".into())),
        }
    }

    /// What was printed before the sandbox went away.
    pub fn salvage(mut self) -> String {
        self.stdout.finish();
        self.stderr.finish();
        let [(stdout, _), (stderr, _)] = share(&self.stdout, &self.stderr, self.budget.min(30_000));
        if stdout.is_empty() && stderr.is_empty() {
            String::new()
        } else {
            format!("\nOutput until then:\n{stdout}{stderr}")
        }
    }

    pub fn result(mut self, code: Option<i32>, limit: Duration, limits: &Limits) -> Value {
        self.stdout.finish();
        self.stderr.finish();
        let mut budget = self.budget;
        loop {
            let [(stdout, stdout_truncated), (stderr, stderr_truncated)] = share(&self.stdout, &self.stderr, budget);
            let note = note(code, &stderr, limit, limits);
            let mut result = json!({
                "exit_code": code.unwrap_or(TIMED_OUT), "stdout": stdout, "stderr": stderr,
                "stdout_total_chars": self.stdout.chars, "stderr_total_chars": self.stderr.chars,
                "stdout_truncated": stdout_truncated, "stderr_truncated": stderr_truncated,
            });
            if code.is_none() {
                result["timed_out"] = true.into();
            }
            if let Some(note) = note {
                result["note"] = note.into();
            }
            // JSON spends up to six bytes on a control character.
            if result.to_string().len() <= RESULT_BYTES {
                return result;
            }
            budget = budget * 2 / 3;
        }
    }
}

pub fn full_workspace(limits: &Limits) -> String {
    format!(
        "The workspace or /tmp is full: the operator allows {} in /workspace. Delete files to make room.",
        limits.workspace
    )
}

fn note(code: Option<i32>, stderr: &str, limit: Duration, limits: &Limits) -> Option<String> {
    match code {
        None => Some(format!(
            "Timed out after {} s. The command and its process group were killed; the output is what it printed until then. The longest timeout is {} s.",
            limit.as_secs(),
            limits.command_seconds
        )),
        _ if stderr.contains("No space left on device") => Some(full_workspace(limits)),
        Some(KILLED) => Some(format!(
            "Killed by SIGKILL. Unless the command sent that itself, it ran out of memory: the operator allows {}, files included.",
            limits.memory
        )),
        Some(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lone_ampersand_needs_relays() {
        assert!(may_start_a_job("server & sleep 1") && may_start_a_job("a && b &"));
        assert!(!may_start_a_job("make 2>&1 && ls"));
    }

    #[test]
    fn escaped_output_still_fits_a_result() {
        let mut execution = Execution::new(300_000);
        execution.stdout.push(&[1; 300_000]);
        let limits = serde_json::from_value(json!({
            "command_seconds": 1, "lease_seconds": 1, "lifetime_seconds": 1, "sandboxes_per_session": 1,
            "sandboxes_per_install": 1, "memory": "1Gi", "workspace": "1Gi",
        }));
        let result = execution.result(Some(0), Duration::ZERO, &limits.unwrap());
        assert!(result.to_string().len() <= RESULT_BYTES);
        assert_eq!((&result["stdout_truncated"], &result["stdout_total_chars"]), (&json!(true), &json!(300_000)));
    }
}

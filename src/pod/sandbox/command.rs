//! `execute_command`: a shell command whose every limit shows in the result.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tonic::Streaming;

use super::background::{argv, outlasting, time_is_up};
use super::output::{Output, share};
use super::process::{Event, StartResponse};
use super::sandboxd::{Lost, Sandboxd, grpc_error};
use crate::shared::config::Limits;
use crate::shared::tools::schema::RESULT_BYTES;

/// Linux refuses a longer argument.
const MAX_COMMAND_BYTES: usize = 128 * 1024 - 64;
pub const TIMED_OUT: i32 = 124;
const KILLED: i32 = 137;
const TERMINATED: i32 = 143;
const NO_SPACE: &str = "No space left on device";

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
            command.len() <= MAX_COMMAND_BYTES,
            "the command is longer than {MAX_COMMAND_BYTES} bytes. Upload it as a script and run that."
        );
        ensure!(!command.contains('\0'), "the command contains a NUL character");
        let code = tokio::select! {
            code = self.follow(sandbox, command) => code?,
            () = time_is_up(&sandbox.processes, limit) => return Ok(None),
        };
        if matches!(code, KILLED | TERMINATED) {
            // sandboxd's own shutdown looks like this too.
            sandbox.uptime().await?;
        }
        Ok(Some(code))
    }

    async fn follow(&mut self, sandbox: &Sandboxd, command: &str) -> Result<i32> {
        let (id, events) = sandbox.start(argv(command)).await?;
        outlasting(&sandbox.processes, command, id, self.read(events)).await
    }

    async fn read(&mut self, mut events: Streaming<StartResponse>) -> Result<i32> {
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
        let (note, mut budget) = (self.note(code, limit, limits), self.budget);
        loop {
            let [(stdout, stdout_truncated), (stderr, stderr_truncated)] = share(&self.stdout, &self.stderr, budget);
            let mut result = json!({
                "exit_code": code.unwrap_or(TIMED_OUT), "stdout": stdout, "stderr": stderr,
                "stdout_total_chars": self.stdout.chars, "stderr_total_chars": self.stderr.chars,
                "stdout_truncated": stdout_truncated, "stderr_truncated": stderr_truncated,
            });
            if code.is_none() {
                result["timed_out"] = true.into();
            }
            if let Some(note) = &note {
                result["note"] = note.as_str().into();
            }
            // JSON spends up to six bytes on a control character.
            if result.to_string().len() <= RESULT_BYTES {
                return result;
            }
            budget = budget * 2 / 3;
        }
    }

    /// A pipeline or a later command can hide a failure's exit code, so the output is read for signs too.
    fn note(&self, code: Option<i32>, limit: Duration, limits: &Limits) -> Option<String> {
        let printed = |sign: fn(&str) -> bool| self.stdout.lines().chain(self.stderr.lines()).any(sign);
        let memory = || format!("it ran out of memory: the operator allows {}, files included.", limits.memory);
        Some(match code {
            None => format!(
                "Timed out after {} s. The command and its process group were killed; the output is what it printed until then. The longest timeout is {} s.",
                limit.as_secs(),
                limits.command_seconds
            ),
            _ if self.stderr.lines().any(|line| line.contains(NO_SPACE)) => full_workspace(limits),
            Some(KILLED) => format!("Killed by SIGKILL. Unless the command sent that itself, {}", memory()),
            _ if printed(tells_of_a_failed_write) => {
                format!("The output tells of a failed write. The likely cause: {}", full_workspace(limits))
            }
            _ if printed(tells_of_a_kill) => {
                format!("The output tells of a killed process. Unless a command killed it, {}", memory())
            }
            _ => return None,
        })
    }
}

pub fn full_workspace(limits: &Limits) -> String {
    format!(
        "The workspace or /tmp is full: the operator allows {} in /workspace. Delete files to make room.",
        limits.workspace
    )
}

fn tells_of_a_failed_write(line: &str) -> bool {
    // dash's builtins have the same words for every failed write.
    line.contains(NO_SPACE) || line.ends_with("echo: I/O error") || line.ends_with("printf: I/O error")
}

/// In the words of dash, make, Go, bash and gcc.
fn tells_of_a_kill(line: &str) -> bool {
    line == "Killed"
        || ["] Killed", "signal: killed", " Killed   ", "Killed signal terminated"]
            .iter()
            .any(|sign| line.contains(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn result(stdout: &[u8], budget: usize) -> Value {
        let mut execution = Execution::new(budget);
        execution.stdout.push(stdout);
        let limits = serde_json::from_value(json!({
            "command_seconds": 1, "lease_seconds": 1, "lifetime_seconds": 1, "sandboxes_per_session": 1,
            "sandboxes_per_install": 1, "memory": "1Gi", "workspace": "1Gi",
        }));
        execution.result(Some(0), Duration::ZERO, &limits.unwrap())
    }

    #[test]
    fn escaped_output_still_fits_a_result() {
        let result = result(&[1; 300_000], 300_000);
        assert!(result.to_string().len() <= RESULT_BYTES);
        assert_eq!((&result["stdout_truncated"], &result["stdout_total_chars"]), (&json!(true), &json!(300_000)));
    }

    #[test]
    fn a_limit_is_named_even_when_the_exit_code_hides_it() {
        let note = |line: &str| result(format!("before\n{line}\nafter\n").as_bytes(), 1000)["note"].to_string();
        for line in ["cp: error writing 'a': No space left on device", "sh: 1: echo: echo: I/O error"] {
            assert!(note(line).contains("is full"), "{line}");
        }
        for line in ["Killed", "make: *** [Makefile:2: all] Killed", "bash: line 1: 7 Killed                  hog"] {
            assert!(note(line).contains("out of memory"), "{line}");
        }
        assert_eq!(note("Killed by a falling piano"), "null");
    }
}

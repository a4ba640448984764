//! Runs `bh`'s own scripts in a sandbox. Every supported sandboxd can do that.

use anyhow::Result;
use bytes::Bytes;
use tokio::io::{AsyncRead, empty};

use crate::operator::target::connection::Jobs;
use crate::shared::ids::ClaimName;
use crate::shared::link::Stream;
use crate::shared::link::jobs::{CommandEnd, RunCommand};
use crate::shared::text::shorten;

const TIMEOUT_SECONDS: u64 = 3600;
const MAX_STDERR_BYTES: usize = 1 << 20;
const MAX_SHOWN_STDERR_CHARS: usize = 600;

/// The shell of one sandbox, as reached over one link.
#[derive(Clone, Copy)]
pub struct Shell<'a> {
    pub jobs: &'a Jobs,
    pub claim: &'a ClaimName,
}

#[derive(Debug)]
pub struct ScriptOutcome {
    pub end: CommandEnd,
    pub stderr: String,
    pub stderr_is_cut: bool,
}

/// The sandbox was reached and ran a script, which failed.
#[derive(Debug, thiserror::Error)]
#[error("{action} in the sandbox: {reason}")]
pub struct ScriptFailed {
    action: &'static str,
    reason: String,
}

impl ScriptOutcome {
    pub fn succeeded(&self) -> bool {
        self.end == CommandEnd::Exited(0)
    }

    pub fn failure(&self, action: &'static str) -> ScriptFailed {
        let reason = match (self.stderr.trim(), self.end) {
            (_, CommandEnd::TimedOut) => "it timed out".to_owned(),
            ("", CommandEnd::Exited(code)) => format!("it ended with exit code {code}"),
            (stderr, CommandEnd::Exited(_)) => shorten(stderr, MAX_SHOWN_STDERR_CHARS),
        };
        ScriptFailed { action, reason }
    }
}

impl Shell<'_> {
    /// Runs a script that has no input, and whose output does not matter.
    pub async fn run(self, script: &str) -> Result<ScriptOutcome> {
        self.pipe(script, empty(), |_| Ok(())).await
    }

    pub async fn pipe(
        self,
        script: &str,
        stdin: impl AsyncRead + Unpin,
        mut on_stdout: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<ScriptOutcome> {
        // In another locale, programs would word their complaints differently.
        let script = format!("export LC_ALL=C; {script}");
        let command = ["/bin/sh", "-c", &script].map(String::from).into();
        let job = RunCommand { seconds: Some(TIMEOUT_SECONDS), ..RunCommand::new(self.claim.clone(), command) };
        let mut stderr = Vec::new();
        let on_output = async |stream, bytes: Bytes| match stream {
            Stream::Main => on_stdout(&bytes),
            Stream::Stderr => {
                let room = MAX_STDERR_BYTES - stderr.len();
                stderr.extend(bytes.iter().take(room));
                Ok(())
            }
        };
        let end = self.jobs.exchange(job, stdin, on_output).await?;
        let stderr_is_cut = stderr.len() == MAX_STDERR_BYTES;
        Ok(ScriptOutcome { end, stderr: String::from_utf8_lossy(&stderr).into_owned(), stderr_is_cut })
    }
}

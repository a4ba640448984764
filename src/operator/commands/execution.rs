//! Runs one command of the user's in a session's sandbox, as if it ran here.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::*;
use bytes::Bytes;
use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::arguments::parse_duration;
use super::environment;
use super::session_output::SessionOutput;
use crate::operator::changes::{Review, review_changes};
use crate::operator::session::ActiveSession;
use crate::operator::ui::{Exit, Failure, Printer, async_stdout};
use crate::shared::link::Stream;
use crate::shared::link::jobs::{CommandEnd, CommandReport, RunCommand};
use crate::shared::signals::Signals;
use crate::shared::text::{Utf8Stream, printable};
use crate::shared::tools::Denial;

/// The exit code of `timeout`.
const TIMED_OUT: Exit = Exit::Command(124);
/// With `--output json`, each stream is held in memory until the end.
const MAX_CAPTURED_BYTES: usize = 16 << 20;

#[derive(clap::Args)]
pub struct Execution {
    /// Kill the command after this long, such as 90s or 15m
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    timeout: Option<Duration>,
    /// Give the command this variable. It then gets only these, and none of the image's
    #[arg(long, value_name = "KEY=VALUE")]
    env: Vec<String>,
    /// The program and its arguments, after --
    #[arg(required = true, last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

/// What a command has done, as far as it is kept for `--output json`.
#[derive(Default)]
struct Capture {
    end: Option<CommandEnd>,
    denials: Vec<Denial>,
    stdout: CapturedStream,
    stderr: CapturedStream,
}

#[derive(Default)]
struct CapturedStream {
    bytes: Vec<u8>,
    is_cut: bool,
}

/// The result with `--output json`.
#[derive(Serialize)]
struct ExecutionOutput<'a> {
    /// This is null if the command did not end by itself.
    exit_code: Option<i32>,
    timed_out: bool,
    error: Option<String>,
    stdout: String,
    stderr: String,
    stdout_truncated: bool,
    stderr_truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr_base64: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    denials: Vec<Denial>,
    #[serde(flatten)]
    session: SessionOutput<'a>,
}

impl Execution {
    /// Finds bad arguments before anything is asked of the cluster.
    pub fn check(&self) -> Result<(), Failure> {
        self.environment().map(drop)
    }

    fn environment(&self) -> Result<Option<BTreeMap<String, String>>, Failure> {
        environment::build(&self.env, &self.command[0])
    }

    /// Runs the command, and then collects the session's work and closes it.
    pub async fn run(&self, mut session: ActiveSession<'_>, signals: &mut Signals, printer: &Printer) -> Result<Exit> {
        let mut capture = printer.is_json().then(Capture::default);
        let ran = signals.interrupt(self.execute(&mut session, capture.as_mut(), printer)).await;
        let mut output = SessionOutput::of(&session);
        let mut end = session.collect_and_close(signals).await;
        if let Some(collected) = &mut end.changes {
            review_changes(collected, Review::Announce, printer).await?;
            output.add(collected);
        }
        if let Some(capture) = capture {
            printer.json(&capture.into_output(ran.as_ref().err(), output));
        }
        let exit = ran.as_ref().map_or(Exit::Failed, |exit| *exit);
        printer.first_failure([ran.map(drop), end.collected, end.closed])?;
        Ok(exit)
    }

    async fn execute(
        &self,
        session: &mut ActiveSession<'_>,
        capture: Option<&mut Capture>,
        printer: &Printer,
    ) -> Result<Exit> {
        session.prepare().await?;
        session.restore_audit_log().await?;
        let job = RunCommand {
            claim: session.claim()?.clone(),
            command: self.command.clone(),
            seconds: self.timeout.map(|limit| limit.as_secs()),
            audited: true,
            environment: self.environment()?,
            is_last: session.keeps_nothing(),
        };
        let report = match capture {
            Some(capture) => capture.run(session, job).await,
            None => relay(session, job).await,
        };
        let report = match report {
            Err(error) if is_broken_pipe(&error) => return Ok(Exit::PipeClosed),
            report => report?,
        };
        for denial in report.denials() {
            printer.warn(denial);
        }
        match report.end() {
            CommandEnd::Exited(code) => Ok(Exit::Command(code as u8)),
            CommandEnd::TimedOut => bail!(Failure::new(TIMED_OUT, "the command timed out and was killed")),
        }
    }
}

impl Capture {
    async fn run(&mut self, session: &mut ActiveSession<'_>, job: RunCommand) -> Result<CommandReport> {
        let keep = async |stream, bytes: Bytes| {
            match stream {
                Stream::Main => self.stdout.push(&bytes),
                Stream::Stderr => self.stderr.push(&bytes),
            }
            Ok(())
        };
        let report = session.run_command(job, tokio::io::stdin(), keep).await?;
        self.end = Some(report.end());
        self.denials = report.denials().to_vec();
        Ok(report)
    }

    fn into_output<'a>(self, error: Option<&anyhow::Error>, session: SessionOutput<'a>) -> ExecutionOutput<'a> {
        let exit_code = match self.end {
            Some(CommandEnd::Exited(code)) => Some(code),
            Some(CommandEnd::TimedOut) | None => None,
        };
        ExecutionOutput {
            exit_code,
            timed_out: self.end == Some(CommandEnd::TimedOut),
            error: error.map(|error| Failure::of(error).message),
            stdout: String::from_utf8_lossy(&self.stdout.bytes).into_owned(),
            stderr: String::from_utf8_lossy(&self.stderr.bytes).into_owned(),
            stdout_truncated: self.stdout.is_cut,
            stderr_truncated: self.stderr.is_cut,
            stdout_base64: self.stdout.base64_unless_text(),
            stderr_base64: self.stderr.base64_unless_text(),
            denials: self.denials,
            session,
        }
    }
}

impl CapturedStream {
    fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.is_cut |= self.bytes.len() > MAX_CAPTURED_BYTES;
        self.bytes.truncate(MAX_CAPTURED_BYTES);
    }

    fn base64_unless_text(&self) -> Option<String> {
        str::from_utf8(&self.bytes).is_err().then(|| BASE64_STANDARD.encode(&self.bytes))
    }
}

/// Passes the command's output on as it comes.
async fn relay(session: &mut ActiveSession<'_>, job: RunCommand) -> Result<CommandReport> {
    let mut stdout = Output::new(async_stdout()?, &io::stdout());
    let mut stderr = Output::new(tokio::io::stderr(), &io::stderr());
    let write = async |stream, bytes: Bytes| match stream {
        Stream::Main => stdout.write(&bytes).await.context("write to stdout"),
        Stream::Stderr => Ok(stderr.write(&bytes).await?),
    };
    session.run_command(job, tokio::io::stdin(), write).await
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// One of our own output streams.
enum Output<W> {
    /// A pipe or a file gets the exact bytes.
    Exact(W),
    /// A terminal gets no control characters.
    Terminal(W, Utf8Stream),
}

impl<W: AsyncWrite + Unpin> Output<W> {
    /// `handle` is the same stream as `writer`, which cannot tell whether it is a terminal.
    fn new(writer: W, handle: &impl IsTerminal) -> Self {
        if handle.is_terminal() { Self::Terminal(writer, Utf8Stream::default()) } else { Self::Exact(writer) }
    }

    async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Exact(writer) => {
                writer.write_all(bytes).await?;
                writer.flush().await
            }
            Self::Terminal(writer, decoder) => {
                let text = printable(&decoder.decode(bytes).replace("\r\n", "\n"));
                writer.write_all(text.as_bytes()).await?;
                writer.flush().await
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_terminal_gets_whole_characters_and_no_control_sequences() {
        let mut shown = Vec::new();
        let mut terminal = Output::Terminal(&mut shown, Utf8Stream::default());
        terminal.write(b"\x1b[2J\rcaf\xc3").await.unwrap();
        terminal.write(b"\xa9\r\n").await.unwrap();
        assert_eq!(String::from_utf8(shown).unwrap(), "\\u{1b}[2J\\rcafé\n");
    }
}

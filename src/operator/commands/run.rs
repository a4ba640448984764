//! `bh run`: runs one command in a fresh sandbox, as if it ran here.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use bytes::Bytes;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::arguments::parse_duration;
use super::context::Context;
use crate::operator::changes::{Review, review_changes};
use crate::operator::session::audit_log::OptionalAuditLogs;
use crate::operator::session::{ActiveSession, SessionKind, SessionOptions, SessionServices, SessionView};
use crate::operator::ui::{Exit, Failure, async_stdout};
use crate::shared::link::Stream;
use crate::shared::link::jobs::{CommandEnd, RunCommand};
use crate::shared::signals::Signals;
use crate::shared::text::{Utf8Stream, printable};

/// The exit code of `timeout`.
const TIMED_OUT: Exit = Exit::Command(124);

#[derive(clap::Args)]
pub struct Run {
    /// Put this folder in the sandbox, and bring changes back as a change set
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Kill the command after this long, such as 90s or 15m
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    timeout: Option<Duration>,
    /// The program and its arguments, after --
    #[arg(required = true, last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl Run {
    pub(super) async fn run(self, context: &Context, signals: &mut Signals) -> Result<Exit> {
        let printer = &context.printer;
        let target = signals.interrupt(context.target()).await?;
        let view = SessionView::new(printer);
        let kind = SessionKind::Unnamed { purpose: "run", keep: false };
        let options = SessionOptions { kind, folder: self.workspace.as_deref() };
        let audit_logs = Arc::new(OptionalAuditLogs(printer.clone()));
        let services = SessionServices { audit_logs, ..SessionServices::of(&target, &view)? };
        let mut session = signals.interrupt(ActiveSession::open(options, services)).await?;
        let ran = signals.interrupt(self.execute(&mut session)).await;
        let mut end = session.collect_and_close(signals).await;
        if let Some(collected) = &mut end.changes {
            review_changes(collected, Review::Announce, printer).await?;
        }
        let exit = ran.as_ref().map_or(Exit::Failed, |exit| *exit);
        printer.first_failure([ran.map(drop), end.collected, end.closed])?;
        Ok(exit)
    }

    async fn execute(&self, session: &mut ActiveSession<'_>) -> Result<Exit> {
        session.prepare().await?;
        let job = RunCommand {
            claim: session.claim()?.clone(),
            command: self.command.clone(),
            seconds: self.timeout.map(|limit| limit.as_secs()),
            audited: true,
        };
        let mut stdout = Output::new(async_stdout()?, &io::stdout());
        let mut stderr = Output::new(tokio::io::stderr(), &io::stderr());
        let write = async |stream, bytes: Bytes| match stream {
            Stream::Main => stdout.write(&bytes).await.context("write to stdout"),
            Stream::Stderr => Ok(stderr.write(&bytes).await?),
        };
        match session.run_command(job, tokio::io::stdin(), write).await {
            Ok(CommandEnd::Exited(code)) => Ok(Exit::Command(code as u8)),
            Ok(CommandEnd::TimedOut) => bail!(Failure::new(TIMED_OUT, "the command timed out and was killed")),
            Err(error) if is_broken_pipe(&error) => Ok(Exit::PipeClosed),
            Err(error) => Err(error),
        }
    }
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

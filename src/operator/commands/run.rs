use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{Context, parse_duration};
use crate::operator::session::{Live, Wanted};
use crate::operator::target::connection::BrainConnection;
use crate::operator::ui::{Exit, Failure};
use crate::shared::link::protocol::Job;
use crate::shared::signals::Signals;
use crate::shared::text::printable;

const TIMED_OUT: u8 = 124;
/// What a shell reports for a command that wrote to a closed pipe.
const PIPE_CLOSED: u8 = 141;

#[derive(clap::Args)]
pub struct Run {
    /// Put this folder in the sandbox, and bring changes back as a change set
    #[arg(long, value_name = "DIR")]
    workspace: Option<std::path::PathBuf>,
    /// Kill the command after this long, such as 90s or 15m
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    timeout: Option<Duration>,
    /// The program and its arguments, after --
    #[arg(required = true, last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

/// One of our own output streams. A pipe or a file gets the exact bytes; a terminal gets no control characters.
struct Sink {
    writer: Box<dyn AsyncWrite + Unpin>,
    is_terminal: bool,
    decoder: crate::shared::text::Utf8Stream,
}

impl Sink {
    fn new(writer: impl AsyncWrite + Unpin + 'static, is_terminal: bool) -> Self {
        Self { writer: Box::new(writer), is_terminal, decoder: Default::default() }
    }

    async fn write(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        if self.is_terminal {
            self.writer.write_all(printable(&self.decoder.decode(bytes).replace("\r\n", "\n")).as_bytes()).await?;
        } else {
            self.writer.write_all(bytes).await?;
        }
        self.writer.flush().await
    }
}

impl Run {
    async fn execute(&self, remote: &BrainConnection, claim: String) -> Result<Exit> {
        let mut sinks = [
            Sink::new(tokio::io::stdout(), std::io::stdout().is_terminal()),
            Sink::new(tokio::io::stderr(), std::io::stderr().is_terminal()),
        ];
        let job = Job::Run { claim, command: self.command.clone(), seconds: self.timeout.map(|limit| limit.as_secs()) };

        let ended = remote
            .exchange(job, tokio::io::stdin(), async |bytes, is_stderr| {
                Ok(sinks[usize::from(is_stderr)].write(&bytes).await?)
            })
            .await;
        if ended.as_ref().is_err_and(|error| {
            error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
        }) {
            return Ok(Exit::Command(PIPE_CLOSED));
        }
        match ended?.as_u64() {
            Some(code) => Ok(Exit::Command(code as u8)),
            None => bail!(Failure {
                exit: Exit::Command(TIMED_OUT),
                ..Failure::failed("the command timed out and was killed")
            }),
        }
    }

    pub(super) async fn run(self, context: &Context, signals: &mut Signals) -> Result<Exit> {
        let target = signals.interrupt(context.target()).await?;
        let (printer, wanted) =
            (&context.printer, Wanted { purpose: "run", name: None, folder: self.workspace.as_deref(), keep: false });
        let mut live = signals.interrupt(Live::open(&target, wanted, printer)).await?;
        let work = async {
            live.prepare().await?;
            self.execute(&live.remote, live.record.claim.clone().unwrap_or_default()).await
        };
        let ran = signals.interrupt(work).await;
        let (mut harvest, closed) = super::drive::wind_up(live, signals).await;
        if let Some(harvest) = harvest.as_mut().ok().filter(|_| self.workspace.is_some()) {
            super::changes::offer(harvest, false, printer).await?;
        }
        let exit = ran.as_ref().map_or(Exit::Failed, |exit| *exit);
        printer.first_failure([ran.map(drop), harvest.map(drop), closed]).map(|()| exit)
    }
}

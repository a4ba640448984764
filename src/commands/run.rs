use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::{Context, parse_duration};
use crate::agent::Remote;
use crate::link::protocol::{Job, Open};
use crate::report::text::printable;
use crate::report::{Exit, Failure};
use crate::signals::Signals;

const TIMED_OUT: u8 = 124;

#[derive(clap::Args)]
pub struct Run {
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
    decoder: crate::report::text::Utf8Stream,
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
    async fn execute(&self, remote: &Remote, claim: String) -> Result<Exit> {
        let mut sinks = [
            Sink::new(tokio::io::stdout(), std::io::stdout().is_terminal()),
            Sink::new(tokio::io::stderr(), std::io::stderr().is_terminal()),
        ];
        let job = Job::Run { claim, command: self.command.clone(), seconds: self.timeout.map(|limit| limit.as_secs()) };
        let stdin: Box<dyn AsyncRead + Unpin> = Box::new(tokio::io::stdin());
        let ended = remote
            .exchange(job, stdin, async |bytes, is_stderr| Ok(sinks[usize::from(is_stderr)].write(&bytes).await?))
            .await?;
        match ended.as_u64() {
            Some(code) => Ok(Exit::Command(code as u8)),
            None => bail!(Failure {
                exit: Exit::Command(TIMED_OUT),
                ..Failure::failed("the command timed out and was killed")
            }),
        }
    }

    pub(super) async fn run(self, context: &Context, signals: &mut Signals) -> Result<Exit> {
        let target = signals.interrupt(context.target()).await?;
        let remote = signals.interrupt(Remote::open(target.kube()?, target.namespace(), Open::once("run"))).await?;
        let work = async { self.execute(&remote, remote.sandbox(None, target.settings.wait_timeout).await?.0).await };
        let ran = signals.interrupt(work).await;
        let closed = signals.interrupt(remote.close()).await;
        ran.and_then(|exit| closed.map(|_| exit))
    }
}

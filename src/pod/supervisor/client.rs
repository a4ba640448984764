//! The other processes' ways to the brain's main process: `bh pod attach` and `bh pod jobs`.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use backon::{ConstantBuilder, Retryable};
use tokio::io::{AsyncReadExt, BufReader, copy_buf, stdin, stdout};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::time::timeout;

use crate::shared::job_list::JobList;
use crate::shared::link::CHUNK_BYTES;

/// A container runs a moment before its process listens. These attempts last for ten seconds.
const UNTIL_IT_LISTENS: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(200);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Asks the main process for its jobs.
pub async fn list_jobs(socket: &Path) -> Result<JobList> {
    let mut stream = connect(socket).await?;
    let mut answer = Vec::new();
    let read = timeout(ANSWER_TIMEOUT, stream.read_to_end(&mut answer)).await;
    read.context("the main process does not answer")?.context("ask the main process for its jobs")?;
    serde_json::from_slice(&answer).context("read the main process's list of jobs")
}

/// Relays stdin and stdout until the main process ends the connection.
pub async fn attach(socket: &Path) -> Result<()> {
    let (reader, writer) = connect(socket).await?.into_split();
    let mut from_brain = BufReader::with_capacity(CHUNK_BYTES, reader);
    let mut to_operator = stdout();
    tokio::select! {
        copied = copy_buf(&mut from_brain, &mut to_operator) => copied.context("relay to the operator")?,
        never = relay_stdin(writer) => match never {},
    };
    Ok(())
}

/// This never returns. The main process closes its side when ours ends, and may have more to say before that.
async fn relay_stdin(mut to_brain: OwnedWriteHalf) -> Infallible {
    let mut from_operator = BufReader::with_capacity(CHUNK_BYTES, stdin());
    if let Err(error) = copy_buf(&mut from_operator, &mut to_brain).await {
        tracing::debug!(%error, "link: the relay to the main process ended");
    }
    drop(to_brain);
    std::future::pending().await
}

async fn connect(socket: &Path) -> Result<UnixStream> {
    let connected = (|| UnixStream::connect(socket)).retry(UNTIL_IT_LISTENS).await;
    connected.with_context(|| format!("nothing listens on {}", socket.display()))
}

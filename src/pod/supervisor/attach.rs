//! Joins an exec stream to the socket of the brain's main process.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use backon::{ConstantBuilder, Retryable};
use tokio::io::{BufReader, copy_buf, stdin, stdout};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;

use crate::shared::link::CHUNK_BYTES;

/// The pod is Ready a moment before its process listens. These attempts last for ten seconds.
const UNTIL_IT_LISTENS: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(200);

/// Relays stdin and stdout until the main process ends the connection.
pub async fn attach(socket: &Path) -> Result<()> {
    let connected = (|| UnixStream::connect(socket)).retry(UNTIL_IT_LISTENS).await;
    let stream = connected.with_context(|| format!("nothing listens on {}", socket.display()))?;
    let (reader, writer) = stream.into_split();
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

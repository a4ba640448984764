//! Runs a program that the brain talks to over its stdin and stdout, for as long as it likes.

use std::io;

use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio::io::AsyncRead;
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use super::error::SandboxError;
use super::piped::feed;
use super::process::{Process, ProcessEvent, Variables};
use super::sandboxd::Sandboxd;

struct Attached {
    process: Process,
    _feeding: AbortOnDropHandle<()>,
}

/// Returns the program's stdout. Dropping that kills the program.
pub async fn attach(
    sandboxd: &Sandboxd,
    argv: Vec<String>,
    mut stdin: mpsc::Receiver<Bytes>,
) -> Result<impl AsyncRead + Send + Unpin + use<>, SandboxError> {
    let process = sandboxd.start(argv, Variables::new()).await?;
    let processes = sandboxd.processes.clone();
    let process_id = process.id;
    let feeding = tokio::spawn(async move {
        // Whoever writes learns of a failure when the channel closes.
        let _ = feed(&processes, process_id, stream::poll_fn(|context| stdin.poll_recv(context))).await;
    });
    let attached = Attached { process, _feeding: AbortOnDropHandle::new(feeding) };
    Ok(StreamReader::new(stream::try_unfold(attached, next_output).boxed()))
}

async fn next_output(mut attached: Attached) -> io::Result<Option<(Bytes, Attached)>> {
    while let Some(event) = attached.process.next_event().await.map_err(io::Error::other)? {
        if let ProcessEvent::Stdout(bytes) = event {
            return Ok(Some((bytes, attached)));
        }
    }
    Ok(None)
}

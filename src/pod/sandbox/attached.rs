//! Runs a program that the brain talks to over its stdin and stdout, for as long as it likes.

use std::io;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, stream};
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use super::error::SandboxError;
use super::piped::feed;
use super::process::{Process, ProcessEvent, Variables};
use super::sandboxd::Sandboxd;

/// A program's stdout. Dropping it kills the program.
pub type AttachedOutput = StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>;

struct Attached<OnStderr> {
    process: Process,
    on_stderr: OnStderr,
    _feeding: AbortOnDropHandle<()>,
}

/// `on_stderr` hears the program only while its stdout is being read.
pub async fn attach(
    sandboxd: &Sandboxd,
    argv: Vec<String>,
    variables: Variables,
    stdin: impl Stream<Item = Bytes> + Send + Unpin + 'static,
    on_stderr: impl FnMut(&[u8]) + Send + 'static,
) -> Result<AttachedOutput, SandboxError> {
    let process = sandboxd.start(argv, variables).await?;
    let processes = sandboxd.processes.clone();
    let process_id = process.id;
    let feeding = tokio::spawn(async move {
        // Whoever writes learns of a failure when the stream is dropped.
        let _ = feed(&processes, process_id, stdin).await;
    });
    let attached = Attached { process, on_stderr, _feeding: AbortOnDropHandle::new(feeding) };
    Ok(StreamReader::new(stream::try_unfold(attached, Attached::next_output).boxed()))
}

impl<OnStderr: FnMut(&[u8])> Attached<OnStderr> {
    async fn next_output(mut self) -> io::Result<Option<(Bytes, Self)>> {
        while let Some(event) = self.process.next_event().await.map_err(io::Error::other)? {
            match event {
                ProcessEvent::Stdout(bytes) => return Ok(Some((bytes, self))),
                ProcessEvent::Stderr(bytes) => (self.on_stderr)(&bytes),
                ProcessEvent::Started(_) | ProcessEvent::Exited(_) => {}
            }
        }
        Ok(None)
    }
}

//! Runs a command in the agent's sandbox with its streams in the brain, and writes the agent's files with that.

use std::future::ready;
use std::io;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;

use super::invocation::SandboxFile;
use crate::pod::sandbox::{Piped, Sandboxd, StderrTail, Variables, run_piped};

const CHUNK_BYTES: usize = 64 << 10;
const QUEUED_CHUNKS: usize = 4;
const WRITE: &str = r#"mkdir -p "${0%/*}" && cat >"$0""#;

pub type Stdout = StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>;

pub struct Ended<T> {
    /// What the reader has made of stdout.
    pub read: T,
    pub exit_code: i32,
    pub stderr: String,
}

/// `read` must take all of stdout, or fail. Dropping the future kills the command.
pub async fn run<T>(
    sandboxd: &Sandboxd,
    command: Vec<String>,
    variables: Variables,
    stdin: Bytes,
    read: impl AsyncFnOnce(Stdout) -> Result<T>,
) -> Result<Ended<T>> {
    let (to_reader, mut chunks) = mpsc::channel(QUEUED_CHUNKS);
    let stdout = StreamReader::new(stream::poll_fn(move |context| chunks.poll_recv(context)).boxed());
    let stderr = StderrTail::default();
    let running = async {
        // The reader's input ends when this block does.
        let to_reader = to_reader;
        let emit = async |output| match output {
            Piped::Stdout(bytes) => drop(to_reader.send(Ok(bytes)).await),
            Piped::Stderr(bytes) => stderr.push(&bytes),
        };
        let stdin = stream::iter(stdin.chunks(CHUNK_BYTES).map(|chunk| stdin.slice_ref(chunk)));
        anyhow::Ok(run_piped(sandboxd, command, variables, stdin, emit).await?)
    };
    let (exit_code, read) = tokio::try_join!(running, read(stdout))?;
    Ok(Ended { read, exit_code, stderr: stderr.text() })
}

/// Fails if there is more than `max_mib`. `what` is its name in that error.
pub async fn read_at_most(max_mib: u64, what: &str, stream: impl AsyncRead + Unpin) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take((max_mib << 20) + 1).read_to_end(&mut bytes).await?;
    ensure!(bytes.len() as u64 <= max_mib << 20, "{what} is longer than {max_mib} MiB");
    Ok(bytes)
}

pub async fn write_file(sandboxd: &Sandboxd, file: SandboxFile) -> Result<()> {
    let ended = run(sandboxd, shell(WRITE, &file.path), Variables::new(), file.content, |_| ready(Ok(()))).await?;
    ensure!(ended.exit_code == 0, "write {} in the agent's sandbox: {}", file.path, ended.stderr);
    Ok(())
}

pub fn shell(script: &str, argument: &str) -> Vec<String> {
    ["/bin/sh", "-c", script, argument].map(String::from).into()
}

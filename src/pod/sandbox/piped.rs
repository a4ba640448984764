//! Runs a command with its three streams connected, for `bh run` and for transfers.
//!
//! sandboxd drops the last output of a command that ends while the reader is slow. So a shell outlives the
//! command and ends each stream with a mark, and only the two marks count as the end.

use bytes::Bytes;
use futures::{Stream, StreamExt};
use tonic::Status;

use super::error::SandboxError;
use super::process::{Process, ProcessEvent, Processes, Variables};
use super::sandboxd::Sandboxd;
use crate::shared::random::random_hex;

/// Runs a command, and then writes the mark and the exit code to both streams. The trap lets the shell survive a
/// command that signals its whole group, as `kill 0` does. The shell then stops itself, which is cheaper under a
/// sandbox's kernel than starting `sleep`.
const WITH_END_MARKS: &str = r#"trap : HUP INT QUIT TERM; mark=$1; shift; ( exec "$@" ); code=$?
printf '\036%s%03d' "$mark" "$code"; printf '\036%s%03d' "$mark" "$code" >&2; while :; do kill -s STOP $$; done"#;
/// The `\036` with which the script starts a mark.
const MARK_START: u8 = 0x1e;
const EXIT_CODE_DIGITS: usize = 3;
const UNREADABLE_EXIT_CODE: i32 = 255;
/// Each write is a call to sandboxd, which is costly under a sandbox's kernel. So input that has queued up goes in one.
const MAX_CHUNKS_IN_A_WRITE: usize = 16;

pub enum Piped {
    Stdout(Bytes),
    Stderr(Bytes),
}

/// Returns the exit code once all output has been handed to `emit`.
pub async fn run_piped<Emitted: Future<Output = ()>>(
    sandboxd: &Sandboxd,
    command: Vec<String>,
    variables: Variables,
    stdin: impl Stream<Item = Bytes> + Unpin,
    emit: impl Fn(Piped) -> Emitted,
) -> Result<i32, SandboxError> {
    let nonce = random_hex::<16>();
    let mut argv = Vec::from(["/bin/sh", "-c", WITH_END_MARKS, "sh", &nonce].map(String::from));
    argv.extend(command);
    let mut process = sandboxd.start(argv, variables).await?;
    let feeding = feed(&sandboxd.processes, process.id, stdin);
    let reading = async {
        let exit_code = read_to_marks(&mut process, &nonce, emit).await?;
        // A sandboxd that is shutting down signals the command, which then seems to end by itself.
        sandboxd.uptime().await?;
        Ok(exit_code)
    };
    tokio::select! {
        outcome = reading => outcome,
        Err(status) = feeding => Err(status.into()),
    }
}

pub(super) async fn feed(
    processes: &Processes,
    process_id: i32,
    stdin: impl Stream<Item = Bytes> + Unpin,
) -> Result<(), Status> {
    let mut batches = stdin.ready_chunks(MAX_CHUNKS_IN_A_WRITE);
    while let Some(chunks) = batches.next().await {
        processes.write_stdin(process_id, chunks.concat().into()).await?;
    }
    processes.close_stdin(process_id).await
}

async fn read_to_marks<Emitted: Future<Output = ()>>(
    process: &mut Process,
    nonce: &str,
    emit: impl Fn(Piped) -> Emitted,
) -> Result<i32, SandboxError> {
    let mut stdout = MarkedStream::new(nonce);
    let mut stderr = MarkedStream::new(nonce);
    loop {
        match process.next_event().await? {
            Some(ProcessEvent::Stdout(chunk)) => emit(Piped::Stdout(stdout.strip_mark(&chunk))).await,
            Some(ProcessEvent::Stderr(chunk)) => emit(Piped::Stderr(stderr.strip_mark(&chunk))).await,
            _ => return Err(SandboxError::lost("the command was ended from outside")),
        }
        if let Some(exit_code) = stdout.exit_code
            && stderr.exit_code.is_some()
        {
            return Ok(exit_code);
        }
    }
}

/// An output stream that ends with a mark and an exit code.
struct MarkedStream {
    mark: Vec<u8>,
    /// The last bytes so far, if they may be the start of the mark.
    held_back: Vec<u8>,
    exit_code: Option<i32>,
}

impl MarkedStream {
    fn new(nonce: &str) -> Self {
        Self { mark: [&[MARK_START], nonce.as_bytes()].concat(), held_back: Vec::new(), exit_code: None }
    }

    /// Takes the next chunk, and returns the bytes that are now known to be the command's own.
    fn strip_mark(&mut self, chunk: &[u8]) -> Bytes {
        if self.exit_code.is_some() {
            return Bytes::new();
        }
        let mut bytes = std::mem::take(&mut self.held_back);
        bytes.extend_from_slice(chunk);
        let mark_start = memchr::memchr_iter(MARK_START, &bytes).find(|start| self.may_be_mark(&bytes[*start..]));
        if let Some(start) = mark_start {
            self.held_back = bytes.split_off(start);
            self.exit_code = self.held_back_exit_code();
        }
        bytes.into()
    }

    fn may_be_mark(&self, bytes: &[u8]) -> bool {
        bytes.starts_with(&self.mark) || self.mark.starts_with(bytes)
    }

    fn held_back_exit_code(&self) -> Option<i32> {
        let digits = self.held_back.get(self.mark.len()..)?.get(..EXIT_CODE_DIGITS)?;
        Some(String::from_utf8_lossy(digits).parse().unwrap_or(UNREADABLE_EXIT_CODE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_is_found_across_any_chunking() {
        let bytes = b"a\x1e\x1em\x1emarX\x1emark042late";
        for size in 1..bytes.len() {
            let mut stream = MarkedStream::new("mark");
            let output: Vec<u8> = bytes.chunks(size).flat_map(|chunk| stream.strip_mark(chunk)).collect();
            assert_eq!(output, b"a\x1e\x1em\x1emarX", "chunks of {size}");
            assert_eq!(stream.exit_code, Some(42), "chunks of {size}");
        }
    }
}

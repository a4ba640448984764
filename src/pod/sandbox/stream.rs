//! A command with its three streams connected, for `bh run` and for transfers.
//!
//! sandboxd drops the last output of a command that ends while the reader is slow. So a shell outlives the
//! command and ends each stream with a mark, and only the two marks count as the end.

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::{Stream, StreamExt};

use super::process::Event;
use super::sandboxd::{Lost, Sandboxd, grpc_error};
use crate::shared::random::random_hex;

/// The trap lets the shell survive a command that signals its whole group, as `kill 0` does.
const MARKED: &str = r#"trap : HUP INT QUIT TERM; mark=$1; shift; ( exec "$@" ); code=$?
printf '\036%s%03d' "$mark" "$code"; printf '\036%s%03d' "$mark" "$code" >&2; exec sleep 86400"#;
const CODE_DIGITS: usize = 3;

pub enum Piped {
    Stdout(Bytes),
    Stderr(Bytes),
}

struct UntilMark {
    mark: Vec<u8>,
    /// Bytes that may be the start of the mark.
    held: Vec<u8>,
    code: Option<i32>,
}

impl UntilMark {
    fn new(mark: &str) -> Self {
        Self { mark: format!("\x1e{mark}").into_bytes(), held: Vec::new(), code: None }
    }

    /// The part of the stream so far that is known to be the command's.
    fn pass(&mut self, chunk: &[u8]) -> Bytes {
        if self.code.is_some() {
            return Bytes::new();
        }
        let mut bytes = std::mem::take(&mut self.held);
        bytes.extend_from_slice(chunk);
        let starts_mark = |at: &usize| bytes[*at..].iter().zip(&self.mark).all(|(byte, expected)| byte == expected);
        if let Some(at) = memchr::memchr_iter(self.mark[0], &bytes).find(starts_mark) {
            self.held = bytes.split_off(at);
            let digits = self.held.get(self.mark.len()..self.mark.len() + CODE_DIGITS);
            self.code = digits.map(|digits| String::from_utf8_lossy(digits).parse().unwrap_or(255));
        }
        bytes.into()
    }
}

/// Returns the exit code once all output has been handed to `emit`.
pub async fn run_piped<F: Future<Output = ()>>(
    sandbox: &Sandboxd,
    command: Vec<String>,
    mut stdin: impl Stream<Item = Bytes> + Unpin,
    emit: impl Fn(Piped) -> F,
) -> Result<i32> {
    let mark = random_hex::<16>();
    let argv = ["/bin/sh", "-c", MARKED, "sh", &mark].map(String::from).into_iter().chain(command).collect();
    let (id, mut events) = sandbox.start(argv).await?;
    let feed = async {
        while let Some(chunk) = stdin.next().await {
            sandbox.processes.write_stdin(id, Some(chunk)).await?;
        }
        sandbox.processes.write_stdin(id, None).await
    };
    let read = async {
        let (mut stdout, mut stderr) = (UntilMark::new(&mark), UntilMark::new(&mark));
        loop {
            match events.message().await.map_err(grpc_error)?.and_then(|message| message.event) {
                Some(Event::Stdout(chunk)) => emit(Piped::Stdout(stdout.pass(&chunk))).await,
                Some(Event::Stderr(chunk)) => emit(Piped::Stderr(stderr.pass(&chunk))).await,
                _ => bail!(Lost("the command was ended from outside".into())),
            }
            if let (Some(code), Some(_)) = (stdout.code, stderr.code) {
                // A sandboxd that is shutting down signals the command, which then seems to end by itself.
                return sandbox.uptime().await.map(|_| code);
            }
        }
    };
    tokio::select! {
        code = read => code,
        Err(status) = feed => Err(grpc_error(status)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_is_found_across_any_chunking() {
        let stream = b"a\x1e\x1em\x1emarX\x1emark042late";
        for size in 1..stream.len() {
            let mut until = UntilMark::new("mark");
            let passed: Vec<u8> = stream.chunks(size).flat_map(|chunk| until.pass(chunk)).collect();
            assert_eq!((passed.as_slice(), until.code), (&b"a\x1e\x1em\x1emarX"[..], Some(42)), "chunks of {size}");
        }
    }
}

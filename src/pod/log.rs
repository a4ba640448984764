//! The brain's log, which `bh logs` reads.
//!
//! The container's log is the main process's stdout, and it also holds the audit lines. Other processes send their
//! entries to the main process, because a second writer could split a long audit line in two.

use std::io::Write;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use anyhow::{Context, Result};
use tracing::level_filters::LevelFilter;

use crate::shared::logging::{self, InvalidLevel, LogEntry};
use crate::shared::text::shorten;

const SOCKET: &str = "/tmp/bh-log.sock";
const MAX_MESSAGE_CHARS: usize = 2000;
/// An entry fits even if JSON escapes each of its characters.
const MAX_DATAGRAM_BYTES: usize = 8 * MAX_MESSAGE_CHARS;

/// Prints this process's entries, and those that other processes send.
pub fn start_in_main_process() -> Result<()> {
    logging::start(level()?, |entry| print(&entry));
    let socket = bind(Path::new(SOCKET)).with_context(|| format!("listen on {SOCKET}"))?;
    std::thread::spawn(move || receive(&socket, |entry| print(&entry)));
    Ok(())
}

/// Sends this process's entries to the main process.
pub fn start_in_other_process() -> Result<()> {
    let socket = UnixDatagram::unbound().context("open a socket for the log")?;
    socket.set_nonblocking(true).context("open a socket for the log")?;
    logging::start(level()?, move |entry| send(&socket, Path::new(SOCKET), entry));
    Ok(())
}

fn level() -> Result<LevelFilter, InvalidLevel> {
    Ok(logging::level_from_environment()?.unwrap_or(LevelFilter::INFO))
}

fn print(entry: &LogEntry) {
    let line = serde_json::to_string(entry).expect("an entry is plain data");
    let _ = writeln!(std::io::stdout().lock(), "{line}");
}

fn bind(path: &Path) -> std::io::Result<UnixDatagram> {
    // The socket's file outlives a restart of the container.
    let _ = std::fs::remove_file(path);
    UnixDatagram::bind(path)
}

/// An entry that the main process cannot take at once is dropped, since logging must never hold up a tool call.
fn send(socket: &UnixDatagram, path: &Path, entry: LogEntry) {
    let entry = LogEntry { message: shorten(&entry.message, MAX_MESSAGE_CHARS), ..entry };
    let _ = socket.send_to(&serde_json::to_vec(&entry).expect("an entry is plain data"), path);
}

fn receive(socket: &UnixDatagram, mut on_entry: impl FnMut(LogEntry)) {
    let mut datagram = vec![0; MAX_DATAGRAM_BYTES];
    while let Ok(length) = socket.recv(&mut datagram) {
        if let Ok(entry) = serde_json::from_slice(&datagram[..length]) {
            on_entry(entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_reach_the_main_process_and_nothing_else_does() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log.sock");
        let main = bind(&path).unwrap();
        main.set_nonblocking(true).unwrap();
        let other = UnixDatagram::unbound().unwrap();
        let entry = LogEntry { time: jiff::Timestamp::now(), level: "info".into(), message: "two\nlines".into() };

        other.send_to(br#"{"bh_audit":1}"#, &path).unwrap();
        send(&other, &path, entry.clone());

        let mut received = Vec::new();
        receive(&main, |entry| received.push(entry));
        assert_eq!(received, [entry]);
    }
}

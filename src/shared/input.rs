//! Reads the files that a user names. Any of them may be huge, a device that never ends, or a pipe that nobody writes.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
/// The limit of a file that belongs to another tool, such as a kubeconfig, a certificate or Docker's configuration.
pub const MAX_TOOL_FILE_BYTES: u64 = 16 * MIB;
/// A password manager may ask its user before it writes to the pipe.
const PIPE_TIMEOUT: Duration = Duration::from_secs(30);
const NULL_DEVICE: &str = "/dev/null";

/// Reads a file, a pipe or a device to its end. Past `max_bytes` it stops, and fails with `FileTooLarge`.
pub fn read(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return read_stream(path, max_bytes, PIPE_TIMEOUT);
    }
    require_within(metadata.len(), max_bytes)?;
    read_up_to(path, max_bytes)
}

/// Like `read`, for a file that must be UTF-8.
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    io::read_to_string(read(path, max_bytes)?.as_slice())
}

/// Like `read_text`, for a file that a person has saved. A byte order mark says its encoding, which is otherwise UTF-8.
pub fn read_document(path: &Path, max_bytes: u64) -> io::Result<String> {
    decode_document(&read(path, max_bytes)?)
}

pub fn decode_document(bytes: &[u8]) -> io::Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') {
        return Err(io::Error::new(ErrorKind::InvalidData, "it is not UTF-8 text"));
    }
    Ok(text.into_owned())
}

/// Like `read`, for a file that will be read a second time, which a pipe cannot be.
pub fn read_ordinary(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(not_ordinary());
    }
    read(path, max_bytes)
}

/// Refuses a device or a huge file that a library is about to read whole.
///
/// A pipe passes, since looking into it would empty it. So does a missing file, which the library may not need.
pub fn check_tool_file(path: &Path) -> io::Result<()> {
    let Ok(metadata) = fs::metadata(path) else { return Ok(()) };
    let is_device = metadata.file_type().is_char_device() || metadata.file_type().is_block_device();
    if is_device && path != Path::new(NULL_DEVICE) {
        return Err(not_ordinary());
    }
    require_within(metadata.len(), MAX_TOOL_FILE_BYTES)
}

fn not_ordinary() -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, "it is not an ordinary file")
}

/// Even opening a pipe can block for ever, so a thread does the waiting, and is abandoned at the deadline.
fn read_stream(path: &Path, max_bytes: u64, timeout: Duration) -> io::Result<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    let path = path.to_owned();
    thread::Builder::new().spawn(move || sender.send(read_up_to(&path, max_bytes)))?;
    match receiver.recv_timeout(timeout) {
        Ok(outcome) => outcome,
        Err(_) => Err(io::Error::new(ErrorKind::TimedOut, format!("it did not end within {timeout:?}"))),
    }
}

fn read_up_to(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    require_within(bytes.len() as u64, max_bytes)?;
    Ok(bytes)
}

fn require_within(bytes: u64, max_bytes: u64) -> io::Result<()> {
    if bytes <= max_bytes {
        return Ok(());
    }
    let limit = if max_bytes >= MIB { format!("{} MiB", max_bytes / MIB) } else { format!("{} KiB", max_bytes / KIB) };
    Err(io::Error::new(ErrorKind::FileTooLarge, format!("it is larger than {limit}")))
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;
    use std::process::Command;

    use super::*;

    fn fifo(folder: &Path) -> PathBuf {
        let path = folder.join("fifo");
        assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
        path
    }

    #[test]
    fn a_file_may_reach_its_limit_and_not_pass_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(KIB).unwrap();
        assert_eq!(read(file.path(), KIB).unwrap().len(), 1024);

        file.as_file().set_len(KIB + 1).unwrap();
        assert_eq!(read(file.path(), KIB).unwrap_err().to_string(), "it is larger than 1 KiB");
    }

    #[test]
    fn an_endless_device_is_refused_and_the_null_device_is_empty() {
        assert_eq!(read(Path::new("/dev/zero"), MIB).unwrap_err().to_string(), "it is larger than 1 MiB");
        assert_eq!(check_tool_file(Path::new("/dev/zero")).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(read(Path::new(NULL_DEVICE), MIB).unwrap(), b"");
        assert!(check_tool_file(Path::new(NULL_DEVICE)).is_ok());
    }

    #[test]
    fn a_pipe_or_a_folder_is_left_to_a_library_and_is_not_read_twice() {
        let folder = tempfile::tempdir().unwrap();
        for path in [&fifo(folder.path()), folder.path()] {
            assert!(check_tool_file(path).is_ok());
            assert_eq!(read_ordinary(path, KIB).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    }

    #[test]
    fn a_pipe_is_read_to_its_end() {
        let folder = tempfile::tempdir().unwrap();
        let path = fifo(folder.path());
        thread::scope(|scope| {
            scope.spawn(|| fs::write(&path, "text").unwrap());
            assert_eq!(read_text(&path, KIB).unwrap(), "text");
        });
    }

    #[test]
    fn a_pipe_that_nobody_writes_is_given_up() {
        let folder = tempfile::tempdir().unwrap();
        let error = read_stream(&fifo(folder.path()), KIB, Duration::ZERO).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
    }
}

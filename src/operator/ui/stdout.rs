//! Writes to stdout, and remembers a write that failed, so that cut output never passes for whole.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use tokio::sync::SetOnce;

#[derive(Clone, Debug, thiserror::Error)]
#[error("write to stdout")]
pub struct StdoutError(#[source] Arc<io::Error>);

impl StdoutError {
    /// Whether the reader has left, as `head` does when it has enough.
    pub fn is_closed_pipe(&self) -> bool {
        self.0.kind() == io::ErrorKind::BrokenPipe
    }
}

impl From<io::Error> for StdoutError {
    fn from(error: io::Error) -> Self {
        Self(Arc::new(error))
    }
}

/// A failed write does not stop the command, which may have work to save. It decides the exit code at the end.
#[derive(Clone, Default)]
pub struct Stdout {
    failure: Arc<SetOnce<StdoutError>>,
}

impl Stdout {
    /// After one failure nothing more is written, so that the output has no hole in it.
    pub fn print(&self, bytes: &[u8]) {
        if self.failure().is_none()
            && let Err(error) = Descriptor.write_all(bytes)
        {
            // Of two failures at once, either will do.
            let _ = self.failure.set(error.into());
        }
    }

    pub fn failure(&self) -> Option<&StdoutError> {
        self.failure.get()
    }

    /// Waits until a write has failed.
    pub async fn failed(&self) {
        self.failure.wait().await;
    }
}

impl Write for &Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.print(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Stdout for relaying a stream. Its caller sees each failed write, and must fail with it.
pub fn async_stdout() -> Result<tokio::fs::File, StdoutError> {
    Ok(File::from(io::stdout().as_fd().try_clone_to_owned()?).into())
}

/// Stdout itself. The standard library's handle reports success when it is not open for writing.
struct Descriptor;

impl Write for Descriptor {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::io::write(io::stdout(), bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

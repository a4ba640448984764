//! The signals that ask `bh` to stop.

use anyhow::{Context, Result};
use futures::FutureExt;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The error of work that was abandoned because of a signal.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

pub struct Signals {
    ctrl_c: Signal,
    terminate: Signal,
    hangup: Signal,
    must_exit: bool,
}

impl Signals {
    /// From here on these signals no longer end the process by themselves.
    pub fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).context("listen for signals");
        Ok(Self {
            ctrl_c: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hangup: listen(SignalKind::hangup())?,
            must_exit: false,
        })
    }

    /// Waits for the next signal.
    pub async fn next(&mut self) {
        tokio::select! {
            biased;
            _ = self.ctrl_c.recv() => {}
            _ = self.terminate.recv() => self.must_exit = true,
            _ = self.hangup.recv() => self.must_exit = true,
        }
    }

    /// Drops a waiting Ctrl-C. One that was pressed while something was stopping must not cancel what comes next.
    pub fn forget_ctrl_c(&mut self) {
        self.ctrl_c.recv().now_or_never();
    }

    /// Whether a signal other than Ctrl-C came, after which nobody is there to answer a question.
    pub fn must_exit(&self) -> bool {
        self.must_exit
    }

    /// Abandons `work` at the next signal.
    pub async fn interrupt<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            () = self.next() => Err(Interrupted.into()),
        }
    }
}

//! The signals that ask `bh` to stop.

use std::process::Command;

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The error of work that was abandoned because of a signal.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

pub struct Signals {
    ctrl_c: Signal,
    terminate: Signal,
    /// `None` when hang-ups stay ignored.
    hangup: Option<Signal>,
    must_exit: bool,
    are_ignored: bool,
}

impl Signals {
    /// From here on these signals no longer end the process by themselves.
    pub fn listen() -> Result<Self> {
        Self::with_hangup(Some(listen_for(SignalKind::hangup())?))
    }

    /// Like `listen`, but if hang-ups are ignored, as under `nohup`, they stay so.
    pub fn listen_unless_nohup() -> Result<Self> {
        if is_hangup_ignored() { Self::with_hangup(None) } else { Self::listen() }
    }

    fn with_hangup(hangup: Option<Signal>) -> Result<Self> {
        let ctrl_c = listen_for(SignalKind::interrupt())?;
        let terminate = listen_for(SignalKind::terminate())?;
        Ok(Self { ctrl_c, terminate, hangup, must_exit: false, are_ignored: false })
    }

    /// Waits for the next signal.
    pub async fn next(&mut self) {
        if self.are_ignored {
            return std::future::pending().await;
        }
        tokio::select! {
            biased;
            _ = self.ctrl_c.recv() => {}
            _ = self.terminate.recv() => self.must_exit = true,
            Some(_) = OptionFuture::from(self.hangup.as_mut().map(Signal::recv)) => self.must_exit = true,
        }
    }

    /// Drops a waiting Ctrl-C. One that was pressed while something was stopping must not cancel what comes next.
    pub fn forget_ctrl_c(&mut self) {
        self.ctrl_c.recv().now_or_never();
    }

    /// From here on, only SIGKILL stops the work.
    pub fn ignore(&mut self) {
        self.are_ignored = true;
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

fn listen_for(kind: SignalKind) -> Result<Signal> {
    signal(kind).context("listen for signals")
}

/// Safe Rust cannot ask this on every system. A child inherits an ignored signal, so one is asked to hang itself up.
fn is_hangup_ignored() -> bool {
    let child = Command::new("/bin/sh").args(["-c", "kill -s HUP $$"]).env_clear().output();
    child.is_ok_and(|child| child.status.success())
}

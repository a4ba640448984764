//! The signals that ask `bh` to stop.

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::report::Failure;

pub struct Signals {
    /// Ctrl-C first.
    listeners: [Signal; 3],
    must_exit: bool,
}

impl Signals {
    /// From here on these signals no longer end the process by themselves.
    pub fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).context("listen for signals");
        let listeners =
            [listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?, listen(SignalKind::hangup())?];
        Ok(Self { listeners, must_exit: false })
    }

    pub async fn next(&mut self) {
        let (_, which, _) =
            futures::future::select_all(self.listeners.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
        self.must_exit |= which > 0;
    }

    /// An impatient second Ctrl-C, pressed while something was stopping, must not cancel what comes next.
    pub fn forget_ctrl_c(&mut self) {
        let _ = futures::FutureExt::now_or_never(self.listeners[0].recv());
    }

    /// Whether a signal other than Ctrl-C came, after which nobody is there to be asked anything.
    pub fn must_exit(&self) -> bool {
        self.must_exit
    }

    /// Abandons `work` at the next signal.
    pub async fn interrupt<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            () = self.next() => Err(Failure::interrupted().into()),
        }
    }
}

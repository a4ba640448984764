//! The processes of one turn, which can be paused, interrupted and killed.

use std::convert::Infallible;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::shared::text::shorten;

/// How long an interrupted agent has to report what it spent, before it is killed.
const INTERRUPT_GRACE: Duration = Duration::from_secs(3);
const MAX_STDERR_CHARS: usize = 2000;
pub const PIPES_EXIST: &str = "the child was started with three pipes";

pub struct TurnControls {
    pub interrupt: CancellationToken,
    pub paused: watch::Receiver<bool>,
}

pub async fn read_stderr(mut stderr: ChildStderr) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = stderr.read_to_end(&mut bytes).await {
        tracing::warn!(%error, "agent: stderr broke off");
    }
    shorten(String::from_utf8_lossy(&bytes).trim(), MAX_STDERR_CHARS)
}

/// The built-in agent and its MCP server, or the host of another agent.
///
/// Dropping this kills them, however the turn ends.
///
/// A signal fails only when its process has already ended, so those failures are ignored.
pub struct ProcessGroup {
    leader: Pid,
}

impl ProcessGroup {
    pub fn of(child: &Child) -> Option<Self> {
        let leader = Pid::from_raw(child.id()?.try_into().ok()?)?;
        Some(Self { leader })
    }

    /// Pauses and resumes the agent until it is interrupted, then stops it.
    pub async fn obey(&self, controls: TurnControls) -> Infallible {
        controls.interrupt.run_until_cancelled(self.follow_pauses(controls.paused)).await;
        self.stop().await
    }

    /// Interrupts the agent, and kills it if it has not ended soon after.
    pub async fn stop(&self) -> Infallible {
        // Claude Code reports what it spent after SIGINT, and after no other signal.
        self.signal_leader(Signal::INT);
        tokio::time::sleep(INTERRUPT_GRACE).await;
        self.kill();
        std::future::pending().await
    }

    /// Only the agent is paused, since only it spends. A tool call that is under way can still finish.
    async fn follow_pauses(&self, mut paused: watch::Receiver<bool>) {
        while paused.changed().await.is_ok() {
            let signal = if *paused.borrow() { Signal::STOP } else { Signal::CONT };
            self.signal_leader(signal);
        }
    }

    fn signal_leader(&self, signal: Signal) {
        let _ = kill_process(self.leader, signal);
    }

    pub fn kill(&self) {
        let _ = kill_process_group(self.leader, Signal::KILL);
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
    }
}

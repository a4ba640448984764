//! Notices when the operator has gone. An agent must not spend with nobody watching.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::runner::JobRunner;
use crate::shared::link::Link;

/// How long the operator may be silent with nothing in its way.
const MAX_SILENCE: Duration = Duration::from_secs(10);
/// How long the operator may be silent while it is cut off.
const MAX_OUTAGE: Duration = Duration::from_secs(300);
/// After this much silence, the watchdog starts to ask whether the operator is cut off.
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const RETURN_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Returns once the operator has stayed away although it could have come back.
///
/// While the API server or the kubelet is down no operator can come back, so the work is only paused.
pub async fn wait_until_abandoned(link: &Link, runner: &impl JobRunner, pause: &watch::Sender<bool>) {
    let started = Instant::now();
    let silence = || link.last_heard().unwrap_or(started).elapsed();
    let mut last_outage = started;
    loop {
        sleep(CHECK_INTERVAL).await;
        set_paused(pause, silence() > MAX_SILENCE);
        if silence() > SUSPICIOUS_SILENCE && runner.operator_may_be_cut_off().await {
            last_outage = Instant::now();
        }
        let unexplained_silence = silence().min(last_outage.elapsed());
        if unexplained_silence > MAX_SILENCE || silence() > MAX_OUTAGE {
            return;
        }
    }
}

/// Whether the operator is heard again within `limit`.
pub async fn comes_back(link: &Link, limit: Duration) -> bool {
    let last_heard = link.last_heard();
    let heard_again = async {
        while link.last_heard() == last_heard {
            sleep(RETURN_CHECK_INTERVAL).await;
        }
    };
    timeout(limit, heard_again).await.is_ok()
}

/// Only a change is sent, since each value that is sent becomes a signal to the agent.
fn set_paused(pause: &watch::Sender<bool>, paused: bool) {
    if *pause.borrow() == paused {
        return;
    }
    if paused {
        tracing::info!("link: the operator is silent, so the work is paused");
    } else {
        tracing::info!("link: the work goes on");
    }
    pause.send_replace(paused);
}

//! Runs one link's jobs, and ends them when the operator is gone: an agent must not spend with nobody watching.

use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::jobs;
use super::jobs::Controls;
use crate::pod::sandbox::Sandboxes;
use crate::shared::kube::Select;
use crate::shared::link::protocol::{Open, Reply, Request};
use crate::shared::link::{Incoming, Link};
use crate::shared::untyped::claims::release_session;
use crate::shared::untyped::kinds;

/// How long the operator may be silent while the API server, which carries its connection, is up.
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

pub async fn supervise(link: Link, sandboxes: Sandboxes, open: &Open, shutdown: &CancellationToken) {
    let ((pause, paused), stop) = (watch::channel(false), Notify::new());
    let gone_for_good = async {
        loop {
            abandoned(&link, &sandboxes, &pause).await;
            stop.notify_one();
            if !(open.holds_work && comes_back(&link, Duration::from_secs(sandboxes.config.limits.lease_seconds)).await)
            {
                return;
            }
        }
    };
    let (closed, keep) = tokio::select! {
        keep = run_jobs(&link, &sandboxes, paused, &stop) => (true, keep),
        () = gone_for_good => (false, open.keep),
        () = shutdown.cancelled() => (false, open.keep || open.holds_work),
    };
    let released = match sandboxes.kube() {
        _ if keep => Ok(Vec::new()),
        Ok(kube) => release_session(kube, &sandboxes.config.namespace, &sandboxes.session.id).await,
        Err(error) => Err(error),
    };
    if closed {
        link.send(&Reply::Closed(released.map_err(|error| format!("{error:#}"))));
    }
}

/// Returns, with whether to keep the claims, when the operator closes the link. Dropping a job kills its processes.
async fn run_jobs(link: &Link, sandboxes: &Sandboxes, paused: watch::Receiver<bool>, stop: &Notify) -> bool {
    let mut running: Option<BoxFuture<'_, Reply>> = None;
    let (mut data, mut interrupt) = (None, CancellationToken::new());
    loop {
        let incoming = tokio::select! {
            incoming = link.receive() => incoming,
            () = stop.notified() => {
                if running.take().is_some() {
                    link.send(&Reply::Failed("the brain heard nothing from this machine for too long, and stopped the work".into()));
                }
                continue;
            }
            Some(reply) = OptionFuture::from(running.as_mut()) => {
                (running, data) = (None, None);
                link.send(&reply);
                continue;
            }
        };
        match incoming {
            Ok(Incoming::Message(Request::Start(job))) => {
                let (sender, input) = mpsc::unbounded_channel();
                (data, interrupt) = (Some(sender), CancellationToken::new());
                let controls = Controls { input, interrupt: interrupt.clone(), paused: paused.clone() };
                running = Some(jobs::run(job, link, sandboxes, controls).boxed());
            }
            Ok(Incoming::Data(chunk)) => drop(data.as_ref().map(|data| data.send(chunk))),
            Ok(Incoming::Diagnostics(_)) => {}
            Ok(Incoming::Message(Request::EndOfData)) => data = None,
            Ok(Incoming::Message(Request::Interrupt)) => interrupt.cancel(),
            Ok(Incoming::Message(Request::Close { keep })) => return keep,
            Err(error) => link.send(&Reply::Failed(format!("the request is not understood: {error}"))),
        }
    }
}

/// Returns once the operator has stayed away. While the API server is down it cannot come back, so the agent is paused instead.
async fn abandoned(link: &Link, sandboxes: &Sandboxes, pause: &watch::Sender<bool>) {
    let opened = Instant::now();
    let mut last_outage = opened;
    loop {
        sleep(Duration::from_millis(500)).await;
        let silence = link.heard().unwrap_or(opened).elapsed();
        pause.send_if_modified(|paused| std::mem::replace(paused, silence > PATIENCE) != *paused);
        if silence > Duration::from_secs(2) && !api_answers(sandboxes).await {
            last_outage = Instant::now();
        }
        let silence = link.heard().unwrap_or(opened).elapsed();
        if silence.min(last_outage.elapsed()) > PATIENCE || silence > LONGEST_OUTAGE {
            return;
        }
    }
}

async fn comes_back(link: &Link, within: Duration) -> bool {
    let last = link.heard();
    let heard_again = async {
        while link.heard() == last {
            sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(within, heard_again).await.is_ok()
}

async fn api_answers(sandboxes: &Sandboxes) -> bool {
    let Ok(kube) = sandboxes.kube() else { return false };
    let (kube, selector) =
        (kube.with_timeout(Duration::from_secs(2)), crate::shared::names::session_selector(&sandboxes.session.id));
    kube.list_metadata(kinds::CLAIM, &sandboxes.config.namespace, Select::Labels(&selector)).await.is_ok()
}

//! Keeps a hold alive in the background, and sends its session as that changes.

use anyhow::Result;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::hold::Hold;
use crate::operator::session::TakenOver;
use crate::operator::store::bucket::SEND_INTERVAL;
use crate::operator::ui::Printer;
use crate::shared::text::causes;

type Reply = oneshot::Sender<Result<()>>;

pub struct Keeper {
    requests: mpsc::UnboundedReceiver<Reply>,
    release: CancellationToken,
    printer: Printer,
}

#[derive(Clone)]
pub struct KeeperHandle(mpsc::UnboundedSender<Reply>);

impl Keeper {
    /// The keeper lets go of its hold once `release` is cancelled.
    pub fn new(release: &CancellationToken, printer: &Printer) -> (Self, KeeperHandle) {
        let (sender, requests) = mpsc::unbounded_channel();
        (Self { requests, release: release.clone(), printer: printer.clone() }, KeeperHandle(sender))
    }

    pub async fn keep(mut self, mut hold: Hold) -> Result<()> {
        let mut has_warned = false;
        let mut request: Option<Reply> = None;
        while !self.release.is_cancelled() {
            let sent = hold.send().await;
            match &sent {
                Ok(()) => {}
                Err(error) if error.is::<TakenOver>() => return sent,
                Err(error) => tracing::info!(error = causes(error.as_ref()), "store: the session was not sent"),
            }
            if let Some(reply) = request {
                // Whoever has asked may have been interrupted.
                let _ = reply.send(sent);
            }
            if hold.may_have_lapsed() && !has_warned {
                let name = &hold.place().name;
                self.printer.warn(format!("the hold on {name} was not renewed, so another machine could take it"));
            }
            has_warned = hold.may_have_lapsed();
            request = self.pause().await;
        }
        hold.release().await
    }

    /// A request to send cuts the pause short.
    async fn pause(&mut self) -> Option<Reply> {
        tokio::select! {
            Some(reply) = self.requests.recv() => Some(reply),
            () = self.release.cancelled() => None,
            () = sleep(SEND_INTERVAL) => None,
        }
    }
}

impl KeeperHandle {
    /// Returns once the bucket has the session as it is saved now.
    pub async fn send_now(&self) -> Result<()> {
        let (reply, sent) = oneshot::channel();
        // A keeper ends early only if it has lost its session.
        self.0.send(reply).map_err(|_| TakenOver)?;
        sent.await.map_err(|_| TakenOver)?
    }
}

//! Greets the brain, and carries a link over one connection after another.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use backon::{ConstantBuilder, Retryable};
use jiff::{SignedDuration, Timestamp};
use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::transport::{Channel, Transport};
use crate::operator::ui::Failure;
use crate::shared::link::Link;
use crate::shared::link::greeting::{self, AgentAnswer, Hello, LinkId, LinkOptions, RoleAnswer, Welcome};
use crate::shared::link::protocol::VERSION;
use crate::shared::text::{causes, shorten};

const GREETING_TIMEOUT: Duration = Duration::from_secs(20);
const END_REASON_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_SHOWN_GREETING_CHARS: usize = 200;
const RECONNECT_FOR: Duration = Duration::from_secs(300);
/// A call that hangs must not use up the few seconds that the brain waits for a silent operator.
const RECONNECT_CALL_TIMEOUT: Duration = Duration::from_secs(5);
const RECONNECT_BACKOFF: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(300)).without_max_times();

/// A link that the brain has accepted, and the task that keeps it connected.
pub struct CarriedLink {
    pub link: Link,
    /// The cluster's clock minus this machine's.
    pub clock_skew: SignedDuration,
    /// `None` if the brain is too old to know of roles.
    pub role: Option<RoleAnswer>,
    /// `None` if the link names no agent, or the brain is too old to know of any.
    pub agent: Option<AgentAnswer>,
    pub shares_history: bool,
    /// Holds the reason once the link is lost for good.
    lost: watch::Receiver<Option<String>>,
    _carrier: AbortOnDropHandle<()>,
}

/// Tells a task how long the brain has been silent on a link.
pub struct Silence {
    link: Link,
    lost: watch::Receiver<Option<String>>,
}

impl Silence {
    /// This is `None` once the link is lost for good.
    pub fn so_far(&self) -> Option<Duration> {
        if self.lost.borrow().is_some() {
            return None;
        }
        Some(self.link.last_heard().map_or(Duration::ZERO, |heard| heard.elapsed()))
    }
}

#[derive(Debug, thiserror::Error)]
enum ReconnectError {
    #[error("{0}")]
    Refused(String),
    #[error("the brain's pod was deleted")]
    BrainGone,
    #[error(transparent)]
    Unreachable(anyhow::Error),
}

impl CarriedLink {
    pub async fn open(transport: impl Transport, options: LinkOptions) -> Result<Self> {
        let id = LinkId::random();
        let hello = Hello { protocol: VERSION, link: id.clone(), open: Some(options) };
        let (channel, welcome) = greet(transport.dial(None).await?, &hello).await?;
        if let Some(refusal) = welcome.refusal {
            bail!("the brain refused the session: {refusal}");
        }
        let clock_skew = welcome.now.map_or(SignedDuration::ZERO, |now| now.duration_since(Timestamp::now()));
        let link = Link::default();
        let (report_loss, lost) = watch::channel(None);
        let carried = carry(link.clone(), id, transport, channel);
        let carrier = tokio::spawn(async move {
            report_loss.send_replace(Some(causes(&carried.await)));
        });
        Ok(Self {
            link,
            clock_skew,
            role: welcome.role,
            agent: welcome.agent,
            shares_history: welcome.shares_history,
            lost,
            _carrier: AbortOnDropHandle::new(carrier),
        })
    }

    pub fn silence(&self) -> Silence {
        Silence { link: self.link.clone(), lost: self.lost.clone() }
    }

    pub fn is_lost(&self) -> bool {
        self.lost.borrow().is_some()
    }

    /// Waits until the link is lost for good, and says why.
    pub async fn lost(&self) -> String {
        let mut lost = self.lost.clone();
        let reason = lost.wait_for(Option::is_some).await;
        reason.ok().and_then(|reason| reason.clone()).unwrap_or_default()
    }
}

pub fn other_protocol(version: &str, protocol: impl Display) -> Failure {
    let ours = env!("CARGO_PKG_VERSION");
    let message = format!(
        "the brain's bh ({version}) speaks protocol {protocol}, but this bh ({ours}) speaks protocol {VERSION}"
    );
    Failure::failed(message).hint("use the bh that made BRAIN_IMAGE, or run `bh setup` with an image made by this one")
}

async fn greet<C: Channel>(mut channel: C, hello: &Hello) -> Result<(C, Welcome)> {
    let answer = timeout(GREETING_TIMEOUT, exchange_lines(&mut channel, hello)).await;
    let line = answer.context("the brain does not answer")??;
    let Ok(welcome) = serde_json::from_str::<Welcome>(&line) else {
        let reason = timeout(END_REASON_TIMEOUT, channel.end_reason()).await.unwrap_or_default();
        bail!("the brain gave no greeting: {} {reason}", shorten(line.trim(), MAX_SHOWN_GREETING_CHARS));
    };
    if welcome.protocol != VERSION {
        bail!(other_protocol(&welcome.version, welcome.protocol));
    }
    Ok((channel, welcome))
}

/// The answer is read a byte at a time, from memory, because frames follow it at once and must stay in the pipe.
async fn exchange_lines(channel: &mut impl Channel, hello: &Hello) -> io::Result<String> {
    let (mut reader, mut writer) = channel.pipes();
    greeting::send(&mut writer, hello).await?;
    let mut line = Vec::new();
    let mut byte = [0];
    while reader.read(&mut byte).await? > 0 && byte != *b"\n" {
        line.extend(byte);
    }
    Ok(String::from_utf8_lossy(&line).into_owned())
}

/// Carries the link for as long as the brain can be reached, and returns why it no longer can.
async fn carry<T: Transport>(link: Link, id: LinkId, transport: T, mut channel: T::Channel) -> ReconnectError {
    let hello = Hello { protocol: VERSION, link: id, open: None };
    loop {
        let (reader, writer) = channel.pipes();
        let error = link.carry(reader, writer).await;
        drop(channel);
        tracing::info!(%error, "link: the connection to the brain broke; reconnecting");
        channel = match reconnect(&transport, &hello).await {
            Ok(channel) => channel,
            Err(error) => {
                tracing::info!(error = causes(&error), "link: giving up");
                return error;
            }
        };
        tracing::info!("link: reconnected to the brain");
    }
}

async fn reconnect<T: Transport>(transport: &T, hello: &Hello) -> Result<T::Channel, ReconnectError> {
    let deadline = Instant::now() + RECONNECT_FOR;
    (|| reconnect_once(transport, hello))
        .retry(RECONNECT_BACKOFF)
        .when(|error| matches!(error, ReconnectError::Unreachable(_)) && Instant::now() < deadline)
        .notify(|error, _| tracing::info!(error = causes(error), "link: cannot reconnect yet"))
        .await
}

async fn reconnect_once<T: Transport>(transport: &T, hello: &Hello) -> Result<T::Channel, ReconnectError> {
    let attempt = async { greet(transport.dial(Some(RECONNECT_CALL_TIMEOUT)).await?, hello).await };
    let error = match attempt.await {
        Ok((_, Welcome { refusal: Some(refusal), .. })) => return Err(ReconnectError::Refused(refusal)),
        Ok((channel, _)) => return Ok(channel),
        Err(error) => error,
    };
    if transport.is_gone(RECONNECT_CALL_TIMEOUT).await {
        Err(ReconnectError::BrainGone)
    } else {
        Err(ReconnectError::Unreachable(error))
    }
}

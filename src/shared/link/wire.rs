//! An ordered, two-way stream of messages and data that outlives the connections which carry it.
//!
//! It runs over `exec`, which breaks whenever the API server restarts. So each side numbers its frames, keeps them until
//! they are acknowledged, and repeats them on the next connection. Data needs credit from the receiver, so the
//! connection is always read: heartbeats and interrupts never queue behind a slow consumer.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::{Instant, timeout};

pub const CHUNK: usize = 64 * 1024;
const WINDOW: usize = 32;
const MAX_FRAME: usize = 32 << 20;
const HEARTBEAT: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(6);

const PING: u8 = 0;
const MESSAGE: u8 = 1;
const CREDIT: u8 = 2;
const DATA: u8 = 3;
const DIAGNOSTICS: u8 = 4;

#[derive(Default)]
struct State {
    /// Frames from number `acknowledged` on.
    unacknowledged: VecDeque<(u8, Bytes)>,
    acknowledged: u64,
    received: u64,
    heard: Option<Instant>,
}

struct Shared {
    state: Mutex<State>,
    queued: Notify,
    credit: Semaphore,
    arrivals: mpsc::UnboundedSender<(u8, Bytes)>,
    inbox: tokio::sync::Mutex<mpsc::UnboundedReceiver<(u8, Bytes)>>,
}

#[derive(Clone)]
pub struct Link(Arc<Shared>);

/// Received data. Dropping it lets the other side send more.
pub struct Chunk {
    pub bytes: Bytes,
    link: Link,
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.link.queue(CREDIT, Bytes::new());
    }
}

pub enum Incoming<M> {
    Message(M),
    Data(Chunk),
    /// A command's stderr.
    Diagnostics(Chunk),
}

impl Default for Link {
    fn default() -> Self {
        let (arrivals, inbox) = mpsc::unbounded_channel();
        Self(Arc::new(Shared {
            state: Mutex::default(),
            queued: Notify::new(),
            credit: Semaphore::new(WINDOW),
            arrivals,
            inbox: inbox.into(),
        }))
    }
}

impl Link {
    fn queue(&self, kind: u8, payload: Bytes) {
        self.0.state.lock().unwrap().unacknowledged.push_back((kind, payload));
        self.0.queued.notify_waiters();
    }

    pub fn send(&self, message: &impl Serialize) {
        self.queue(MESSAGE, serde_json::to_vec(message).expect("messages serialise").into());
    }

    async fn send_bulk(&self, kind: u8, mut bytes: Bytes) {
        while !bytes.is_empty() {
            self.0.credit.acquire().await.expect("the semaphore is never closed").forget();
            self.queue(kind, bytes.split_to(bytes.len().min(CHUNK)));
        }
    }

    pub async fn send_data(&self, bytes: Bytes) {
        self.send_bulk(DATA, bytes).await;
    }

    pub async fn send_diagnostics(&self, bytes: Bytes) {
        self.send_bulk(DIAGNOSTICS, bytes).await;
    }

    /// Sends all that `reader` gives as data.
    pub async fn send_all(&self, mut reader: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        loop {
            match reader.read(&mut buffer).await? {
                0 => return Ok(()),
                length => self.send_data(Bytes::copy_from_slice(&buffer[..length])).await,
            }
        }
    }

    pub async fn receive<M: DeserializeOwned>(&self) -> serde_json::Result<Incoming<M>> {
        let (kind, bytes) = self.0.inbox.lock().await.recv().await.expect("the link holds a sender");
        Ok(match kind {
            DATA => Incoming::Data(Chunk { bytes, link: self.clone() }),
            DIAGNOSTICS => Incoming::Diagnostics(Chunk { bytes, link: self.clone() }),
            _ => Incoming::Message(serde_json::from_slice(&bytes)?),
        })
    }

    /// When the other side last said anything.
    pub fn heard(&self) -> Option<Instant> {
        self.0.state.lock().unwrap().heard
    }

    /// Carries the link over one connection until that fails or falls silent.
    pub async fn carry(&self, reader: impl AsyncRead + Unpin, writer: impl AsyncWrite + Unpin) -> io::Error {
        let ended = tokio::select! {
            ended = self.read(BufReader::with_capacity(CHUNK, reader)) => ended,
            ended = self.write(BufWriter::with_capacity(CHUNK, writer)) => ended,
        };
        match ended {
            Err(error) => error,
        }
    }

    async fn read(&self, mut reader: impl AsyncRead + Unpin) -> io::Result<std::convert::Infallible> {
        loop {
            let header = async {
                io::Result::Ok((
                    reader.read_u8().await?,
                    reader.read_u64().await?,
                    reader.read_u64().await?,
                    reader.read_u32().await?,
                ))
            };
            let (kind, number, acknowledged, length) = timeout(SILENCE, header).await??;
            if length as usize > MAX_FRAME {
                return Err(io::Error::other("a frame is too large"));
            }
            let (mut payload, mut filled) = (vec![0; length as usize], 0);
            while filled < payload.len() {
                match timeout(SILENCE, reader.read(&mut payload[filled..])).await?? {
                    0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                    more => filled += more,
                }
                self.0.state.lock().unwrap().heard = Some(Instant::now());
            }
            self.accept(kind, number, acknowledged, payload.into());
        }
    }

    fn accept(&self, kind: u8, number: u64, acknowledged: u64, payload: Bytes) {
        let mut state = self.0.state.lock().unwrap();
        state.heard = Some(Instant::now());
        while state.acknowledged < acknowledged && state.unacknowledged.pop_front().is_some() {
            state.acknowledged += 1;
        }
        if kind == PING || number != state.received {
            return;
        }
        state.received += 1;
        if kind == CREDIT {
            self.0.credit.add_permits(1);
        } else {
            let _ = self.0.arrivals.send((kind, payload));
        }
    }

    async fn write(&self, mut writer: impl AsyncWrite + Unpin) -> io::Result<std::convert::Infallible> {
        let (mut number, mut ping_due) = (0, true);
        loop {
            let queued = self.0.queued.notified();
            let (frame, received) = {
                let state = self.0.state.lock().unwrap();
                number = state.acknowledged.max(number);
                (state.unacknowledged.get((number - state.acknowledged) as usize).cloned(), state.received)
            };
            let Some((kind, payload)) = frame.or_else(|| ping_due.then(|| (PING, Bytes::new()))) else {
                writer.flush().await?;
                ping_due = timeout(HEARTBEAT, queued).await.is_err();
                continue;
            };
            let header =
                [&[kind][..], &number.to_be_bytes(), &received.to_be_bytes(), &(payload.len() as u32).to_be_bytes()]
                    .concat();
            writer.write_all(&header).await?;
            writer.write_all(&payload).await?;
            number += u64::from(kind != PING);
            ping_due = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn everything_arrives_once_and_in_order_across_broken_connections() {
        let (near, far) = (Link::default(), Link::default());
        let mut rng = fastrand::Rng::with_seed(1);
        let flaky = async {
            loop {
                let (a, b) = tokio::io::duplex(64);
                let ((a_in, a_out), (b_in, b_out)) = (tokio::io::split(a), tokio::io::split(b));
                tokio::select! {
                    _ = near.carry(a_in.take(rng.u64(1..3000)), a_out) => {}
                    _ = far.carry(b_in.take(rng.u64(1..3000)), b_out) => {}
                }
            }
        };
        let send = async {
            for n in 0..500u32 {
                near.send(&n);
                near.send_data(n.to_string().into()).await;
            }
        };
        let receive = async {
            for n in 0..500u32 {
                assert!(matches!(far.receive::<u32>().await.unwrap(), Incoming::Message(got) if got == n));
                assert!(
                    matches!(far.receive::<u32>().await.unwrap(), Incoming::Data(chunk) if chunk.bytes == n.to_string())
                );
            }
        };
        tokio::select! {
            () = flaky => {}
            _ = async { tokio::join!(send, receive) } => {}
        }
    }

    #[tokio::test]
    async fn data_waits_for_credit() {
        let link = Link::default();
        let too_much = link.send_data(vec![0; CHUNK * (WINDOW + 1)].into());
        assert!(futures::FutureExt::now_or_never(too_much).is_none());
        assert_eq!(link.0.state.lock().unwrap().unacknowledged.len(), WINDOW);
    }
}

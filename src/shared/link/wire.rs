//! An ordered, two-way stream of messages and data that outlives the connections which carry it.
//!
//! A link runs over `exec`, which breaks whenever the API server restarts. So each side numbers its frames, keeps them
//! until they are acknowledged, and repeats them on the next connection. Data needs credit from the receiver, so the
//! connection is always read: heartbeats and interrupts never queue behind a slow consumer.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::{Instant, timeout};

use super::frame::{Frame, FrameKind, Header};

#[cfg(test)]
mod tests;

/// The most data that one frame carries.
pub const CHUNK_BYTES: usize = 64 * 1024;
/// How many frames of data may be on their way or unconsumed.
const WINDOW_FRAMES: usize = 32;
const MAX_PAYLOAD_BYTES: u32 = 32 << 20;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A connection that gives nothing for this long counts as broken.
const MAX_SILENCE: Duration = Duration::from_secs(6);

/// One end of a link. Its clones are the same end.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    frame_queued: Notify,
    credit: Semaphore,
    inbox_sender: mpsc::UnboundedSender<Frame>,
    inbox: tokio::sync::Mutex<mpsc::UnboundedReceiver<Frame>>,
}

#[derive(Default)]
struct State {
    /// Our frames from number `acknowledged` on.
    unacknowledged: VecDeque<Frame>,
    /// How many of our frames the other side has received.
    acknowledged: u64,
    /// How many of the other side's frames we have received.
    received: u64,
    last_heard: Option<Instant>,
}

pub enum Incoming<M> {
    Message(M),
    Data(Chunk),
}

/// Which of a job's streams some data belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// The job's input or output, depending on the direction.
    Main,
    Stderr,
}

/// Received data. Dropping it lets the other side send more.
pub struct Chunk {
    pub stream: Stream,
    pub bytes: Bytes,
    link: Link,
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.link.queue(Frame::empty(FrameKind::Credit));
    }
}

impl Default for Link {
    fn default() -> Self {
        let (inbox_sender, inbox) = mpsc::unbounded_channel();
        Self(Arc::new(Shared {
            state: Mutex::default(),
            frame_queued: Notify::new(),
            credit: Semaphore::new(WINDOW_FRAMES),
            inbox_sender,
            inbox: inbox.into(),
        }))
    }
}

impl Link {
    pub fn send(&self, message: &impl Serialize) {
        let payload = serde_json::to_vec(message).expect("a message is plain data");
        self.queue(Frame { kind: FrameKind::Message, payload: payload.into() });
    }

    /// Sends data, and waits whenever the other side has yet to consume what it has.
    pub async fn send_data(&self, stream: Stream, mut bytes: Bytes) {
        let kind = match stream {
            Stream::Main => FrameKind::Data,
            Stream::Stderr => FrameKind::Stderr,
        };
        while !bytes.is_empty() {
            self.0.credit.acquire().await.expect("the semaphore is never closed").forget();
            let payload = bytes.split_to(bytes.len().min(CHUNK_BYTES));
            self.queue(Frame { kind, payload });
        }
    }

    /// Sends all that `reader` gives as the main stream.
    pub async fn send_all(&self, mut reader: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            match reader.read(&mut buffer).await? {
                0 => return Ok(()),
                length => self.send_data(Stream::Main, Bytes::copy_from_slice(&buffer[..length])).await,
            }
        }
    }

    /// Waits for the next message or data. Nothing is lost if the wait is cancelled.
    pub async fn receive<M: DeserializeOwned>(&self) -> serde_json::Result<Incoming<M>> {
        let frame = self.0.inbox.lock().await.recv().await.expect("the link holds a sender");
        let stream = match frame.kind {
            FrameKind::Data => Stream::Main,
            FrameKind::Stderr => Stream::Stderr,
            _ => return serde_json::from_slice(&frame.payload).map(Incoming::Message),
        };
        Ok(Incoming::Data(Chunk { stream, bytes: frame.payload, link: self.clone() }))
    }

    /// When the other side last sent anything, a heartbeat included.
    pub fn last_heard(&self) -> Option<Instant> {
        self.state().last_heard
    }

    /// Carries the link over one connection until that fails or falls silent, and returns the reason.
    pub async fn carry(&self, reader: impl AsyncRead + Unpin, writer: impl AsyncWrite + Unpin) -> io::Error {
        let Err(error) = tokio::select! {
            ended = self.read_frames(BufReader::with_capacity(CHUNK_BYTES, reader)) => ended,
            ended = self.write_frames(BufWriter::with_capacity(CHUNK_BYTES, writer)) => ended,
        };
        error
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("nothing panics while it holds the link's state")
    }

    fn queue(&self, frame: Frame) {
        self.state().unacknowledged.push_back(frame);
        self.0.frame_queued.notify_waiters();
    }

    async fn read_frames(&self, mut reader: impl AsyncRead + Unpin) -> io::Result<Infallible> {
        loop {
            let mut header = [0; Header::BYTES];
            timeout(MAX_SILENCE, reader.read_exact(&mut header)).await??;
            let header = Header::decode(header);
            if header.payload_bytes > MAX_PAYLOAD_BYTES {
                return Err(io::Error::other("a frame is too large"));
            }
            let payload = self.read_payload(&mut reader, header.payload_bytes as usize).await?;
            self.accept(header, payload);
        }
    }

    /// A large frame on a slow connection is not silence, so each piece of it counts as a sign of life.
    async fn read_payload(&self, mut reader: impl AsyncRead + Unpin, length: usize) -> io::Result<Bytes> {
        let mut payload = vec![0; length];
        let mut filled = 0;
        while filled < length {
            match timeout(MAX_SILENCE, reader.read(&mut payload[filled..])).await?? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                more => filled += more,
            }
            self.state().last_heard = Some(Instant::now());
        }
        Ok(payload.into())
    }

    fn accept(&self, header: Header, payload: Bytes) {
        let mut state = self.state();
        state.last_heard = Some(Instant::now());
        while state.acknowledged < header.acknowledged && state.unacknowledged.pop_front().is_some() {
            state.acknowledged += 1;
        }
        // A new connection repeats frames that may have arrived over the old one.
        let is_next = header.number == state.received;
        if header.kind == FrameKind::Ping || !is_next {
            return;
        }
        state.received += 1;
        if header.kind == FrameKind::Credit {
            self.0.credit.add_permits(1);
        } else {
            let frame = Frame { kind: header.kind, payload };
            self.0.inbox_sender.send(frame).expect("the link holds the receiver");
        }
    }

    async fn write_frames(&self, mut writer: impl AsyncWrite + Unpin) -> io::Result<Infallible> {
        let mut number = 0;
        // The first frame goes out at once, to tell the other side what it need not repeat.
        let mut ping_is_due = true;
        loop {
            // The wait is registered before the queue is read, so that no frame can slip in between.
            let frame_queued = self.0.frame_queued.notified();
            if let Some((found_number, frame)) = self.first_unacknowledged_from(number) {
                self.write_frame(&mut writer, found_number, frame).await?;
                number = found_number + 1;
                ping_is_due = false;
            } else if ping_is_due {
                self.write_frame(&mut writer, number, Frame::empty(FrameKind::Ping)).await?;
                ping_is_due = false;
            } else {
                writer.flush().await?;
                ping_is_due = timeout(HEARTBEAT_INTERVAL, frame_queued).await.is_err();
            }
        }
    }

    /// The first frame from `number` on that the other side is not known to have, with its number.
    fn first_unacknowledged_from(&self, number: u64) -> Option<(u64, Frame)> {
        let state = self.state();
        let number = number.max(state.acknowledged);
        let frame = state.unacknowledged.get((number - state.acknowledged) as usize)?;
        Some((number, frame.clone()))
    }

    async fn write_frame(&self, mut writer: impl AsyncWrite + Unpin, number: u64, frame: Frame) -> io::Result<()> {
        let acknowledged = self.state().received;
        let header = Header { kind: frame.kind, number, acknowledged, payload_bytes: frame.payload.len() as u32 };
        writer.write_all(&header.encode()).await?;
        writer.write_all(&frame.payload).await
    }
}

//! The brain's end of a tunnel. The other end may be hostile, and can then stall or end only this tunnel.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, join};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::io::InspectReader;

use super::frame::{
    self, ConnectionId, HEADER_BYTES, Header, MAX_CONNECTIONS, MAX_DATA_BYTES, WINDOW_TO_BRAIN, WINDOW_TO_SANDBOX,
};

/// How many frames wait for the relay before their connections have to.
pub const QUEUED_FRAMES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum TunnelError {
    #[error("the relay has ended")]
    Ended(#[from] io::Error),
    #[error("the relay has broken the tunnel's rules: {0}")]
    Violation(&'static str),
}

/// A connection that a program in the sandbox has made.
pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Connection for T {}

pub struct Tunnel {
    /// The relay listens on this port of the sandbox's loopback.
    pub port: u16,
    from_relay: Box<dyn AsyncRead + Send + Unpin>,
    to_relay: mpsc::Sender<Bytes>,
    open: Arc<OpenConnections>,
    tasks: JoinSet<()>,
}

#[derive(Default)]
struct OpenConnections(Mutex<HashMap<ConnectionId, Inlet>>);

/// Where the relay's frames for one connection go.
#[derive(Clone)]
struct Inlet {
    /// The pipe holds one window, so a relay that keeps to its credit never has to wait for it.
    data: Arc<tokio::sync::Mutex<DuplexStream>>,
    credit: Arc<Semaphore>,
}

/// What one connection sends to the relay.
struct Outlet {
    id: ConnectionId,
    to_relay: mpsc::Sender<Bytes>,
    credit: Arc<Semaphore>,
}

impl Tunnel {
    /// Waits until the relay listens.
    pub async fn open(
        mut from_relay: impl AsyncRead + Send + Unpin + 'static,
        to_relay: mpsc::Sender<Bytes>,
    ) -> Result<Self, TunnelError> {
        let Header::Listening { port } = read_header(&mut from_relay).await? else {
            return Err(TunnelError::Violation("it did not start with its port"));
        };
        Ok(Self { port, from_relay: Box::new(from_relay), to_relay, open: Arc::default(), tasks: JoinSet::new() })
    }

    /// Has `serve` serve each connection, until the tunnel ends. That ends every connection.
    pub async fn run<Served>(mut self, serve: impl Fn(Box<dyn Connection>) -> Served) -> TunnelError
    where
        Served: Future<Output = ()> + Send + 'static,
    {
        loop {
            if let Err(error) = self.take_frame(&serve).await {
                return error;
            }
        }
    }

    /// A frame can cross the brain's `Close`, so one for a connection that is not open is dropped.
    async fn take_frame<Served>(&mut self, serve: impl Fn(Box<dyn Connection>) -> Served) -> Result<(), TunnelError>
    where
        Served: Future<Output = ()> + Send + 'static,
    {
        match read_header(&mut self.from_relay).await? {
            Header::Listening { .. } => return Err(TunnelError::Violation("it named a second port")),
            Header::Open { id } => self.accept(id, serve)?,
            Header::Data { id, bytes } => {
                let mut data = vec![0; bytes as usize];
                self.from_relay.read_exact(&mut data).await?;
                if let Some(inlet) = self.open.get(id) {
                    // The server may be done with the connection.
                    let _ = inlet.data.lock().await.write_all(&data).await;
                }
            }
            Header::Credit { id, bytes } => {
                if let Some(Inlet { credit, .. }) = self.open.get(id) {
                    if credit.available_permits() + bytes as usize > WINDOW_TO_SANDBOX as usize {
                        return Err(TunnelError::Violation("it gave more credit than a window"));
                    }
                    credit.add_permits(bytes as usize);
                }
            }
            Header::Close { id } => {
                if let Some(inlet) = self.open.get(id) {
                    inlet.credit.close();
                    inlet.data.lock().await.shutdown().await?;
                }
            }
        }
        Ok(())
    }

    fn accept<Served>(
        &mut self,
        id: ConnectionId,
        serve: impl Fn(Box<dyn Connection>) -> Served,
    ) -> Result<(), TunnelError>
    where
        Served: Future<Output = ()> + Send + 'static,
    {
        let (requests_in, requests_out) = duplex(WINDOW_TO_BRAIN as usize);
        let (answers_in, answers_out) = duplex(MAX_DATA_BYTES as usize);
        let credit = Arc::new(Semaphore::new(WINDOW_TO_SANDBOX as usize));
        self.open.insert(id, Inlet { data: Arc::new(requests_in.into()), credit: credit.clone() })?;
        while self.tasks.try_join_next().is_some() {}

        let (count, bytes_read) = watch::channel(0);
        let counted = InspectReader::new(requests_out, move |read| count.send_modify(|total| *total += read.len()));
        let serving = serve(Box::new(join(counted, answers_in)));
        let outlet = Outlet { id, to_relay: self.to_relay.clone(), credit };
        let open = self.open.clone();
        self.tasks.spawn(async move {
            let answer = async {
                tokio::select! {
                    _ = outlet.send_data(answers_out) => {}
                    _ = outlet.give_credit(bytes_read) => {}
                }
            };
            tokio::join!(serving, answer);
            // The connection counts against the limit until its last frame has a place in the queue.
            let place = outlet.to_relay.reserve().await;
            open.remove(id);
            if let Ok(place) = place {
                place.send(encoded(Header::Close { id }));
            }
        });
        Ok(())
    }
}

impl OpenConnections {
    fn get(&self, id: ConnectionId) -> Option<Inlet> {
        self.lock().get(&id).cloned()
    }

    fn insert(&self, id: ConnectionId, inlet: Inlet) -> Result<(), TunnelError> {
        let mut open = self.lock();
        if open.len() == MAX_CONNECTIONS || open.contains_key(&id) {
            return Err(TunnelError::Violation("it opened one connection too many, or one twice"));
        }
        open.insert(id, inlet);
        Ok(())
    }

    fn remove(&self, id: ConnectionId) {
        self.lock().remove(&id);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<ConnectionId, Inlet>> {
        self.0.lock().expect("nothing panics while it holds the connections")
    }
}

impl Outlet {
    /// Passes on what the server writes. This is `None` if the relay has stopped taking it.
    async fn send_data(&self, mut answers: DuplexStream) -> Option<()> {
        let mut buffer = vec![0; MAX_DATA_BYTES as usize];
        while let length @ 1.. = answers.read(&mut buffer).await.ok()? {
            self.credit.acquire_many(length as u32).await.ok()?.forget();
            self.to_relay.send(frame::data_frame(self.id, &buffer[..length]).into()).await.ok()?;
        }
        Some(())
    }

    /// Lets the relay send as much more as the server has read. This ends only if the relay has.
    async fn give_credit(&self, mut bytes_read: watch::Receiver<usize>) -> Option<()> {
        let bytes = WINDOW_TO_BRAIN / 2;
        let mut credited = 0;
        while bytes_read.wait_for(|total| total - credited >= bytes as usize).await.is_ok() {
            self.to_relay.send(encoded(Header::Credit { id: self.id, bytes })).await.ok()?;
            credited += bytes as usize;
        }
        // The server is done with the connection, and its last data has yet to be sent.
        std::future::pending().await
    }
}

async fn read_header(from_relay: &mut (impl AsyncRead + Unpin)) -> Result<Header, TunnelError> {
    let mut header = [0; HEADER_BYTES];
    from_relay.read_exact(&mut header).await?;
    Header::decode(header).ok_or(TunnelError::Violation("a frame is of no known kind, or too long"))
}

fn encoded(header: Header) -> Bytes {
    Bytes::copy_from_slice(&header.encode())
}

//! The two ends of a tunnel together, and the brain's end against a relay that says anything at all.

use std::io::Cursor;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::frame::{self, Header, MAX_CONNECTIONS, MAX_DATA_BYTES, WINDOW_TO_BRAIN, WINDOW_TO_SANDBOX};
use super::multiplexer::{Connection, QUEUED_FRAMES, Tunnel, TunnelError};
use crate::pod::sandbox::fake::eventually;

/// The real relay, as a process on this machine.
pub struct LocalRelay {
    pub address: SocketAddr,
    _process: Child,
    _folder: TempDir,
}

impl LocalRelay {
    pub async fn start<Served>(serve: impl Fn(Box<dyn Connection>) -> Served + Send + Sync + 'static) -> Self
    where
        Served: Future<Output = ()> + Send + 'static,
    {
        let folder = TempDir::new().unwrap();
        let mut command = Command::new(concat!(env!("OUT_DIR"), "/relay"));
        command.arg("0").arg(folder.path()).arg("a certificate");
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut stdin = process.stdin.take().unwrap();
        let (to_relay, mut frames) = mpsc::channel::<bytes::Bytes>(QUEUED_FRAMES);
        tokio::spawn(async move {
            while let Some(frame) = frames.recv().await
                && stdin.write_all(&frame).await.is_ok()
            {}
        });
        let tunnel = Tunnel::open(process.stdout.take().unwrap(), to_relay).await.unwrap();
        let saved = std::fs::read_to_string(frame::certificate_file(folder.path().to_str().unwrap(), tunnel.port));
        assert_eq!(saved.unwrap(), "a certificate");
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, tunnel.port));
        tokio::spawn(tunnel.run(serve));
        Self { address, _process: process, _folder: folder }
    }

    pub async fn connect(&self) -> TcpStream {
        TcpStream::connect(self.address).await.unwrap()
    }
}

async fn echo(connection: Box<dyn Connection>) {
    let (mut reader, mut writer) = tokio::io::split(connection);
    let _ = tokio::io::copy(&mut reader, &mut writer).await;
}

async fn assert_echoes(relay: &LocalRelay, seed: u64, length: usize) {
    let mut sent = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut sent);
    let mut socket = relay.connect().await;
    let (mut reader, mut writer) = socket.split();
    let mut received = vec![0; length];
    tokio::try_join!(writer.write_all(&sent), reader.read_exact(&mut received)).unwrap();
    assert!(received == sent, "connection {seed} got other bytes back");
}

#[cfg(all(target_os = "linux", feature = "operator"))]
#[test]
fn the_relay_needs_no_library() {
    use object::read::elf::{ElfFile64, ProgramHeader};
    let program = super::launch::PROGRAM.to_vec();
    let elf = ElfFile64::<object::LittleEndian>::parse(program.as_slice()).unwrap();
    let is_loader = |segment: &object::elf::ProgramHeader64<_>| segment.p_type(elf.endian()) == object::elf::PT_INTERP;
    assert!(!elf.elf_program_headers().iter().any(is_loader));
}

#[tokio::test]
async fn more_connections_than_fit_at_once_each_get_their_own_bytes() {
    let relay = LocalRelay::start(echo).await;
    let lengths =
        (0..MAX_CONNECTIONS + 20).map(|index| if index < 2 { 3 * WINDOW_TO_SANDBOX as usize } else { index * 3000 });
    join_all(lengths.enumerate().map(|(seed, length)| assert_echoes(&relay, seed as u64, length))).await;
}

#[tokio::test]
async fn a_connection_that_is_not_read_holds_up_no_other_and_ends_with_its_program() {
    let running = Arc::new(());
    let held = running.clone();
    let relay = LocalRelay::start(move |connection| {
        let held = held.clone();
        async move {
            echo(connection).await;
            drop(held);
        }
    })
    .await;
    let mut stalled = relay.connect().await;
    while timeout(Duration::from_millis(200), stalled.write_all(&[0; 1 << 16])).await.is_ok() {}
    assert_echoes(&relay, 0, 1 << 20).await;
    drop(stalled);
    eventually("both connections to end", || Arc::strong_count(&running) == 2).await;
}

/// Runs the brain's end on these frames. It returns `None` if the tunnel has stalled.
async fn run_on<Served>(frames: Vec<u8>, serve: impl Fn(Box<dyn Connection>) -> Served) -> Option<TunnelError>
where
    Served: Future<Output = ()> + Send + 'static,
{
    let said = [Header::Listening { port: 1 }.encode().as_slice(), &frames].concat();
    let (to_relay, _unread) = mpsc::channel(QUEUED_FRAMES);
    let tunnel = Tunnel::open(Cursor::new(said), to_relay).await.unwrap();
    timeout(Duration::from_secs(1), tunnel.run(serve)).await.ok()
}

#[tokio::test(start_paused = true)]
async fn a_relay_that_passes_a_limit_loses_its_tunnel() {
    let open = |id| Header::Open { id };
    for headers in [
        (0..=MAX_CONNECTIONS as u32).map(open).collect(),
        vec![open(1), open(1)],
        vec![open(1), Header::Credit { id: 1, bytes: 1 }],
        vec![Header::Data { id: 1, bytes: MAX_DATA_BYTES + 1 }],
        vec![Header::Listening { port: 2 }],
    ] {
        let end = run_on(headers.iter().flat_map(|header| header.encode()).collect(), echo).await;
        assert!(matches!(end, Some(TunnelError::Violation(_))), "{headers:?}: {end:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn data_beyond_its_credit_is_not_read() {
    let never_read = async |_connection| std::future::pending().await;
    let sending = |bytes: u32| {
        let data = frame::data_frame(1, &[0; 1024]).repeat(bytes as usize / 1024);
        [Header::Open { id: 1 }.encode().as_slice(), &data].concat()
    };
    assert!(run_on(sending(WINDOW_TO_BRAIN), never_read).await.is_some());
    assert!(run_on(sending(WINDOW_TO_BRAIN + 1024), never_read).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn whatever_a_relay_says_its_connections_end_with_the_tunnel() {
    let served = AtomicUsize::new(0);
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut frames = Vec::new();
        for index in 0..random.u32(..60) {
            let id = random.u32(..=index);
            match random.u8(..40) {
                0 => frames.extend((0..random.u8(..12)).map(|_| random.u8(..))),
                1 => frames.extend(Header::Credit { id, bytes: random.u32(..) >> random.u8(..32) }.encode()),
                2..8 => frames.extend(Header::Close { id }.encode()),
                8..24 => frames.extend(Header::Open { id: index }.encode()),
                _ => frames.extend(frame::data_frame(id, &vec![0; random.usize(..=MAX_DATA_BYTES as usize)])),
            }
        }
        let running = Arc::new(());
        run_on(frames, |connection| {
            served.fetch_add(1, Ordering::Relaxed);
            let held = running.clone();
            async move {
                echo(connection).await;
                drop(held);
            }
        })
        .await;
        eventually(&format!("the connections of seed {seed} to end"), || Arc::strong_count(&running) == 1).await;
    }
    assert!(served.into_inner() > 1000);
}

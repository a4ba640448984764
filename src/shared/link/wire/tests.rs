//! How a link behaves on connections that break, stall or misbehave.

use futures::FutureExt;
use tokio::io::{duplex, sink, split};

use super::*;

async fn next_frame(link: &Link) -> Incoming<u32> {
    timeout(Duration::from_secs(600), link.receive()).await.expect("a frame never arrived").unwrap()
}

async fn next_number(link: &Link) -> u32 {
    match next_frame(link).await {
        Incoming::Message(number) => number,
        Incoming::Data(_) => panic!("data came in place of a message"),
    }
}

async fn next_data(link: &Link) -> Chunk {
    match next_frame(link).await {
        Incoming::Message(_) => panic!("a message came in place of data"),
        Incoming::Data(chunk) => chunk,
    }
}

/// Joins two ends with one connection after another, each of which breaks after a few bytes.
async fn join_with_breaking_connections(near: &Link, far: &Link, connections: u32) {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..connections {
        let (near_end, far_end) = duplex(64);
        let (near_in, near_out) = split(near_end);
        let (far_in, far_out) = split(far_end);
        tokio::select! {
            _ = near.carry(near_in.take(rng.u64(1..3000)), near_out) => {}
            _ = far.carry(far_in.take(rng.u64(1..3000)), far_out) => {}
        }
    }
}

#[tokio::test(start_paused = true)]
async fn everything_arrives_once_and_in_order_across_broken_connections() {
    let near = Link::default();
    let far = Link::default();
    let send = async {
        for number in 0..500u32 {
            near.send(&number);
            near.send_data(Stream::Main, number.to_string().into()).await;
        }
    };
    let receive = async {
        for number in 0..500u32 {
            assert_eq!(next_number(&far).await, number);
            assert_eq!(next_data(&far).await.bytes, number.to_string());
        }
    };
    let exchange = timeout(Duration::from_secs(600), async { tokio::join!(send, receive) });
    tokio::select! {
        () = join_with_breaking_connections(&near, &far, 1000) => panic!("a frame never arrived"),
        finished = exchange => finished.expect("a frame never arrived"),
    };
    join_with_breaking_connections(&near, &far, 3).await;
    assert!(far.receive::<u32>().now_or_never().is_none(), "a frame arrived twice");
}

#[tokio::test(start_paused = true)]
async fn data_waits_for_a_slow_reader_but_messages_do_not() {
    let near = Link::default();
    let far = Link::default();
    let (near_end, far_end) = duplex(CHUNK_BYTES);
    for (link, end) in [(near.clone(), near_end), (far.clone(), far_end)] {
        let (reader, writer) = split(end);
        tokio::spawn(async move { link.carry(reader, writer).await });
    }
    let mut sending = Box::pin(near.send_data(Stream::Main, vec![0; CHUNK_BYTES * (WINDOW_FRAMES + 1)].into()));
    assert!(timeout(Duration::from_secs(60), &mut sending).await.is_err());
    near.send(&7);
    let mut held = Vec::new();
    for _ in 0..WINDOW_FRAMES {
        held.push(next_data(&far).await);
    }
    assert_eq!(next_number(&far).await, 7);
    held.pop();
    timeout(Duration::from_secs(1), sending).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn frames_have_the_bytes_of_protocol_1() {
    let link = Link::default();
    link.send(&7);
    link.send_data(Stream::Main, "in".into()).await;
    link.send_data(Stream::Stderr, "err".into()).await;
    let (ours, mut theirs) = duplex(1024);
    let (reader, writer) = split(ours);
    let carried = link.clone();
    tokio::spawn(async move { carried.carry(reader, writer).await });
    let frame = |kind: u8, number: u8, acknowledged: u8, payload: &[u8]| {
        let header = [kind, 0, 0, 0, 0, 0, 0, 0, number, 0, 0, 0, 0, 0, 0, 0, acknowledged, 0, 0, 0];
        [&header[..], &[payload.len() as u8], payload].concat()
    };

    let expected = [frame(1, 0, 0, b"7"), frame(3, 1, 0, b"in"), frame(4, 2, 0, b"err")].concat();
    let mut written = vec![0; expected.len()];
    theirs.read_exact(&mut written).await.unwrap();
    assert_eq!(written, expected);

    theirs.write_all(&frame(3, 0, 3, b"out")).await.unwrap();
    assert_eq!(next_data(&link).await.bytes, "out");
    let credit_then_ping = [frame(2, 3, 1, b""), frame(0, 4, 1, b"")].concat();
    let mut written = vec![0; credit_then_ping.len()];
    theirs.read_exact(&mut written).await.unwrap();
    assert_eq!(written, credit_then_ping);
}

#[tokio::test(start_paused = true)]
async fn a_silent_connection_counts_as_broken() {
    let (ours, _theirs) = duplex(64);
    let started = Instant::now();
    let error = Link::default().carry(ours, sink()).await;
    assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    assert_eq!(started.elapsed(), MAX_SILENCE);
}

#[tokio::test]
async fn an_oversized_frame_is_refused_before_it_is_read() {
    let header = Header { kind: FrameKind::Message, number: 0, acknowledged: 0, payload_bytes: u32::MAX };
    let error = Link::default().carry(&header.encode()[..], sink()).await;
    assert_eq!(error.to_string(), "a frame is too large");
}

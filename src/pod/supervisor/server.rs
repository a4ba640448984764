//! The brain's main process. It listens on Unix sockets only; `bh pod attach` joins an exec stream to that.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::link;
use crate::pod::journal;
use crate::pod::journal::Keeper;
use crate::pod::sandbox::{Sandboxes, Session};
use crate::shared::config::BrainConfig;
use crate::shared::link::Link;
use crate::shared::link::protocol::Reply;
use crate::shared::link::protocol::{Hello, VERSION, Welcome};
use crate::shared::names;
use crate::shared::signals::Signals;

const SOCKET: &str = "/tmp/bh.sock";

struct Server {
    config: BrainConfig,
    /// Each link and its session, by the link's name.
    links: Mutex<HashMap<String, (Link, String)>>,
    audit: Keeper,
    supervisors: TaskTracker,
    shutdown: CancellationToken,
}

pub async fn serve() -> Result<()> {
    let mut signals = Signals::listen()?;
    let server = Arc::new(Server {
        config: BrainConfig::load()?,
        links: Mutex::default(),
        audit: Keeper::default(),
        supervisors: TaskTracker::new(),
        shutdown: CancellationToken::new(),
    });
    let listen = |path| {
        // /tmp outlives a restart of the container.
        let _ = std::fs::remove_file(path);
        UnixListener::bind(path).with_context(|| format!("listen on {path}"))
    };
    let (records, listener) = (listen(journal::SOCKET)?, listen(SOCKET)?);
    let mut hourly = tokio::time::interval(Duration::from_secs(3600));
    loop {
        tokio::select! {
            accepted = listener.accept() => drop(tokio::spawn(server.clone().connection(accepted?.0))),
            accepted = records.accept() => drop(tokio::spawn(server.clone().record(accepted?.0))),
            _ = hourly.tick() => journal::forget_old_sessions(),
            () = signals.next() => break,
        }
    }
    server.shutdown.cancel();
    server.supervisors.close();
    let _ = tokio::time::timeout(Duration::from_secs(3), server.supervisors.wait()).await;
    Ok(())
}

impl Server {
    async fn record(self: Arc<Self>, stream: UnixStream) {
        let forward = |session: &str, line: &str| {
            self.links
                .lock()
                .unwrap()
                .values()
                .filter(|(_, id)| id == session)
                .for_each(|(link, _)| link.send(&Reply::Audit(line.into())));
        };
        if let Err(error) = self.audit.serve(stream, forward).await {
            eprintln!("audit: {error:#}");
        }
    }

    async fn connection(self: Arc<Self>, stream: UnixStream) -> Result<()> {
        let (reader, mut writer) = stream.into_split();
        let (mut reader, mut line) = (BufReader::new(reader), String::new());
        tokio::time::timeout(Duration::from_secs(30), reader.read_line(&mut line)).await??;
        let link = serde_json::from_str(&line)
            .map_err(|_| "the greeting is not understood")
            .and_then(|hello| self.link_for(hello));
        let welcome = Welcome {
            protocol: VERSION,
            version: env!("CARGO_PKG_VERSION").into(),
            now: Some(jiff::Timestamp::now()),
            refusal: link.as_ref().err().map(|refusal| (*refusal).to_owned()),
        };
        writer.write_all(format!("{}\n", serde_json::to_string(&welcome)?).as_bytes()).await?;
        if let Ok(link) = link {
            link.carry(reader, writer).await;
        }
        Ok(())
    }

    fn link_for(self: &Arc<Self>, hello: Hello) -> Result<Link, &'static str> {
        if hello.protocol != VERSION {
            return Err("the protocol versions differ");
        }
        let mut links = self.links.lock().unwrap();
        if let Some((link, _)) = links.get(&hello.link) {
            return Ok(link.clone());
        }
        let open = hello.open.ok_or("the brain restarted, or heard nothing for too long and stopped the work")?;
        if !names::is_session_id(&open.session) {
            return Err("the session id is not valid");
        }
        let (link, server) = (Link::default(), self.clone());
        links.insert(hello.link.clone(), (link.clone(), open.session.clone()));
        let sandboxes =
            Sandboxes::new(self.config.clone(), Session { id: open.session.clone(), supervised: true, pinned: None });
        let supervised = link.clone();
        self.supervisors.spawn(async move {
            link::supervise(supervised, sandboxes, &open, &server.shutdown).await;
            server.links.lock().unwrap().remove(&hello.link);
        });
        Ok(link)
    }
}

pub async fn attach() -> Result<()> {
    // The pod is Ready a moment before its process listens.
    let connect = async {
        loop {
            match UnixStream::connect(SOCKET).await {
                Ok(stream) => return stream,
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    };
    let stream = tokio::time::timeout(Duration::from_secs(10), connect)
        .await
        .with_context(|| format!("nothing listens on {SOCKET}"))?;
    let (reader, mut writer) = stream.into_split();
    let buffered = |reader| BufReader::with_capacity(crate::shared::link::CHUNK, reader);
    let (mut stdin, mut reader) =
        (buffered(Box::new(tokio::io::stdin()) as Box<dyn tokio::io::AsyncRead + Unpin>), buffered(Box::new(reader)));
    let mut stdout = tokio::io::stdout();
    let inward = async move { tokio::io::copy_buf(&mut stdin, &mut writer).await.ok() };
    let outward = tokio::io::copy_buf(&mut reader, &mut stdout);
    // The server closes its side when ours ends, so only its end is waited for.
    tokio::select! {
        copied = outward => copied.map(drop).context("relay to the operator"),
        never = async { (inward.await, std::future::pending().await).1 } => never,
    }
}

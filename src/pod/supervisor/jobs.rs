//! The jobs that an operator can start in the brain.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use futures::StreamExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::UdpSocket;
use tokio::process::Command;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::pod::sandbox::{Piped, Sandboxes, Session, run_piped};
use crate::shared::link::protocol::{Claimed, Job, Kept, Reply};
use crate::shared::link::{Chunk, Link};
use crate::shared::names;
use std::path::PathBuf;

pub struct Controls {
    pub input: mpsc::UnboundedReceiver<Chunk>,
    pub interrupt: CancellationToken,
    pub paused: watch::Receiver<bool>,
}

pub async fn run(job: Job, link: &Link, sandboxes: &Sandboxes, controls: Controls) -> Reply {
    let Controls { input, interrupt, paused } = controls;
    let outcome = match job {
        // Claude Code is asked to stop first, so that it reports what it spent.
        Job::Turn(turn) => crate::pod::agents::claude::run(turn, link, &sandboxes.session, interrupt, paused).await,
        other => interrupt
            .run_until_cancelled(abortable(other, link, sandboxes, input))
            .await
            .unwrap_or(Err(anyhow!("interrupted"))),
    };
    outcome.map_or_else(|error| Reply::Failed(format!("{error:#}")), Reply::Done)
}

async fn abortable(
    job: Job,
    link: &Link,
    sandboxes: &Sandboxes,
    input: mpsc::UnboundedReceiver<Chunk>,
) -> Result<Value> {
    match job {
        Job::Sandbox { claim, ready_seconds } => {
            let (sandbox, claim) = match claim {
                Some(claim) => (sandboxes.reconnect(&claim).await?, claim),
                None => {
                    let lease = sandboxes.config.limits.lease_seconds;
                    let claim = sandboxes.create(Duration::from_secs(ready_seconds), lease).await?;
                    (sandboxes.get(&claim).await?, claim)
                }
            };
            let asked = Instant::now();
            let uptime = sandbox.uptime().await?;
            // A slow answer would date the start wrongly, and so look like a restart.
            let started = (asked.elapsed() < Duration::from_millis(500)).then(|| Timestamp::now() - uptime);
            Ok(json!(Claimed { claim, pod_uid: sandbox.pod_uid.clone(), started }))
        }
        Job::Run { claim, command, seconds } => run_command(link, sandboxes, &claim, command, seconds, input).await,
        Job::Mcp => relay_mcp(link, &sandboxes.session, input).await,
        Job::Has(file) => Ok(place(&file, &sandboxes.session)?.exists().into()),
        Job::Save(file) => match tokio::fs::File::open(place(&file, &sandboxes.session)?).await {
            Ok(file) => Ok(link.send_all(file).await.map(|()| true.into())?),
            Err(_) => Ok(false.into()),
        },
        Job::Restore(file) => restore(place(&file, &sandboxes.session)?, input).await,
        Job::Echo => echo(link).await,
        Job::Turn(_) => unreachable!("turns stop by themselves"),
    }
}

fn place(file: &Kept, session: &Session) -> Result<PathBuf> {
    match file {
        Kept::Journal => Ok(crate::pod::journal::path(&session.id)),
        Kept::Conversation(id) => {
            ensure!(names::is_session_id(id), "the conversation's id is not valid");
            // Claude Code files a conversation under its working folder.
            Ok(std::env::home_dir().context("HOME is not set")?.join(format!(".claude/projects/-workspace/{id}.jsonl")))
        }
    }
}

async fn restore(path: PathBuf, mut input: mpsc::UnboundedReceiver<Chunk>) -> Result<Value> {
    let partial = path.with_extension("partial");
    std::fs::create_dir_all(path.parent().context("the file has a folder")?)?;
    let mut file = std::fs::File::create(&partial)?;
    while let Some(chunk) = input.recv().await {
        std::io::Write::write_all(&mut file, &chunk.bytes)?;
    }
    std::fs::rename(partial, path)?;
    Ok(Value::Null)
}

async fn run_command(
    link: &Link,
    sandboxes: &Sandboxes,
    claim: &str,
    command: Vec<String>,
    seconds: Option<u64>,
    mut input: mpsc::UnboundedReceiver<Chunk>,
) -> Result<Value> {
    let sandbox = sandboxes.reconnect_to_same_pod(claim).await?;
    let stdin = futures::stream::poll_fn(|context| input.poll_recv(context)).map(|chunk| chunk.bytes.clone());
    let emit = |output| async move {
        match output {
            Piped::Stdout(bytes) => link.send_data(bytes).await,
            Piped::Stderr(bytes) => link.send_diagnostics(bytes).await,
        }
    };
    let limit = Duration::from_secs(seconds.unwrap_or(sandboxes.config.limits.lifetime_seconds));
    match tokio::time::timeout(limit, run_piped(&sandbox, command, stdin, emit)).await {
        Ok(Ok(code)) => Ok(code.into()),
        Ok(Err(error)) => Err(sandboxes.explain(claim, &sandbox, error).await),
        Err(_) => Ok(Value::Null),
    }
}

async fn relay_mcp(link: &Link, session: &Session, mut input: mpsc::UnboundedReceiver<Chunk>) -> Result<Value> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("mcp")
        .env(Session::ID_VARIABLE, &session.id)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    let mut server = command.spawn().context("start bh mcp")?;
    let (mut stdin, stdout) = (server.stdin.take().context("no stdin")?, server.stdout.take().context("no stdout")?);
    let feed = async move {
        while let Some(chunk) = input.recv().await {
            stdin.write_all(&chunk.bytes).await?;
        }
        std::io::Result::Ok(())
    };
    tokio::select! {
        sent = link.send_all(stdout) => sent?,
        Err(error) = feed => return Err(error).context("write to bh mcp"),
    }
    let status = server.wait().await?;
    ensure!(status.success(), "bh mcp in the brain ended with {status}");
    Ok(Value::Null)
}

/// Gives `verify` something in the brain to dial, which otherwise has no port.
async fn echo(link: &Link) -> Result<Value> {
    let socket = match UdpSocket::bind("[::]:0").await {
        Ok(socket) => socket,
        Err(_) => UdpSocket::bind("0.0.0.0:0").await?,
    };
    link.send(&Reply::Listening(socket.local_addr()?.port()));
    loop {
        if let Ok((_, sender)) = socket.recv_from(&mut [0; 512]).await {
            let _ = socket.send_to(b"bh", sender).await;
        }
    }
}

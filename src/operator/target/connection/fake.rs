//! A connection whose brain is the test itself.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use futures::FutureExt;
use jiff::Timestamp;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, DuplexStream, duplex, split};
use tokio::sync::Notify;

use super::brain::{BrainConnection, DialledBrain};
use super::jobs::AuditReceiver;
use super::reconnect::CarriedLink;
use super::transport::{Channel, Transport};
use crate::shared::config::{BrainConfig, Limits};
use crate::shared::ids::SessionId;
use crate::shared::kube::Kube;
use crate::shared::kube::mock::{self, Answer};
use crate::shared::link::greeting::{self, LinkOptions, Welcome};
use crate::shared::link::jobs::{Job, JobKind, JobResult};
use crate::shared::link::protocol::{Reply, Request, VERSION};
use crate::shared::link::{CHUNK_BYTES, Incoming, Link};
use crate::shared::role::RoleName;
use crate::shared::rules::Rules;

/// What a new connection meets.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Condition {
    #[default]
    Up,
    Unreachable,
    Deleted,
    Restarted,
    OtherProtocol,
}

#[derive(Clone, Default)]
pub struct FakeBrain {
    pub link: Link,
    pub audit: Arc<MemoryAudit>,
    condition: Arc<Mutex<Condition>>,
    cut: Arc<Notify>,
}

#[derive(Default)]
pub struct MemoryAudit(pub Mutex<BTreeMap<SessionId, Vec<u8>>>);

impl AuditReceiver for MemoryAudit {
    fn append(&self, session: &SessionId, line: &str) -> Result<()> {
        self.0.lock().unwrap().entry(session.clone()).or_default().extend(format!("{line}\n").bytes());
        Ok(())
    }
}

pub fn config() -> BrainConfig {
    let limits = Limits {
        command_seconds: 60,
        lease_seconds: 400,
        lifetime_seconds: 3600,
        sandboxes_per_session: 2,
        sandboxes_per_install: 4,
        memory: "1Gi".into(),
        workspace: "1Gi".into(),
        concurrent_turns: None,
        settle_seconds: 0,
        input: Some("1Mi".into()),
    };
    BrainConfig {
        namespace: "ns".into(),
        install: None,
        role: RoleName::DEFAULT,
        limits,
        rules: Rules::with_policy(""),
    }
}

pub fn session() -> SessionId {
    "s-1".parse().unwrap()
}

/// Connects a session, each link of which goes to the brain that `next_brain` gives.
pub async fn connect_to_each(
    next_brain: impl Fn() -> Result<FakeBrain> + Send + Sync + 'static,
    kube: &Kube,
    options: LinkOptions,
    audit: Arc<MemoryAudit>,
) -> Result<BrainConnection> {
    let dial = Box::new(move |options| {
        let brain = next_brain();
        async { Ok(DialledBrain { carried: CarriedLink::open(brain?, options).await?, config: config() }) }.boxed()
    });
    BrainConnection::open_with(dial, kube, options, audit).await
}

impl FakeBrain {
    /// Connects a temporary session, in a cluster that has no claims.
    pub async fn connect(&self) -> Result<BrainConnection> {
        let (kube, _) = mock::kube(|_| Answer::list(Vec::<()>::new()));
        self.connect_with(&kube, LinkOptions::temporary(session())).await
    }

    pub async fn connect_with(&self, kube: &Kube, options: LinkOptions) -> Result<BrainConnection> {
        let brain = self.clone();
        connect_to_each(move || Ok(brain.clone()), kube, options, self.audit.clone()).await
    }

    /// Breaks the current connection, and sets what the next ones meet.
    pub fn cut(&self, condition: Condition) {
        *self.condition.lock().unwrap() = condition;
        self.cut.notify_waiters();
    }

    /// The next request that is not about a job's data.
    pub async fn request(&self) -> Request {
        loop {
            match self.link.receive().await.unwrap() {
                Incoming::Data(_) | Incoming::Message(Request::EndOfData) => {}
                Incoming::Message(request) => return request,
            }
        }
    }

    pub async fn job(&self) -> Job {
        match self.request().await {
            Request::Start(job) => job,
            other => panic!("{other:?} came in place of a job"),
        }
    }

    /// All the data of the job that has just started.
    pub async fn input(&self) -> Vec<u8> {
        let mut input = Vec::new();
        while let Incoming::Data(chunk) = self.link.receive::<Request>().await.unwrap() {
            input.extend_from_slice(&chunk.bytes);
        }
        input
    }

    pub fn finish<J: JobKind>(&self, output: J::Output) {
        self.link.send(&Reply::Done(JobResult::of::<J>(output)));
    }

    fn condition(&self) -> Condition {
        *self.condition.lock().unwrap()
    }

    async fn serve(self, stream: DuplexStream) {
        let (reader, mut writer) = split(stream);
        let mut reader = BufReader::new(reader);
        reader.read_line(&mut String::new()).await.unwrap();
        let mut welcome = Welcome {
            protocol: VERSION,
            version: "9.0.0".into(),
            now: Some(Timestamp::now()),
            refusal: None,
            role: None,
            agent: None,
            shares_history: true,
        };
        match self.condition() {
            Condition::Restarted => welcome.refusal = Some("the brain restarted".into()),
            Condition::OtherProtocol => welcome.protocol = VERSION + 1,
            _ => {}
        }
        greeting::send(&mut writer, &welcome).await.unwrap();
        tokio::select! {
            _ = self.link.carry(reader, writer) => {}
            () = self.cut.notified() => {}
        }
    }
}

impl Transport for FakeBrain {
    type Channel = DuplexStream;

    async fn dial(&self, _: Option<Duration>) -> Result<DuplexStream> {
        if matches!(self.condition(), Condition::Unreachable | Condition::Deleted) {
            bail!("no route");
        }
        let (ours, theirs) = duplex(CHUNK_BYTES);
        tokio::spawn(self.clone().serve(theirs));
        Ok(ours)
    }

    async fn is_gone(&self, _: Duration) -> bool {
        self.condition() == Condition::Deleted
    }
}

impl Channel for DuplexStream {
    fn pipes(&mut self) -> (impl AsyncRead + Send + Unpin, impl AsyncWrite + Send + Unpin) {
        split(self)
    }

    async fn end_reason(self) -> String {
        String::new()
    }
}

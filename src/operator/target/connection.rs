//! A link to the brain that reconnects by itself, and renews its session's claims for as long as it lives.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::operator::ui::Failure;
use crate::operator::untyped::exec::Attached;
use crate::operator::untyped::pods;
use crate::shared::config::{BrainConfig, Limits};
use crate::shared::kube::{Kube, Select};
use crate::shared::link::protocol::{Claimed, Hello, Job, Open, Reply, Request, VERSION, Welcome};
use crate::shared::link::{Incoming, Link};
use crate::shared::names;
use crate::shared::random::random_hex;
use crate::shared::text::shorten;
use crate::shared::untyped::claims::release_session;
use crate::shared::untyped::{ApiError, Object, kinds};
use std::cell::Cell;

const RECONNECT_FOR: Duration = Duration::from_secs(300);
const CLOSING: Duration = Duration::from_secs(10);

pub struct BrainConnection {
    pub link: Link,
    pub config: BrainConfig,
    pub open: Open,
    kube: Kube,
    /// Whether a job has started and not yet ended.
    busy: Cell<bool>,
    /// The cluster's clock minus this machine's.
    skew: SignedDuration,
    lost: watch::Receiver<Option<String>>,
    _carrier: AbortOnDropHandle<()>,
    _renewer: AbortOnDropHandle<()>,
}

fn other_protocol(version: &str, protocol: &str) -> Failure {
    let ours = env!("CARGO_PKG_VERSION");
    Failure::failed(format!(
        "the brain's bh ({version}) speaks protocol {protocol}, but this bh ({ours}) speaks protocol {VERSION}"
    ))
    .hint("use the bh that made BRAIN_IMAGE, or run `bh setup` with an image made by this one")
}

/// What the brain's `bh` says of its pod, if it speaks our protocol.
pub async fn facts(kube: &Kube, brain: &Value) -> Result<Value> {
    let answer = kube.output(brain, names::BRAIN, &["bh", "pod", "facts"], Duration::from_secs(60)).await;
    let facts: Value = answer
        .and_then(|answer| Ok(serde_json::from_str(&answer)?))
        .context(Failure::undetermined("ask the brain's bh for its version"))?;
    if facts["protocol"] != VERSION {
        bail!(other_protocol(facts.text("/version"), &facts["protocol"].to_string()));
    }
    Ok(facts)
}

async fn greet(kube: &Kube, pod: &Value, hello: &Hello) -> Result<(Attached, Welcome)> {
    let mut attached = kube.attach(pod, names::BRAIN, &["bh", "pod", "attach"]).await?;
    let (mut stdout, mut line) = (BufReader::new(attached.stdout), String::new());
    let exchange = async {
        attached.stdin.write_all(format!("{}\n", json!(hello)).as_bytes()).await?;
        stdout.read_line(&mut line).await
    };
    timeout(Duration::from_secs(20), exchange).await.context("the brain does not answer")??;
    let Ok(welcome) = serde_json::from_str::<Welcome>(&line) else {
        let cause = timeout(Duration::from_secs(2), attached.ended).await.ok().and_then(Result::ok).unwrap_or_default();
        bail!("the brain gave no greeting: {} {cause}", shorten(line.trim(), 200));
    };
    if welcome.protocol != VERSION {
        bail!(other_protocol(&welcome.version, &welcome.protocol.to_string()));
    }
    attached.stdout = Box::new(stdout);
    Ok((attached, welcome))
}

/// Carries the link over one connection after another, and returns why it gave up.
async fn carry(link: Link, kube: Kube, pod: Value, id: String, mut attached: Attached) -> String {
    let (kube, hello) = (kube.with_timeout(Duration::from_secs(5)), Hello { protocol: VERSION, link: id, open: None });
    loop {
        link.carry(&mut attached.stdout, &mut attached.stdin).await;
        drop(attached);
        let deadline = Instant::now() + RECONNECT_FOR;
        attached = loop {
            match greet(&kube, &pod, &hello).await {
                Ok((_, Welcome { refusal: Some(refusal), .. })) => return refusal,
                Ok((attached, _)) => break attached,
                Err(error) if Instant::now() >= deadline => return format!("{error:#}"),
                Err(_) => {}
            }
            if kube
                .get(kinds::POD, pod.namespace(), pod.name())
                .await
                .is_ok_and(|now| now.is_none_or(|now| now.is_terminating()))
            {
                return "the brain's pod was deleted".into();
            }
            sleep(Duration::from_millis(300)).await;
        };
    }
}

/// Moves the expiry of a session's claims to `until`, within their lifetime and never backwards.
async fn extend(kube: &Kube, namespace: &str, session: &str, limits: &Limits, until: Timestamp) -> Result<()> {
    let mut outcome = Ok(());
    for claim in kube.list(kinds::CLAIM, namespace, Select::Labels(&names::session_selector(session))).await? {
        let end_of_life = claim
            .time("/metadata/creationTimestamp")
            .map_or(until, |created| created + SignedDuration::from_secs(limits.lifetime_seconds as i64));
        let expiry = until.min(end_of_life);
        if claim.time("/spec/lifecycle/shutdownTime").is_some_and(|current| current < expiry) {
            let patch = json!({"spec": {"lifecycle": {"shutdownTime": format!("{expiry:.0}")}}});
            // One claim's failure must not cost the others their renewal.
            match kube.merge(kinds::CLAIM, &claim, patch).await {
                Err(error) if !ApiError::has_code(&error, 404) => outcome = Err(error),
                _ => {}
            }
        }
    }
    outcome
}

impl BrainConnection {
    pub async fn open(kube: &Kube, namespace: &str, open: Open) -> Result<Self> {
        let pod = kube.brain_pod(namespace).await?;
        let id = random_hex::<16>();
        let (attached, welcome) =
            greet(kube, &pod, &Hello { protocol: VERSION, link: id.clone(), open: Some(open.clone()) }).await?;
        if let Some(refusal) = welcome.refusal {
            bail!("the brain refused the session: {refusal}");
        }
        let config = pods::brain_config(&pod)?;
        let skew = welcome.now.map_or(SignedDuration::ZERO, |now| now.duration_since(Timestamp::now()));
        let (link, (report, lost)) = (Link::default(), watch::channel(None));
        let carried = carry(link.clone(), kube.clone(), pod, id, attached);
        let carrier = tokio::spawn(async move { drop(report.send(Some(carried.await))) });
        let (renewing, session, BrainConfig { namespace, limits, .. }) =
            (kube.clone().with_retries(), open.session.clone(), config.clone());
        let renewer = tokio::spawn(async move {
            let lease = Duration::from_secs(limits.lease_seconds);
            loop {
                let _ = extend(&renewing, &namespace, &session, &limits, Timestamp::now() + skew + lease).await;
                sleep(lease / 4).await;
            }
        });
        Ok(Self {
            link,
            config,
            open,
            kube: kube.clone(),
            busy: Cell::new(false),
            skew,
            lost,
            _carrier: AbortOnDropHandle::new(carrier),
            _renewer: AbortOnDropHandle::new(renewer),
        })
    }

    /// A job that was left running, as at an interrupt, is stopped first.
    pub async fn start(&self, job: Job) -> Result<()> {
        if self.busy.get() {
            self.link.send(&Request::Interrupt);
        }
        while self.busy.get() {
            self.next().await?;
        }
        self.busy.set(true);
        self.link.send(&Request::Start(job));
        Ok(())
    }

    /// Audit lines are stored on the way.
    pub async fn next(&self) -> Result<Incoming<Reply>> {
        loop {
            let incoming = self.receive().await?;
            match &incoming {
                Incoming::Message(Reply::Audit(line)) => {
                    crate::operator::session::audit_log::append(&self.open.session, line)?;
                    continue;
                }
                Incoming::Message(Reply::Done(_) | Reply::Failed(_)) => self.busy.set(false),
                _ => {}
            }
            return Ok(incoming);
        }
    }

    async fn receive(&self) -> Result<Incoming<Reply>> {
        let mut lost = self.lost.clone();
        tokio::select! {
            biased;
            incoming = self.link.receive() => Ok(incoming.context("the brain sent something that is not understood")?),
            why = lost.wait_for(Option::is_some) => {
                let why = why.ok().and_then(|why| why.clone()).unwrap_or_default();
                Err(Failure::failed(format!("lost the connection to the brain: {why}")).hint("bh status").into())
            }
        }
    }

    /// Hands the running job's data to `output`, with whether it is stderr, until the job ends.
    pub async fn finish(&self, mut output: impl AsyncFnMut(bytes::Bytes, bool) -> Result<()>) -> Result<Value> {
        loop {
            match self.next().await? {
                Incoming::Data(chunk) => output(chunk.bytes.clone(), false).await?,
                Incoming::Diagnostics(chunk) => output(chunk.bytes.clone(), true).await?,
                Incoming::Message(Reply::Done(result)) => return Ok(result),
                Incoming::Message(Reply::Failed(why)) => return Err(anyhow!(why)),
                Incoming::Message(_) => {}
            }
        }
    }

    /// Runs a job with `input` as its data. The job may end before the input does.
    pub async fn exchange(
        &self,
        job: Job,
        input: impl tokio::io::AsyncRead + Unpin,
        output: impl AsyncFnMut(bytes::Bytes, bool) -> Result<()>,
    ) -> Result<Value> {
        self.start(job).await?;
        let feed = async { self.link.send_all(input).await.map(|()| self.link.send(&Request::EndOfData)) };
        tokio::select! {
            result = self.finish(output) => result,
            Err(error) = feed => Err(error).context("read the input"),
        }
    }

    /// A claim of this session, made unless given.
    pub async fn sandbox(&self, claim: Option<String>, ready_within: Duration) -> Result<Claimed> {
        self.start(Job::Sandbox { claim, ready_seconds: ready_within.as_secs() }).await?;
        serde_json::from_value(self.finish(async |_, _| Ok(())).await?).context("the brain named no sandbox")
    }

    /// Keeps the session's claims for `longer` after this link ends.
    pub async fn hold(&self, longer: Duration) -> Result<()> {
        extend(
            &self.kube,
            &self.config.namespace,
            &self.open.session,
            &self.config.limits,
            Timestamp::now() + self.skew + longer,
        )
        .await
    }

    /// Ends the link and leaves its claims, whatever it was opened with.
    pub async fn keep_for(&self, longer: Duration) -> Result<()> {
        self.hold(longer).await?;
        self.hang_up(true).await.map(drop).context("the brain did not confirm")
    }

    async fn hang_up(&self, keep: bool) -> Option<Vec<String>> {
        self.link.send(&Request::Close { keep });
        let closed = async {
            loop {
                if let Incoming::Message(Reply::Closed(released)) = self.next().await.ok()? {
                    return released.ok();
                }
            }
        };
        timeout(CLOSING, closed).await.ok()?
    }

    /// Stops the work. Unless the claims are kept, returns their names once they are seen to be gone.
    pub async fn close(&self) -> Result<Vec<String>> {
        self.close_keeping(self.open.keep).await
    }

    pub async fn close_keeping(&self, keep: bool) -> Result<Vec<String>> {
        match self.hang_up(keep).await {
            Some(released) => Ok(released),
            _ if keep => Ok(Vec::new()),
            _ => {
                let released = release_session(&self.kube, &self.config.namespace, &self.open.session).await;
                released.with_context(|| {
                    Failure::undetermined("the session's claims may remain until they expire").hint("bh status")
                })
            }
        }
    }
}

//! The sandboxes that a run claims. One is probed throughout; a second is marked and deleted; a third follows it.

use anyhow::{Context, Result, anyhow};
use futures::future::join_all;
use serde_json::{Value, json};

use super::Scene;
use crate::operator::untyped::pods;
use crate::operator::verify::mcp::{Answer, Mcp};
use crate::shared::digest::sha256;
use crate::shared::kube::Select;
use crate::shared::names;
use crate::shared::random::random_hex;
use crate::shared::text::shell_quoted;
use crate::shared::tools::schema::CLAIM;
use crate::shared::untyped::{Object, kinds};

const WARM: Select = Select::Labels(names::WARM_SELECTOR);
const MAX_READY_SECONDS: u64 = 3600;

#[derive(Clone)]
pub struct Claimed {
    pub claim: Value,
    pub pod: Value,
    /// Whether the pod was running in the pool before the claim was made.
    pub was_warm: bool,
}

impl Claimed {
    /// A tool's arguments, for this sandbox.
    pub fn with(&self, mut arguments: Value) -> Value {
        arguments[CLAIM] = self.claim.name().into();
        arguments
    }
}

pub struct Deleted {
    pub sandbox: Claimed,
    /// The name of a file left in every writable folder, and the folders that took it.
    pub marker: String,
    pub marked: Vec<String>,
    pub answer: Answer,
}

impl Scene<'_> {
    /// Waits, unless the pool is set to be empty, for its pods to satisfy `enough`.
    async fn await_pool(&self, enough: impl Fn(&[Value]) -> bool) -> Result<Vec<Value>> {
        let pool = self.kube.get(kinds::POOL, self.namespace, names::POOL).await?;
        let limit = if pool.is_some_and(|pool| pool["spec"]["replicas"] != 0) {
            self.settings.wait_timeout
        } else {
            std::time::Duration::ZERO
        };
        let mut last = Vec::new();
        let look = |found: &[Value]| {
            last = found.iter().filter(|pod| !pod.is_terminating()).cloned().collect();
            enough(&last).then_some(())
        };
        self.kube.wait(kinds::POD, self.namespace, WARM, limit, look).await?;
        Ok(last)
    }

    async fn warm_pods(&self) -> Result<Vec<Value>> {
        self.await_pool(|found| found.iter().any(Object::is_ready)).await
    }

    /// The pool before this run took from it.
    pub(super) async fn pool(&self) -> Result<&Vec<Value>> {
        self.memos.pool.get(self.warm_pods()).await
    }

    async fn claim(&self, session: &Mcp, warm: &[Value]) -> Result<Result<Claimed, String>> {
        let wait = self.settings.wait_timeout.as_secs().min(MAX_READY_SECONDS);
        let created = match session
            .call("create_sandbox", json!({"sandbox_ready_timeout": wait, "shutdown_after_seconds": 300 + 3 * wait}))
            .await?
        {
            Ok(created) => created,
            Err(error) => return Ok(Err(error)),
        };
        let claim = self
            .kube
            .get(kinds::CLAIM, self.namespace, created[CLAIM].as_str().context("create_sandbox named no claim")?)
            .await?
            .context("the new claim is gone")?;
        let pod = self
            .kube
            .get(kinds::POD, self.namespace, claim.text("/status/sandbox/name"))
            .await?
            .context("the new claim's pod is gone")?;
        let claimed = Claimed { was_warm: warm.iter().any(|other| other.uid() == pod.uid()), claim, pod };
        self.claims.borrow_mut().push(claimed.clone());
        // Only a first use shows whether the brain can reach it.
        Ok(session.call("file_exists", claimed.with(json!({"path": "."}))).await?.map(|_| claimed))
    }

    /// The probed sandbox, or the error that the model would have got.
    pub async fn first_claim(&self) -> Result<&Result<Claimed, String>> {
        let make = async {
            let (session, pool) = tokio::try_join!(self.session(), self.pool())?;
            let (mut warm, mut races_lost) = (pool.clone(), 0);
            loop {
                match self.claim(session, &warm).await? {
                    // A running agent took the warm pod first.
                    Ok(cold) if !cold.was_warm && warm.iter().any(Object::is_ready) && races_lost < 3 => {
                        session.must("delete_sandbox", cold.with(json!({}))).await?
                    }
                    claimed => return Ok(claimed),
                };
                (warm, races_lost) = (self.warm_pods().await?, races_lost + 1);
            }
        };
        self.memos.claimed.get(make).await
    }

    pub async fn sandbox(&self) -> Result<&Claimed> {
        self.first_claim().await?.as_ref().map_err(|error| anyhow!("there is no sandbox to probe: {error}"))
    }

    /// A ready pod that joined the pool after the probed sandbox left it.
    pub async fn refill(&self) -> Result<&Option<Value>> {
        let wait = async {
            let (before, claimed) = (self.pool().await?, self.sandbox().await?);
            let is_new =
                |pod: &Value| pod.is_ready() && !before.iter().chain([&claimed.pod]).any(|old| old.uid() == pod.uid());
            Ok(self.await_pool(|found| found.iter().any(is_new)).await?.into_iter().find(is_new))
        };
        self.memos.refill.get(wait).await
    }

    /// `None` when the pod went away, as one that an agent claimed and deleted does.
    async fn read_kernel(&self, pod: &Value) -> Option<(Value, Result<Value, String>)> {
        let look = |found: &[Value]| match found.iter().find(|now| now.uid() == pod.uid() && !now.is_terminating()) {
            Some(now) => now.is_ready().then(|| Some(now.clone())),
            None => Some(None),
        };
        let current = async || {
            self.kube.wait(kinds::POD, self.namespace, Select::Name(pod.name()), self.settings.wait_timeout, look).await
        };
        let ready = match current().await {
            Ok(Some(ready)) => ready?,
            Ok(None) => return Some((pod.clone(), Err(format!("it is not ready: {}", pods::waiting_for(pod))))),
            Err(error) => return Some((pod.clone(), Err(format!("{error:#}")))),
        };
        match self.kube.probe(&ready, json!({"probe": "kernel"}), self.settings.probes.timeout).await {
            Err(_) if matches!(current().await, Ok(Some(None))) => None,
            reading => Some((ready, reading.map_err(|error| format!("{error:#}")))),
        }
    }

    /// The kernel of every pod of the pool; of a claimed one when the pool is empty.
    pub async fn kernels(&self) -> Result<&Vec<(Value, Result<Value, String>)>> {
        let read = async {
            let mut readings = Vec::new();
            for batch in self.pool().await?.chunks(8) {
                readings.extend(join_all(batch.iter().map(|pod| self.read_kernel(pod))).await.into_iter().flatten());
            }
            if readings.is_empty() {
                readings.extend(self.read_kernel(&self.sandbox().await?.pod).await);
            }
            Ok(readings)
        };
        self.memos.kernels.get(read).await
    }

    pub async fn deleted(&self) -> Result<&Deleted> {
        let make = async {
            // This takes a pod from the pool and destroys it, so the pool is looked at first.
            let (session, _, _) = tokio::try_join!(self.other_session(), self.refill(), self.kernels())?;
            let _ = self.other_nodes().await;
            let sandbox = self.claim(session, &[]).await?.map_err(|error| anyhow!(error))?;
            let marker = format!(".bh-verify-{}", random_hex::<8>());
            let mounts =
                sandbox.pod.items("/spec/containers/0/volumeMounts").iter().map(|mount| mount.text("/mountPath"));
            let folders: Vec<String> = mounts.chain(["/dev/shm", "/var/tmp"]).map(shell_quoted).collect();
            let command = format!(
                "for folder in {}; do (: >\"$folder/{marker}\") 2>/dev/null && echo \"$folder\"; done; true",
                folders.join(" ")
            );
            let written = session.must("execute_command", sandbox.with(json!({"command": command}))).await?;
            let answer = session.call("delete_sandbox", sandbox.with(json!({}))).await?;
            Ok(Deleted { marked: written.text("/stdout").lines().map(String::from).collect(), sandbox, marker, answer })
        };
        self.memos.deleted.get(make).await
    }

    /// The sandbox that the second session gets next.
    pub async fn successor(&self) -> Result<&Claimed> {
        let make = async {
            self.deleted().await?;
            self.claim(self.other_session().await?, &[]).await?.map_err(|error| anyhow!(error))
        };
        self.memos.successor.get(make).await
    }

    /// The names of variables and credential files in the probed sandbox.
    pub async fn secrets_inside(&self) -> Result<&Value> {
        let read = async {
            let (sandbox, token) = tokio::try_join!(self.sandbox(), self.token())?;
            self.kube
                .probe(
                    &sandbox.pod,
                    json!({"probe": "secrets", "digest": sha256(token), "length": token.len()}),
                    self.settings.probes.timeout,
                )
                .await
        };
        self.memos.secrets.get(read).await
    }

    pub async fn token_answers(&self) -> Result<&Value> {
        let read = async { self.ask_brain(&["tokens", self.sandbox().await?.pod.text("/status/podIP")]).await };
        self.memos.tokens.get(read).await
    }
}

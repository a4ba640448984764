//! A cluster with one claim, whose brain runs each command on this machine, in a folder that stands for `/workspace`.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Result, ensure};
use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::mpsc;

use crate::operator::session::workspace::{GIT_SETTINGS, MARKER};
use crate::operator::target::connection::BrainConnection;
use crate::operator::target::connection::fake::{self, Condition, FakeBrain};
use crate::shared::kube::Kube;
use crate::shared::kube::mock::{self, Answer, Call};
use crate::shared::link::greeting::LinkOptions;
use crate::shared::link::jobs::{ClaimSandbox, CommandEnd, Job, RunCommand, SandboxIdentity};
use crate::shared::link::protocol::{Reply, Request};
use crate::shared::link::{Chunk, Incoming, Stream};
use crate::shared::names::HOLD_PIPE;

pub const CLAIM: &str = "claim-1";
const TEMPLATE: &str = include_str!("../../../../manifests/hands-template.yaml");

#[derive(Clone)]
pub struct FakeCluster {
    top: Arc<TempDir>,
    facts: Arc<Mutex<Facts>>,
}

/// What a test can read and set.
pub struct Facts {
    pub claim_exists: bool,
    pub created: Timestamp,
    pub expiry: Timestamp,
    pub has_volume: bool,
    /// The brain has no room for another sandbox.
    pub is_full: bool,
    /// The API server refuses the operator, and no new link can be opened.
    pub credentials_expired: bool,
    /// How much commands have printed.
    pub output_bytes: usize,
    /// How much commands have been sent.
    pub input_bytes: usize,
    pod: u32,
    brains: Vec<FakeBrain>,
}

impl FakeCluster {
    pub fn new() -> Self {
        let facts = Facts {
            claim_exists: true,
            created: Timestamp::now(),
            expiry: Timestamp::now() + SignedDuration::from_secs(400),
            has_volume: false,
            is_full: false,
            credentials_expired: false,
            output_bytes: 0,
            input_bytes: 0,
            pod: 1,
            brains: Vec::new(),
        };
        let cluster = Self { top: Arc::new(tempfile::tempdir().unwrap()), facts: Arc::new(Mutex::new(facts)) };
        fs::create_dir(cluster.workspace()).unwrap();
        fs::create_dir(cluster.programs()).unwrap();
        fs::create_dir(cluster.top.path().join("tmp")).unwrap();
        cluster
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock().unwrap()
    }

    pub fn workspace(&self) -> PathBuf {
        self.top.path().join("workspace")
    }

    /// A program in this folder takes the place of the machine's own.
    pub fn programs(&self) -> PathBuf {
        self.top.path().join("bin")
    }

    pub fn hold_pipe(&self) -> PathBuf {
        self.relocate(HOLD_PIPE).into()
    }

    /// Keeps the files that `bh` has in a sandbox's `/tmp` out of this machine's.
    fn relocate(&self, script: &str) -> String {
        let relocated = |path: &str| format!("{}{path}", self.top.path().display());
        [HOLD_PIPE, MARKER, GIT_SETTINGS]
            .iter()
            .fold(script.into(), |script, path| script.replace(path, &relocated(path)))
    }

    /// Empties `/tmp`, as a new pod on the same volume would have it.
    pub fn lose_marker(&self) {
        // The marker may be gone already.
        let _ = fs::remove_file(self.relocate(MARKER));
    }

    pub fn kube(&self) -> Kube {
        let cluster = self.clone();
        mock::kube(move |call| cluster.answer(call)).0
    }

    pub async fn connect(&self, options: LinkOptions) -> Result<BrainConnection> {
        let cluster = self.clone();
        let new_brain = move || {
            ensure!(!cluster.facts().credentials_expired, "Unauthorized");
            let brain = FakeBrain::default();
            cluster.facts().brains.push(brain.clone());
            tokio::spawn(cluster.clone().serve(brain.clone()));
            Ok(brain)
        };
        fake::connect_to_each(new_brain, &self.kube(), options, Arc::default()).await
    }

    /// Breaks every link for good. A new one reaches a new brain.
    pub fn replace_brain(&self) {
        for brain in self.facts().brains.drain(..) {
            brain.cut(Condition::Deleted);
        }
    }

    /// Runs the hands' own preStop hook, as the kubelet does before it ends a pod.
    pub async fn run_pre_stop_hook(&self) {
        let hook = TEMPLATE.lines().find_map(|line| line.trim().strip_prefix("- test -p")).unwrap();
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("test -p{hook}")).arg(self.hold_pipe()).kill_on_drop(true);
        assert!(shell.status().await.unwrap().success());
    }

    /// Empties the workspace in one step, as a new pod would have it.
    pub fn replace_pod(&self) {
        let mut facts = self.facts();
        fs::rename(self.workspace(), self.top.path().join(format!("workspace-{}", facts.pod))).unwrap();
        facts.pod += 1;
        self.lose_marker();
        fs::create_dir(self.workspace()).unwrap();
    }

    fn answer(&self, call: &Call) -> Answer {
        let mut facts = self.facts();
        if facts.credentials_expired {
            return Answer::refusal(401, "Unauthorized");
        }
        if call.method == Method::PATCH
            && let Some(expiry) = call.body["spec"]["lifecycle"]["shutdownTime"].as_str()
        {
            facts.expiry = expiry.parse().unwrap();
        }
        match call.path.rsplit('/').next().unwrap() {
            "sandboxclaims" => Answer::list(facts.claim_exists.then(|| claim(&facts))),
            CLAIM if facts.claim_exists => Answer::ok(claim(&facts)),
            "box" => {
                let volumes = if facts.has_volume { json!([{"spec": {}}]) } else { json!([]) };
                let spec = json!({"podTemplate": {}, "volumeClaimTemplates": volumes});
                Answer::ok(json!({"metadata": {"name": "box"}, "spec": spec}))
            }
            "ns" => Answer::ok(json!({"metadata": {"name": "ns", "uid": "ns-1"}})),
            _ => Answer::refusal(404, "NotFound"),
        }
    }

    /// Plays the brain on one link.
    async fn serve(self, brain: FakeBrain) {
        let mut input = None;
        let mut job = None;
        loop {
            match brain.link.receive().await.unwrap() {
                Incoming::Message(Request::Start(Job::Sandbox(_))) if self.facts().is_full => {
                    brain.link.send(&Reply::Failed("all are in use".into()));
                }
                Incoming::Message(Request::Start(Job::Sandbox(_))) => {
                    let pod_uid = self.facts().pod.to_string();
                    let found = SandboxIdentity { claim: CLAIM.parse().unwrap(), pod_uid, started: None };
                    brain.finish::<ClaimSandbox>(found);
                }
                Incoming::Message(Request::Start(Job::Run(command))) => {
                    let (sender, receiver) = mpsc::unbounded_channel();
                    input = Some(sender);
                    job = Some(tokio::spawn(self.clone().run(command, receiver, brain.clone())));
                }
                Incoming::Message(Request::Start(other)) => panic!("{other:?} is not expected"),
                Incoming::Data(chunk) => {
                    self.facts().input_bytes += chunk.bytes.len();
                    drop(input.as_ref().map(|input| input.send(chunk)));
                }
                Incoming::Message(Request::EndOfData) => input = None,
                Incoming::Message(Request::Interrupt) => {
                    let Some(job) = job.take() else { continue };
                    job.abort();
                    if job.await.is_err() {
                        brain.link.send(&Reply::Failed("interrupted".into()));
                    }
                }
                Incoming::Message(Request::Close { keep }) => {
                    job.inspect(|job| job.abort());
                    self.facts().claim_exists &= keep;
                    return brain.link.send(&Reply::Closed(Ok(Vec::new())));
                }
            }
        }
    }

    async fn run(self, job: RunCommand, mut input: mpsc::UnboundedReceiver<Chunk>, brain: FakeBrain) {
        if !self.facts().claim_exists {
            return brain.link.send(&Reply::Failed("the claim is not found".into()));
        }
        let mut command = Command::new(&job.command[0]);
        command.args(job.command[1..].iter().map(|argument| self.relocate(argument)));
        command.env("PATH", format!("{}:/usr/bin:/bin", self.programs().display())).current_dir(self.workspace());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();

        let mut stdin = child.stdin.take().unwrap();
        tokio::spawn(async move {
            while let Some(chunk) = input.recv().await {
                // A command need not read its input.
                let _ = stdin.write_all(&chunk.bytes).await;
            }
        });
        let mut stdout = Vec::new();
        child.stdout.take().unwrap().read_to_end(&mut stdout).await.unwrap();
        let ended = child.wait_with_output().await.unwrap();

        self.facts().output_bytes += stdout.len();
        brain.link.send_data(Stream::Main, stdout.into()).await;
        brain.link.send_data(Stream::Stderr, ended.stderr.into()).await;
        brain.finish::<RunCommand>(CommandEnd::Exited(ended.status.code().unwrap_or(137)));
    }
}

fn claim(facts: &Facts) -> Value {
    json!({
        "metadata": {"name": CLAIM, "uid": CLAIM, "creationTimestamp": format!("{:.0}", facts.created)},
        "spec": {"warmPoolRef": {"name": "pool"}, "lifecycle": {"shutdownTime": format!("{:.0}", facts.expiry)}},
        "status": {"sandbox": {"name": "box"}},
    })
}

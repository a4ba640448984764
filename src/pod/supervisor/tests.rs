//! What the supervisor does when its operator talks, falls silent, comes back or leaves.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, duplex, split};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::runner::{JobControls, JobRunner};
use super::server::Server;
use crate::shared::link::greeting::{self, AgentAnswer, RoleAnswer, Welcome};
use crate::shared::link::jobs::{Job, JobResult, ServeMcp};
use crate::shared::link::protocol::{Reply, Request};
use crate::shared::link::{CHUNK_BYTES, Incoming, Link, Stream};

const LEASE_SECONDS: u64 = 600;

/// A runner that notes what is done to it. `Mcp` returns its input, and any other job runs until it is stopped.
#[derive(Clone, Default)]
struct FakeRunner {
    log: Arc<Mutex<Vec<&'static str>>>,
    api_is_down: Arc<AtomicBool>,
}

struct NoteOnDrop<'a>(&'a FakeRunner);

impl Drop for NoteOnDrop<'_> {
    fn drop(&mut self) {
        self.0.note("job ended");
    }
}

impl FakeRunner {
    fn note(&self, what: &'static str) {
        self.log.lock().unwrap().push(what);
    }
}

impl JobRunner for FakeRunner {
    fn agent(&self) -> Option<AgentAnswer> {
        None
    }

    fn role(&self) -> RoleAnswer {
        RoleAnswer::Unavailable("there are no sandboxes here".into())
    }

    async fn run(&self, job: Job, link: &Link, mut controls: JobControls) -> Result<JobResult> {
        if job == Job::Mcp {
            while let Some(chunk) = controls.input.recv().await {
                link.send_data(Stream::Main, chunk.bytes.clone()).await;
            }
            return Ok(JobResult::of::<ServeMcp>(()));
        }
        let _running = NoteOnDrop(self);
        while controls.interrupt.run_until_cancelled(controls.paused.changed()).await.is_some() {
            self.note(if *controls.paused.borrow() { "paused" } else { "resumed" });
        }
        bail!("interrupted")
    }

    async fn release_claims(&self) -> Result<Vec<String>> {
        self.note("released");
        Ok(vec!["claim-1".into()])
    }

    async fn operator_may_be_cut_off(&self) -> bool {
        self.api_is_down.load(Ordering::Relaxed)
    }
}

/// A server, and the operator's end of one link to it.
struct Rig {
    server: Arc<Server<FakeRunner>>,
    runner: FakeRunner,
    link: Link,
    connection: Option<AbortOnDropHandle<std::io::Error>>,
}

impl Rig {
    fn new() -> Self {
        let runner = FakeRunner::default();
        let shared = runner.clone();
        let server = Server::new(Duration::from_secs(LEASE_SECONDS), move |_| shared.clone());
        Self { server, runner, link: Link::default(), connection: None }
    }

    /// A link with the options named in `set`, on which a job runs.
    async fn working(set: &[&str]) -> Self {
        let mut rig = Self::new();
        let open = json!({"session": "s-1", "keep": set.contains(&"keep"), "holds_work": set.contains(&"holds_work")});
        assert_eq!(rig.greet(json!({"protocol": 1, "link": "a", "open": open})).await, None);
        rig.link.send(&Request::Start(Job::Echo));
        wait(1).await;
        rig
    }

    /// Makes a connection, and returns the server's refusal, if any.
    async fn greet(&mut self, hello: Value) -> Option<String> {
        let (ours, theirs) = duplex(CHUNK_BYTES);
        let (their_reader, their_writer) = split(theirs);
        tokio::spawn(self.server.clone().serve_connection(their_reader, their_writer));
        let (reader, mut writer) = split(ours);
        greeting::send(&mut writer, &hello).await.unwrap();
        let mut reader = BufReader::new(reader);
        let mut welcome = String::new();
        reader.read_line(&mut welcome).await.unwrap();
        let link = self.link.clone();
        self.connection = Some(AbortOnDropHandle::new(tokio::spawn(async move { link.carry(reader, writer).await })));
        serde_json::from_str::<Welcome>(&welcome).unwrap().refusal
    }

    async fn reconnect(&mut self) -> Option<String> {
        self.greet(json!({"protocol": 1, "link": "a"})).await
    }

    async fn stay_away(&mut self, seconds: u64) {
        self.connection = None;
        wait(seconds).await;
    }

    async fn receive(&self) -> Incoming<Reply> {
        timeout(Duration::from_secs(5), self.link.receive()).await.unwrap().unwrap()
    }

    async fn reply(&self) -> Reply {
        match self.receive().await {
            Incoming::Message(reply) => reply,
            Incoming::Data(_) => panic!("data came in place of a reply"),
        }
    }

    fn set_api_down(&self, is_down: bool) {
        self.runner.api_is_down.store(is_down, Ordering::Relaxed);
    }

    fn log(&self) -> Vec<&'static str> {
        self.runner.log.lock().unwrap().clone()
    }

    /// The log without the pause, which the job may or may not see just before it is stopped.
    fn endings(&self) -> Vec<&'static str> {
        self.log().into_iter().filter(|entry| *entry != "paused").collect()
    }
}

async fn wait(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn an_operator_that_only_sends_heartbeats_keeps_its_job() {
    let rig = Rig::working(&[]).await;
    wait(LEASE_SECONDS).await;
    assert_eq!(rig.log(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_job_can_be_interrupted_and_the_next_one_gets_its_data() {
    let rig = Rig::working(&[]).await;
    rig.link.send(&Request::Interrupt);
    assert_eq!(rig.reply().await, Reply::Failed("interrupted".into()));
    rig.link.send(&Request::Start(Job::Mcp));
    rig.link.send_data(Stream::Main, "ping".into()).await;
    rig.link.send(&Request::EndOfData);
    assert!(matches!(rig.receive().await, Incoming::Data(chunk) if chunk.bytes == "ping"));
    assert_eq!(rig.reply().await, Reply::Done(JobResult::of::<ServeMcp>(())));
}

#[tokio::test(start_paused = true)]
async fn closing_stops_the_job_before_it_releases_the_claims() {
    let rig = Rig::working(&["keep"]).await;
    rig.link.send(&Request::Close { keep: false });
    assert_eq!(rig.reply().await, Reply::Closed(Ok(vec!["claim-1".into()])));
    assert_eq!(rig.log(), ["job ended", "released"]);

    let rig = Rig::working(&[]).await;
    rig.link.send(&Request::Close { keep: true });
    assert_eq!(rig.reply().await, Reply::Closed(Ok(Vec::new())));
    assert_eq!(rig.log(), ["job ended"]);
}

#[tokio::test(start_paused = true)]
async fn ten_seconds_of_silence_end_the_job_the_claims_and_the_link() {
    let mut rig = Rig::working(&[]).await;
    rig.stay_away(8).await;
    assert_eq!(rig.log(), [""; 0]);
    wait(3).await;
    assert_eq!(rig.endings(), ["job ended", "released"]);
    let refusal = rig.reconnect().await.unwrap();
    assert_eq!(refusal, "the brain restarted, or heard nothing for too long and stopped the work");
}

#[tokio::test(start_paused = true)]
async fn silence_ends_the_job_but_not_the_claims_of_a_link_that_keeps_them() {
    let mut rig = Rig::working(&["keep"]).await;
    rig.stay_away(11).await;
    assert_eq!(rig.endings(), ["job ended"]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_starts_during_a_pause_is_paused() {
    let mut rig = Rig::working(&[]).await;
    rig.runner.api_is_down.store(true, Ordering::Relaxed);
    rig.stay_away(60).await;
    rig.link.send(&Request::Start(Job::Echo));
    assert_eq!(rig.reconnect().await, None);
    wait(1).await;
    assert_eq!(rig.log(), ["paused", "job ended", "paused", "resumed"]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_api_server_only_pauses_the_job() {
    let mut rig = Rig::working(&[]).await;
    rig.set_api_down(true);
    rig.stay_away(120).await;
    rig.set_api_down(false);
    wait(8).await;
    assert_eq!(rig.log(), ["paused"]);
    assert_eq!(rig.reconnect().await, None);
    wait(60).await;
    assert_eq!(rig.log(), ["paused", "resumed"]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_five_minutes_ends_the_job() {
    let mut rig = Rig::working(&[]).await;
    rig.set_api_down(true);
    rig.stay_away(298).await;
    assert_eq!(rig.log(), ["paused"]);
    wait(3).await;
    assert_eq!(rig.log(), ["paused", "job ended", "released"]);
}

#[tokio::test(start_paused = true)]
async fn a_link_that_holds_work_loses_its_job_but_waits_a_lease_for_its_operator() {
    let mut rig = Rig::working(&["holds_work"]).await;
    rig.stay_away(LEASE_SECONDS - 10).await;
    assert_eq!(rig.reconnect().await, None);
    assert!(matches!(rig.reply().await, Reply::Failed(reason) if reason.ends_with("stopped the work")));
    wait(60).await;
    assert_eq!(rig.endings(), ["job ended"]);
    rig.stay_away(LEASE_SECONDS + 12).await;
    assert_eq!(rig.endings(), ["job ended", "released"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_connection_takes_over_a_link_whose_old_one_is_still_open() {
    let mut rig = Rig::working(&[]).await;
    rig.connection = None;
    let (mut stalled, theirs) = duplex(CHUNK_BYTES);
    greeting::send(&mut stalled, &json!({"protocol": 1, "link": "a"})).await.unwrap();
    let (reader, writer) = split(theirs);
    tokio::spawn(rig.server.clone().serve_connection(reader, writer));
    rig.server.forward_audit_line("s-2", "another session's");
    rig.server.forward_audit_line("s-1", "ours");
    wait(1).await;

    assert_eq!(rig.reconnect().await, None);
    assert_eq!(rig.reply().await, Reply::Audit("ours".into()));
    wait(60).await;
    assert_eq!(rig.log(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_releases_only_the_claims_that_nobody_needs() {
    for (options, expected) in [(&[][..], &["job ended", "released"][..]), (&["holds_work"], &["job ended"])] {
        let rig = Rig::working(options).await;
        rig.server.shut_down().await;
        assert_eq!(rig.log(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_greeting_is_refused_with_a_reason() {
    let open = json!({"session": "../x", "keep": false, "holds_work": false});
    let refusal = Rig::new().greet(json!({"protocol": 1, "link": "a", "open": open})).await;
    assert_eq!(refusal.unwrap(), "the greeting is not understood");
    assert_eq!(Rig::new().greet(json!({"protocol": 2})).await.unwrap(), "the protocol versions differ");
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_says_nothing_is_no_error() {
    let mut answer = Vec::new();
    Rig::new().server.serve_connection(tokio::io::empty(), &mut answer).await.unwrap();
    assert!(answer.is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_unknown_request_fails_without_ending_the_link() {
    let rig = Rig::working(&[]).await;
    rig.link.send(&json!({"Start": "Dance"}));
    assert!(matches!(rig.reply().await, Reply::Failed(reason) if reason.starts_with("the request is not understood")));
    assert_eq!(rig.log(), [""; 0]);
}

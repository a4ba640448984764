//! Does the jobs that an operator can start in the brain.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use jiff::Timestamp;
use tokio::io::AsyncWriteExt;
use tokio::net::UdpSocket;
use tokio::process::{ChildStdin, Command};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::brain::Brain;
use super::runner::{JobControls, JobInput, JobRunner};
use super::transcripts::Hold;
use crate::pod::agents::TurnControls;
use crate::pod::gateway::CommandGateway;
use crate::pod::journal::{CommandRecorder, Journal};
use crate::pod::rules::{RulesSource, size_for_role};
use crate::pod::sandbox::{Piped, Sandboxd, Sandboxes, Session, Variables, run_piped, with_only};
use crate::pod::sandboxed_agent::SandboxedAgent;
use crate::shared::agents::AgentName;
use crate::shared::config::BrainConfig;
use crate::shared::ids::ConversationId;
use crate::shared::job_list::ListedKind;
use crate::shared::kube::{Object, SandboxClaim, Select};
use crate::shared::link::greeting::{AgentAnswer, RoleAnswer};
use crate::shared::link::jobs::{
    ClaimSandbox, CommandEnd, CommandReport, Echo, FetchFile, ForgetConversation, HasFile, Job, JobKind, JobResult,
    JoinHistory, Presence, RestoreFile, RunCommand, RunUserCommand, SandboxIdentity, ServeMcp, ServeMcpIn, SessionFile,
    Turn,
};
use crate::shared::link::protocol::Reply;
use crate::shared::link::{Link, Stream};
use crate::shared::{claims, names};

/// A slower answer would date sandboxd's start wrongly, which would later look like a restart.
const MAX_UPTIME_LATENCY: Duration = Duration::from_millis(500);
const API_PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_DATAGRAM_BYTES: usize = 512;

/// Does one session's jobs, with the cluster's sandboxes and the brain's agent.
pub struct SessionJobs {
    session: Session,
    /// A session without this has the built-in agent.
    agent: Option<AgentName>,
    rules: RulesSource,
    sandboxes: Sandboxes,
    brain: Arc<Brain>,
    recorder: CommandRecorder,
    /// Keeps the transcript of the session's conversation, however long the user thinks between two turns.
    transcript: Mutex<Option<Hold>>,
    /// The last sign of life that the operator was seen to have left on a claim.
    sign_of_life: Mutex<Option<String>>,
    /// The session's last command has ended, and its claim is being deleted.
    is_spent: AtomicBool,
}

impl JobRunner for SessionJobs {
    fn role(&self) -> RoleAnswer {
        match self.rules.declared_role() {
            Ok(_) => RoleAnswer::InForce(self.sandboxes.config.limits.sizes()),
            Err(error) => RoleAnswer::Unavailable(format!("{error:#}")),
        }
    }

    fn agent(&self) -> Option<AgentAnswer> {
        Some(match self.rules.agent(self.agent?) {
            Ok(rules) => {
                AgentAnswer::InForce { knows_cost: rules.knows_cost(), keeps_conversation: rules.preset().is_some() }
            }
            Err(error) => AgentAnswer::Unavailable(error),
        })
    }

    async fn run(&self, job: Job, link: &Link, controls: JobControls) -> Result<JobResult> {
        let JobControls { input, interrupt, paused } = controls;
        match job {
            // A turn is not simply dropped at an interrupt, because the agent has yet to report what it spent.
            Job::Turn(mut turn) => {
                turn.briefing = self.with_instructions(turn.briefing)?;
                self.hold_transcript(&turn.conversation);
                let controls = TurnControls { interrupt, paused };
                let sandboxed = self.agent.map(|name| SandboxedAgent::new(name, &self.sandboxes, &self.rules));
                let exit = self
                    .brain
                    .run_turn(turn, &self.session, sandboxed.transpose()?, controls, |reply| link.send(&reply));
                exit.await.map(JobResult::of::<Turn>)
            }
            Job::Sandbox(job) => interruptible::<ClaimSandbox>(interrupt, self.claim_sandbox(job)).await,
            Job::Run(job) => interruptible::<RunUserCommand>(interrupt, self.run_and_record(job, link, input)).await,
            Job::Mcp => interruptible::<ServeMcp>(interrupt, self.serve_mcp(None, link, input)).await,
            Job::McpIn(job) => interruptible::<ServeMcpIn>(interrupt, self.serve_mcp(Some(job), link, input)).await,
            Job::Echo => interruptible::<Echo>(interrupt, echo(link)).await,
            Job::Forget(ForgetConversation(conversation)) => {
                self.brain.transcripts.remove(&conversation).context("remove the conversation")?;
                Ok(JobResult::of::<ForgetConversation>(()))
            }
            Job::JoinHistory => interruptible::<JoinHistory>(interrupt, self.join_history(input)).await,
            Job::Has(HasFile(file)) => Ok(JobResult::of::<HasFile>(self.path_of(&file).try_exists()?.into())),
            Job::Save(FetchFile(file)) => {
                interruptible::<FetchFile>(interrupt, send_file(self.path_of(&file), link)).await
            }
            Job::Restore(RestoreFile(file)) => {
                interruptible::<RestoreFile>(interrupt, receive_file(self.path_of(&file), input)).await
            }
        }
    }

    async fn release_claims(&self) -> Result<Vec<String>> {
        claims::release_session(self.sandboxes.kube()?, &self.sandboxes.config.namespace, &self.session.id).await
    }

    async fn operator_may_be_cut_off(&self) -> bool {
        // No claim is left to carry a sign of life. The command's result may be undelivered, and waiting costs nothing.
        if self.is_spent.load(Ordering::Relaxed) {
            return true;
        }
        let Ok(kube) = self.sandboxes.kube() else { return true };
        let api = kube.with_timeout(API_PROBE_TIMEOUT).namespaced::<SandboxClaim>(&self.sandboxes.config.namespace);
        let selector = names::session_selector(self.session.id.as_str());
        let Ok(claims) = api.list_metadata(Select::Labels(&selector)).await else { return true };
        let signs = claims.iter().filter_map(|claim| claim.annotation(names::RECONNECTING_ANNOTATION));
        let newest = signs.max().map(str::to_owned);
        let mut last_seen = self.sign_of_life.lock().expect("nothing panics while it compares the signs");
        let is_new = *last_seen != newest;
        *last_seen = newest;
        is_new
    }
}

impl SessionJobs {
    pub fn new(
        config: BrainConfig,
        session: Session,
        agent: Option<AgentName>,
        brain: Arc<Brain>,
        recorder: CommandRecorder,
    ) -> Self {
        let mut config = BrainConfig { role: session.role, ..config };
        // The work of a role that has been removed can still be collected. Each job that starts new work checks again.
        if let Err(error) = size_for_role(&mut config) {
            tracing::info!(error = format!("{error:#}"), "link: its role can start no work");
        }
        let rules = RulesSource::in_pod(&config);
        let sandboxes = Sandboxes::new(config, session.clone(), brain.cluster.clone());
        Self {
            session,
            agent,
            rules,
            sandboxes,
            brain,
            recorder,
            transcript: Mutex::default(),
            sign_of_life: Mutex::default(),
            is_spent: AtomicBool::default(),
        }
    }

    /// Puts the role's instructions before the operator's briefing.
    fn with_instructions(&self, briefing: Option<String>) -> Result<Option<String>> {
        let instructions = self.rules.declared_role()?.and_then(|role| role.instructions);
        let instructions = instructions.map(|text| format!("Your role is {}:\n{text}", self.session.role));
        Ok(instructions.into_iter().chain(briefing).reduce(|first, second| format!("{first}\n\n{second}")))
    }

    async fn claim_sandbox(&self, job: ClaimSandbox) -> Result<SandboxIdentity> {
        let (claim, sandbox) = match job.claim {
            Some(claim) => {
                let sandbox = self.sandboxes.reconnect(&claim).await?;
                (claim, sandbox)
            }
            None => {
                self.rules.declared_role()?;
                let ready_within = Duration::from_secs(job.ready_seconds);
                let lease = Duration::from_secs(self.sandboxes.config.limits.lease_seconds);
                let queue_time = Duration::from_secs(job.queue_seconds.unwrap_or_default());
                let claim = self.sandboxes.create_when_there_is_room(queue_time, ready_within, lease).await?;
                let sandbox = self.sandboxes.get(&claim).await?;
                (claim, sandbox)
            }
        };
        let asked = Instant::now();
        let uptime = sandbox.uptime().await?;
        let started = if asked.elapsed() < MAX_UPTIME_LATENCY { Some(Timestamp::now() - uptime) } else { None };
        Ok(SandboxIdentity { claim, pod_uid: sandbox.pod_uid.clone(), started })
    }

    async fn run_and_record(&self, job: RunCommand, link: &Link, input: JobInput) -> Result<CommandReport> {
        if job.audited {
            self.rules.declared_role()?;
        }
        // `setup` waits for what is listed, and bh's own scripts can simply run again on the next brain.
        let _listed = job.audited.then(|| self.brain.workload.begin(&self.session.id, ListedKind::Command));
        let mut denials = Vec::new();
        let run = async |job: RunCommand| {
            let sandbox = self.sandboxes.reconnect_to_same_pod(&job.claim).await?;
            if !job.audited || !self.rules.has_gateway() {
                return self.run_command(job, &sandbox, Variables::new(), link, input).await;
            }
            let gateway = CommandGateway::start(&self.session, &job.claim).await?;
            let end = self.run_command(job, &sandbox, gateway.variables.clone(), link, input).await;
            denials = gateway.finish().await;
            end
        };
        let spent_claim = job.is_last.then(|| job.claim.clone());
        let end = self.recorder.record(job, |line| link.send(&Reply::Audit(line.into())), run).await?;
        if let Some(claim) = spent_claim {
            self.is_spent.store(true, Ordering::Relaxed);
            self.sandboxes.start_deleting(claim);
        }
        Ok(CommandReport::new(end, denials))
    }

    async fn run_command(
        &self,
        job: RunCommand,
        sandbox: &Sandboxd,
        mut variables: Variables,
        link: &Link,
        mut input: JobInput,
    ) -> Result<CommandEnd> {
        let stdin = futures::stream::poll_fn(|context| input.poll_recv(context)).map(|chunk| chunk.bytes.clone());
        let send = |output| match output {
            Piped::Stdout(bytes) => link.send_data(Stream::Main, bytes),
            Piped::Stderr(bytes) => link.send_data(Stream::Stderr, bytes),
        };
        let limit = Duration::from_secs(job.seconds.unwrap_or(self.sandboxes.config.limits.lifetime_seconds));
        let mut command = job.command;
        if let Some(environment) = job.environment {
            variables.extend(environment);
            command = with_only(&std::mem::take(&mut variables), command);
        }
        match timeout(limit, run_piped(sandbox, command, variables, stdin, send)).await {
            Ok(Ok(code)) => Ok(CommandEnd::Exited(code)),
            Ok(Err(error)) => Err(self.sandboxes.explain(&job.claim, sandbox, error).await.into()),
            Err(_) => {
                self.sandboxes.confirm_timeout(&job.claim, sandbox).await?;
                Ok(CommandEnd::TimedOut)
            }
        }
    }

    async fn serve_mcp(&self, given: Option<ServeMcpIn>, link: &Link, input: JobInput) -> Result<()> {
        let _listed = self.brain.workload.begin(&self.session.id, ListedKind::Mcp);
        let mut command = Command::new(std::env::current_exe()?);
        let (pinned, briefing) = given.map(|job| (job.sandbox, job.briefing)).unzip();
        let session = Session { pinned, briefing: self.with_instructions(briefing)?, ..self.session.clone() };
        session.pass_to(command.arg("mcp"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut server = command.spawn().context("start bh mcp")?;
        let stdin = server.stdin.take().expect("stdin is a pipe");
        let stdout = server.stdout.take().expect("stdout is a pipe");
        tokio::select! {
            sent = link.send_all(stdout) => sent?,
            Err(error) = write_input(input, stdin) => return Err(error).context("write to bh mcp"),
        }
        let status = server.wait().await?;
        ensure!(status.success(), "bh mcp in the brain ended with {status}");
        Ok(())
    }

    async fn join_history(&self, stored_lines: JobInput) -> Result<()> {
        let name = self.session.history.clone().context("the link names no history")?;
        let histories = self.brain.histories.clone();
        let inbox = histories.inbox(self.session.id.as_str());
        receive_file(inbox.clone(), stored_lines).await?;
        let restore = move || {
            let restored = histories.restore(&name, &inbox).with_context(|| format!("restore the history {name}"));
            std::fs::remove_file(inbox)?;
            restored
        };
        tokio::task::spawn_blocking(restore).await?
    }

    /// A session that asks about a conversation is going to continue it, so its transcript is held from then on.
    fn path_of(&self, file: &SessionFile) -> PathBuf {
        match file {
            SessionFile::Journal => Journal::in_pod().path(&self.session.id),
            SessionFile::Conversation(conversation) => {
                self.hold_transcript(conversation);
                self.brain.agent.conversation_file(conversation)
            }
        }
    }

    fn hold_transcript(&self, conversation: &ConversationId) {
        let hold = self.brain.transcripts.hold(conversation);
        *self.transcript.lock().expect("nothing panics while it replaces the hold") = Some(hold);
    }
}

/// Does the work of a job of kind `J`, and drops it at an interrupt.
async fn interruptible<J: JobKind>(
    interrupt: CancellationToken,
    work: impl Future<Output = Result<J::Output>>,
) -> Result<JobResult> {
    let outcome = interrupt.run_until_cancelled(work).await.context("interrupted")?;
    outcome.map(JobResult::of::<J>)
}

async fn write_input(mut input: JobInput, mut stdin: ChildStdin) -> io::Result<()> {
    while let Some(chunk) = input.recv().await {
        stdin.write_all(&chunk.bytes).await?;
    }
    Ok(())
}

async fn send_file(path: PathBuf, link: &Link) -> Result<Presence> {
    let file = match tokio::fs::File::open(&path).await {
        Ok(file) => file,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Presence::Absent),
        Err(error) => return Err(error).with_context(|| format!("open {}", path.display())),
    };
    link.send_all(file).await?;
    Ok(Presence::Present)
}

/// The file gets its name only once it is whole, so that a transfer which is cut off leaves it absent.
async fn receive_file(path: PathBuf, mut input: JobInput) -> Result<()> {
    std::fs::create_dir_all(path.parent().context("the file has no folder")?)?;
    let partial = path.with_extension("partial");
    let mut file = std::fs::File::create(&partial)?;
    while let Some(chunk) = input.recv().await {
        file.write_all(&chunk.bytes)?;
    }
    Ok(std::fs::rename(partial, path)?)
}

/// Gives `verify` something to dial in the brain, which otherwise has no port.
async fn echo(link: &Link) -> Result<()> {
    let socket = match UdpSocket::bind("[::]:0").await {
        Ok(socket) => socket,
        Err(_no_ipv6) => UdpSocket::bind("0.0.0.0:0").await?,
    };
    link.send(&Reply::Listening(socket.local_addr()?.port()));
    loop {
        // An error concerns one datagram, and the prober sends several.
        if let Ok((_, sender)) = socket.recv_from(&mut [0; MAX_DATAGRAM_BYTES]).await {
            let _ = socket.send_to(b"bh", sender).await;
        }
    }
}

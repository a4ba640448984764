//! The jobs that an operator can start in the brain, each with the type of its result.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::shared::ids::{ClaimName, ConversationId};
use crate::shared::tools::Denial;

/// Any job, as it travels.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Job {
    Sandbox(ClaimSandbox),
    Run(RunCommand),
    Turn(Turn),
    Mcp,
    McpIn(ServeMcpIn),
    Echo,
    Has(HasFile),
    Save(FetchFile),
    Restore(RestoreFile),
    Forget(ForgetConversation),
    JoinHistory,
}

impl Job {
    /// What a log may say of the job. Its fields hold prompts and commands.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Sandbox(_) => "claim a sandbox",
            Self::Run(_) => "run a command",
            Self::Turn(_) => "run a turn",
            Self::Mcp | Self::McpIn(_) => "serve MCP",
            Self::Echo => "echo datagrams",
            Self::Has(_) => "look for a file",
            Self::Save(_) => "fetch a file",
            Self::Restore(_) => "restore a file",
            Self::Forget(_) => "forget a conversation",
            Self::JoinHistory => "join a history",
        }
    }
}

/// Ties a kind of job to its result, so that the two sides cannot disagree on it.
pub trait JobKind {
    type Output: Serialize + DeserializeOwned;

    fn into_job(self) -> Job;
}

/// Any job's result, as it travels. It does not name its type, so only the job's kind can read it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct JobResult(Value);

impl JobResult {
    pub fn of<J: JobKind>(output: J::Output) -> Self {
        Self(serde_json::to_value(output).expect("a job's result is plain data"))
    }

    pub fn read<J: JobKind>(self) -> serde_json::Result<J::Output> {
        serde_json::from_value(self.0)
    }
}

/// Connects to a claim of the session, or makes a new one.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ClaimSandbox {
    pub claim: Option<ClaimName>,
    pub ready_seconds: u64,
    /// How long a new claim may wait for the install to have room. An older brain does not wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue_seconds: Option<u64>,
}

/// A claim, and the pod that serves it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SandboxIdentity {
    pub claim: ClaimName,
    pub pod_uid: String,
    /// When the pod's sandboxd started, to within a second or two, if the brain can tell.
    pub started: Option<Timestamp>,
}

impl JobKind for ClaimSandbox {
    type Output = SandboxIdentity;

    fn into_job(self) -> Job {
        Job::Sandbox(self)
    }
}

/// Runs a command in a sandbox. The link's data is its stdin, stdout and stderr.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct RunCommand {
    pub claim: ClaimName,
    pub command: Vec<String>,
    /// The time limit. Without one, the sandbox's lifetime is the limit.
    pub seconds: Option<u64>,
    /// The command is the user's own, which the audit log records, and not one by which `bh` moves a workspace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub audited: bool,
    /// The command gets these variables in place of the image's. A brain that knows of no roles ignores this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<BTreeMap<String, String>>,
    /// Nothing more is wanted of the sandbox, so the brain need not wait for the link's end to delete the claim.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_last: bool,
}

impl RunCommand {
    /// A command of `bh`'s own, with no limit but the sandbox's lifetime.
    pub fn new(claim: ClaimName, command: Vec<String>) -> Self {
        Self { claim, command, seconds: None, audited: false, environment: None, is_last: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum CommandEnd {
    Exited(i32),
    /// The command and its process group were killed at the time limit.
    TimedOut,
}

impl CommandEnd {
    pub const SIGKILL: Self = Self::Exited(128 + 9);
    pub const SIGTERM: Self = Self::Exited(128 + 15);
}

impl JobKind for RunCommand {
    type Output = CommandEnd;

    fn into_job(self) -> Job {
        Job::Run(self)
    }
}

/// A `RunCommand` of the user's own, which may use the gateway.
pub struct RunUserCommand(pub RunCommand);

/// Without denials this is a bare `CommandEnd`, which is all that an older `bh` sends or reads.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum CommandReport {
    Plain(CommandEnd),
    WithDenials { end: CommandEnd, denials: Vec<Denial> },
}

impl CommandReport {
    pub fn new(end: CommandEnd, denials: Vec<Denial>) -> Self {
        if denials.is_empty() { Self::Plain(end) } else { Self::WithDenials { end, denials } }
    }

    pub fn end(&self) -> CommandEnd {
        let (Self::Plain(end) | Self::WithDenials { end, .. }) = self;
        *end
    }

    pub fn denials(&self) -> &[Denial] {
        match self {
            Self::Plain(_) => &[],
            Self::WithDenials { denials, .. } => denials,
        }
    }
}

impl JobKind for RunUserCommand {
    type Output = CommandReport;

    fn into_job(self) -> Job {
        Job::Run(self.0)
    }
}

/// Gives the agent one prompt, and reports what it does until it ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub prompt: String,
    pub max_turns: Option<u32>,
    pub max_budget_usd: Option<f64>,
    /// Only an agent in a sandbox can be held to this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
    pub conversation: ConversationId,
    /// The conversation exists already, and this turn continues it.
    pub resume: bool,
    /// Text that is added to the system prompt.
    pub briefing: Option<String>,
    /// A claim that holds the user's work, which the model may not delete.
    pub sandbox: Option<ClaimName>,
    #[serde(default)]
    pub events: EventFormat,
}

impl Turn {
    /// The first turn of a conversation, with no limits.
    pub fn new(prompt: String, conversation: ConversationId) -> Self {
        Self {
            prompt,
            max_turns: None,
            max_budget_usd: None,
            max_tokens: None,
            conversation,
            resume: false,
            briefing: None,
            sandbox: None,
            events: EventFormat::Neutral,
        }
    }
}

/// The form in which the brain reports what the agent does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventFormat {
    /// The agent's own lines. An operator that does not name a format can read only these.
    #[default]
    Native,
    Neutral,
}

/// How the agent's process ended.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentExit {
    /// `None` if a signal ended the process.
    pub exit_code: Option<i32>,
    pub stderr: String,
}

impl JobKind for Turn {
    type Output = AgentExit;

    fn into_job(self) -> Job {
        Job::Turn(self)
    }
}

/// Runs `bh mcp`. The link's data is its stdin and stdout.
pub struct ServeMcp;

impl JobKind for ServeMcp {
    type Output = ();

    fn into_job(self) -> Job {
        Job::Mcp
    }
}

/// Like `ServeMcp`, in a sandbox that holds the user's work. An older brain does not know this job.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ServeMcpIn {
    pub sandbox: ClaimName,
    /// Text that the server gives its client as instructions for the model.
    pub briefing: String,
}

impl JobKind for ServeMcpIn {
    type Output = ();

    fn into_job(self) -> Job {
        Job::McpIn(self)
    }
}

/// Opens a UDP port, names it in a `Reply::Listening`, and answers datagrams until it is stopped.
pub struct Echo;

impl JobKind for Echo {
    type Output = ();

    fn into_job(self) -> Job {
        Job::Echo
    }
}

/// A file that the brain keeps for a session, and loses when its pod is replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SessionFile {
    Conversation(ConversationId),
    /// The session's audit lines, which are its policy's history.
    Journal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "bool", into = "bool")]
pub enum Presence {
    Present,
    Absent,
}

impl From<bool> for Presence {
    fn from(exists: bool) -> Self {
        if exists { Self::Present } else { Self::Absent }
    }
}

impl From<Presence> for bool {
    fn from(presence: Presence) -> Self {
        presence == Presence::Present
    }
}

/// Asks whether the brain has a file.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct HasFile(pub SessionFile);

impl JobKind for HasFile {
    type Output = Presence;

    fn into_job(self) -> Job {
        Job::Has(self)
    }
}

/// Has the brain send a file as the link's data, if it has the file.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct FetchFile(pub SessionFile);

impl JobKind for FetchFile {
    type Output = Presence;

    fn into_job(self) -> Job {
        Job::Save(self)
    }
}

/// Has the brain replace a file with the link's data.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct RestoreFile(pub SessionFile);

impl JobKind for RestoreFile {
    type Output = ();

    fn into_job(self) -> Job {
        Job::Restore(self)
    }
}

/// Has the brain delete all that it keeps of a conversation. An older brain does not know this job.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ForgetConversation(pub ConversationId);

impl JobKind for ForgetConversation {
    type Output = ();

    fn into_job(self) -> Job {
        Job::Forget(self)
    }
}

/// Gives the brain the stored lines of the link's shared history, as the link's data. It keeps those that it lacks.
pub struct JoinHistory;

impl JobKind for JoinHistory {
    type Output = ();

    fn into_job(self) -> Job {
        Job::JoinHistory
    }
}

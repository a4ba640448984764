//! The events that a command reports while it runs. Their names and fields are part of `--output json`.

use console::Style;
use serde::Serialize;
use serde_json::Value;

/// What kind of event a message is, and the fields that its JSON line has beside `event` and `message`.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Event<'a> {
    Note,
    /// A step that takes a while has begun.
    Started,
    Done {
        #[serde(skip_serializing_if = "Option::is_none")]
        seconds: Option<f64>,
    },
    Warning,
    Error {
        exit_code: u8,
        next: Option<&'a str>,
    },
    /// A line of the log that `-v` turns on.
    Log,
    Target(&'a TargetSummary),
    Requirement(&'a Requirement),
    /// What the agent says between tool calls.
    Commentary,
    /// The model chooses a tool's input and a sandbox shapes its result, so neither has a schema here.
    ToolCall {
        tool: &'a str,
        input: &'a Value,
    },
    ToolResult {
        tool: &'a str,
        input: &'a Value,
        result: &'a Value,
        is_error: bool,
    },
    ChangeSet {
        id: &'a str,
    },
    Checkpoint {
        id: &'a str,
    },
    Released {
        claims: &'a [String],
    },
    /// A call waits for a person.
    Approval {
        id: &'a str,
    },
}

/// The account and the cluster that a command acts on.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TargetSummary {
    pub account: Option<String>,
    pub caller: Option<String>,
    pub cluster: Option<String>,
    pub context: Option<String>,
    pub namespace: String,
    pub region: Option<String>,
}

/// Something that `setup` needs of the account, the cluster or this machine.
#[derive(Clone, Debug, Serialize)]
pub struct Requirement {
    pub id: &'static str,
    pub result: Standing,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Met,
    Warning,
    Unmet,
    Undetermined,
}

/// What stands before a message in text output. The text carries the meaning, and the colour only repeats it.
pub(super) struct Mark {
    pub text: &'static str,
    pub style: Style,
}

impl Event<'_> {
    /// The value of the JSON field `event`.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Note => "note",
            Self::Started => "started",
            Self::Done { .. } => "done",
            Self::Warning => "warning",
            Self::Error { .. } => "error",
            Self::Log => "log",
            Self::Target(_) => "target",
            Self::Requirement(_) => "requirement",
            Self::Commentary => "commentary",
            Self::ToolCall { .. } => "tool_call",
            Self::ToolResult { .. } => "tool_result",
            Self::ChangeSet { .. } => "change_set",
            Self::Checkpoint { .. } => "checkpoint",
            Self::Released { .. } => "released",
            Self::Approval { .. } => "approval",
        }
    }

    pub(super) fn mark(&self) -> Mark {
        let plain = Style::new();
        let (text, style) = match self {
            Self::Note | Self::ChangeSet { .. } | Self::Released { .. } => ("", plain),
            Self::Started => ("… ", plain.dim()),
            Self::Checkpoint { .. } => ("· ", plain.dim()),
            Self::Done { .. } => ("✓ ", plain.green()),
            Self::Warning => ("warning: ", plain.yellow().bold()),
            Self::Error { .. } => ("error: ", plain.red().bold()),
            Self::Log => ("log: ", plain.dim()),
            Self::Approval { .. } => ("? ", plain.yellow().bold()),
            Self::Target(_) => ("▸ ", plain.cyan()),
            Self::Requirement(requirement) => match requirement.result {
                Standing::Met => ("✓ ", plain.green()),
                Standing::Warning => ("! ", plain.yellow()),
                Standing::Unmet => ("✗ ", plain.red()),
                Standing::Undetermined => ("? ", plain.yellow()),
            },
            Self::Commentary => ("  ", plain),
            Self::ToolCall { .. } => ("→ ", plain.cyan()),
            Self::ToolResult { is_error: true, .. } => ("  ✗ ", plain.red()),
            Self::ToolResult { is_error: false, .. } => ("  ← ", plain.dim()),
        };
        Mark { text, style }
    }
}

//! Why settings are refused. No error quotes a value, since a value may be a secret on the wrong line.

use std::borrow::Cow;
use std::io;
use std::path::PathBuf;

/// What a refused value should have been, in words that follow "must be".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Expected(Cow<'static, str>);

impl Expected {
    pub(super) fn new(description: impl Into<Cow<'static, str>>) -> Self {
        Self(description.into())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("cannot read {}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("cannot read {}", path.display())]
    UnreadableToml { path: PathBuf, source: io::Error },
    #[error("cannot read {variable} {}", path.display())]
    ToolFile { variable: &'static str, path: PathBuf, source: io::Error },
    /// Every line and every value that is wrong by itself.
    #[error("{}", problems.join("\n"))]
    Invalid { problems: Vec<String>, may_be_another_programs: bool },
    #[error("{}", .0.join("\n"))]
    InvalidToml(Vec<String>),
    #[error(
        "the origin of the MCP server {0} is also a destination, or an origin of the hands, \
         by which the agent could call any of its tools"
    )]
    ServerIsDestination(String),
    /// A name that is made from the namespace breaks the rules of its service.
    #[error("{key} defaults to {name}, but must be {expected}")]
    DerivedName { key: &'static str, name: String, expected: Expected },
    #[error("both ANTHROPIC_API_KEY ({anthropic_origin}) and BEDROCK_API_KEY ({bedrock_origin}) are set")]
    TwoModelKeys { anthropic_origin: String, bedrock_origin: String },
    #[error("{limit} is below {request}")]
    LimitBelowRequest { limit: &'static str, request: &'static str },
    #[error("IMAGE_REPOSITORY has a tag, but bh chooses the tag")]
    TaggedRepository,
}

impl SettingsError {
    /// What the user can do about it.
    pub fn hint(&self) -> String {
        let hint = match self {
            Self::Unreadable { .. } => "correct the file, or name another with --env-file",
            Self::UnreadableToml { .. } => "correct the file, or name another with TOML_FILE",
            Self::InvalidToml(_) => {
                "correct the file; docs/roles.md, own-tools.md, agents.md and runs.md describe every key"
            }
            Self::ServerIsDestination(_) => "give the server a host name or a port of its own",
            Self::ToolFile { variable, .. } => &format!("correct {variable}, or unset it"),
            Self::Invalid { may_be_another_programs: true, .. } => {
                "correct the line; if another program needs it as it is, give bh its own value in bh.env or as BH_KEY"
            }
            Self::Invalid { .. } => "correct the setting; `bh generate env-example` describes every key",
            Self::DerivedName { key, .. } => &format!("set {key}"),
            Self::TwoModelKeys { .. } => "unset one of them, or put only the one for bh in bh.env",
            Self::LimitBelowRequest { request, .. } => &format!("lower {request} too"),
            Self::TaggedRepository => "remove it, or set BRAIN_IMAGE",
        };
        hint.to_owned()
    }
}

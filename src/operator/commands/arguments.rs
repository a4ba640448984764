//! Arguments that several commands take.

use std::path::PathBuf;
use std::time::Duration;

use crate::operator::changes::GitHistory;
use crate::operator::session::{SessionKind, SessionOptions};
use crate::operator::settings::parse;
use crate::shared::role::RoleName;

#[derive(clap::Args)]
pub struct WorkspaceArguments {
    /// Put this folder in the sandbox, and bring changes back as a change set
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Send N commits too, which may hold secrets
    #[arg(long, value_name = "N|all")]
    pub git_history: Option<GitHistory>,
    /// Put this folder at /input, read-only
    #[arg(long, value_name = "DIR")]
    pub input: Option<PathBuf>,
}

impl WorkspaceArguments {
    pub fn session(&self, kind: SessionKind, role: Option<RoleName>) -> SessionOptions<'_> {
        let Self { workspace, git_history, input } = self;
        SessionOptions {
            folder: workspace.as_deref(),
            git_history: *git_history,
            input: input.as_deref(),
            role,
            ..SessionOptions::new(kind)
        }
    }

    /// Whether there is anything to put in a sandbox.
    pub fn has_files(&self) -> bool {
        self.workspace.is_some() || self.git_history.is_some() || self.input.is_some()
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    parse::duration(text).map_err(|expected| format!("expected {expected}"))
}

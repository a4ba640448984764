//! Copies a preset's conversation to the brain, since the agent's sandbox ends with the turn.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::transfer::{self, read_at_most, shell};
use crate::pod::model::Ledger;
use crate::pod::sandbox::{Sandboxd, Variables};

const MAX_MIB: u64 = 64;
const COPY_TIMEOUT: Duration = Duration::from_secs(60);
const COPY_INTERVAL: Duration = Duration::from_secs(5);
/// The pattern is `$0`, which is expanded since it is not quoted.
const PRINT_FIRST_MATCH: &str = r#"set -- $0; test ! -f "$1" || cat "$1""#;

pub struct Conversation {
    /// A pattern of the shell that matches the file in the sandbox.
    pub pattern: String,
    pub in_brain: PathBuf,
}

impl Conversation {
    /// A turn can be killed with no notice, so its conversation is copied whenever the model has said more.
    pub async fn follow(&self, sandboxd: &Sandboxd, ledger: &Ledger) -> Infallible {
        let mut copied_at = ledger.tokens();
        loop {
            sleep(COPY_INTERVAL).await;
            let tokens = ledger.tokens();
            // The copy at the turn's end reports a failure that lasts.
            if tokens != copied_at && self.copy(sandboxd).await.is_ok() {
                copied_at = tokens;
            }
        }
    }

    pub async fn copy(&self, sandboxd: &Sandboxd) -> Result<()> {
        let command = shell(PRINT_FIRST_MATCH, &self.pattern);
        let read = |stdout| read_at_most(MAX_MIB, "it", stdout);
        let ended =
            timeout(COPY_TIMEOUT, transfer::run(sandboxd, command, Variables::new(), Bytes::new(), read)).await??;
        ensure!(ended.exit_code == 0, "{}", ended.stderr);
        // An agent that failed early has written nothing, and one that is at work may be within a line.
        let Some(last_line_end) = memchr::memrchr(b'\n', &ended.read) else { return Ok(()) };
        std::fs::create_dir_all(self.in_brain.parent().context("the file has no folder")?)?;
        let partial = self.in_brain.with_extension("partial");
        std::fs::write(&partial, &ended.read[..=last_line_end])?;
        Ok(std::fs::rename(partial, &self.in_brain)?)
    }
}

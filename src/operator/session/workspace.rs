//! Moves a tree into a sandbox and back, as a tar stream through a command. Every supported sandboxd can do that.

use std::fs::File;
use std::io::{BufWriter, Seek, Write};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use tokio::io::{AsyncRead, empty};
use tokio_util::io::InspectReader;

use super::events::{Activity, ActivityGuard, Observer, SessionEvent};
use crate::operator::changes::{MARKER, MAX_ARCHIVE_BYTES, Snapshot};
use crate::operator::target::connection::Jobs;
use crate::operator::ui::Failure;
use crate::shared::ids::ClaimName;
use crate::shared::link::Stream;
use crate::shared::link::jobs::{CommandEnd, RunCommand};
use crate::shared::text::shorten;

/// A volume has a `lost+found` that only root can read.
const PACK: &str = "tar -cf - --exclude=./lost+found .";
const SCRIPT_TIMEOUT_SECONDS: u64 = 3600;
const MAX_STDERR_BYTES: usize = 4096;
const MAX_STDERR_CHARS: usize = 600;

/// The folder `/workspace` of one sandbox.
pub struct Workspace<'a> {
    pub jobs: &'a Jobs,
    pub claim: &'a ClaimName,
    pub observer: &'a dyn Observer,
}

struct ScriptOutcome {
    end: CommandEnd,
    stderr: String,
}

impl ScriptOutcome {
    fn succeeded(&self) -> bool {
        self.end == CommandEnd::Exited(0)
    }

    /// Whether GNU tar's only complaint is of files that changed while it read them.
    fn only_saw_files_change(&self) -> bool {
        self.end == CommandEnd::Exited(1)
            && !self.stderr.is_empty()
            && self.stderr.lines().all(|line| line.contains("changed as we read it"))
    }
}

impl Workspace<'_> {
    /// Whether the workspace is known to hold nothing, not even the marker of an upload.
    pub async fn is_empty(&self) -> Result<bool> {
        const EMPTY: i32 = 2;
        let script = format!("test -f {MARKER} && exit 0; ls -A | grep -qv '^lost+found$' && exit 1; exit {EMPTY}");
        let outcome = self.run_script(&script, empty(), |_| Ok(())).await?;
        Ok(outcome.end == CommandEnd::Exited(EMPTY))
    }

    pub async fn upload(&self, snapshot: &Snapshot) -> Result<()> {
        let files = snapshot.entries.len();
        let mut archive = snapshot.archive.try_clone()?;
        archive.rewind()?;
        let total_bytes = archive.metadata()?.len();
        let _uploading = ActivityGuard::begin(self.observer, Activity::Uploading { files, bytes: total_bytes });
        let mut bytes = 0;
        let input = InspectReader::new(tokio::fs::File::from_std(archive), |read| {
            bytes += read.len() as u64;
            self.observer.observe(SessionEvent::Transferred { bytes, total_bytes });
        });
        let outcome = self.run_script("tar -xpf -", input, |_| Ok(())).await?;
        if outcome.succeeded() {
            self.observer.observe(SessionEvent::Uploaded { files });
            return Ok(());
        }
        if outcome.stderr.contains("No space left") {
            let failure = Failure::failed("the folder does not fit in the sandbox's workspace");
            bail!(failure.hint("raise HANDS_WORKSPACE_SIZE and run `bh setup`, or use .bhignore"));
        }
        bail!("unpack the folder in the sandbox: {}", outcome.stderr)
    }

    /// Fills `archive` with the workspace. A file that tar skipped would read as deleted, so that is never accepted.
    pub async fn download(&self, archive: &File, expected_bytes: u64) -> Result<()> {
        let _downloading = ActivityGuard::begin(self.observer, Activity::Downloading { expected_bytes });
        let mut outcome = self.pack_into(archive, PACK, expected_bytes).await?;
        let mut is_usable = outcome.succeeded();
        // The last attempt alters modes, and so the changes, which is better than to lose the work.
        let retries = [PACK.to_owned(), format!("chmod -R u+rX . 2>/dev/null; {PACK}")];
        for script in retries {
            if is_usable {
                break;
            }
            outcome = self.pack_into(archive, &script, expected_bytes).await?;
            // A process that keeps writing would defeat every attempt, so a retry may accept a file that changed.
            is_usable = outcome.succeeded() || outcome.only_saw_files_change();
        }
        ensure!(is_usable, "pack the workspace in the sandbox: {}", outcome.stderr);
        for line in outcome.stderr.lines() {
            self.observer.observe(SessionEvent::PackWarning(line));
        }
        Ok(())
    }

    /// Replaces the content of `archive` with the output of `script`.
    async fn pack_into(&self, mut archive: &File, script: &str, expected_bytes: u64) -> Result<ScriptOutcome> {
        archive.set_len(0)?;
        archive.rewind()?;
        let mut writer = BufWriter::new(archive);
        let mut bytes = 0;
        let write = |received: &[u8]| {
            bytes += received.len() as u64;
            ensure!(bytes <= MAX_ARCHIVE_BYTES, "the workspace has grown beyond {} GiB", MAX_ARCHIVE_BYTES >> 30);
            self.observer.observe(SessionEvent::Transferred { bytes, total_bytes: expected_bytes.max(bytes) });
            Ok(writer.write_all(received)?)
        };
        let outcome = self.run_script(script, empty(), write).await?;
        writer.flush()?;
        Ok(outcome)
    }

    async fn run_script(
        &self,
        script: &str,
        stdin: impl AsyncRead + Unpin,
        mut on_stdout: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<ScriptOutcome> {
        let command = ["/bin/sh", "-c", script].map(String::from).into();
        let job =
            RunCommand { claim: self.claim.clone(), command, seconds: Some(SCRIPT_TIMEOUT_SECONDS), audited: false };
        let mut stderr = Vec::new();
        let on_output = async |stream, bytes: Bytes| match stream {
            Stream::Main => on_stdout(&bytes),
            Stream::Stderr => {
                let room = MAX_STDERR_BYTES - stderr.len();
                stderr.extend(bytes.iter().take(room));
                Ok(())
            }
        };
        let end = self.jobs.exchange(job, stdin, on_output).await?;
        Ok(ScriptOutcome { end, stderr: shorten(String::from_utf8_lossy(&stderr).trim(), MAX_STDERR_CHARS) })
    }
}

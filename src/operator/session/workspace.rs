//! Moves a tree into a sandbox and back, as a tar stream through a command. That works with every supported sandboxd.

use std::fs::File;
use std::io::{BufWriter, Seek, Write};

use anyhow::{Result, bail, ensure};

use crate::operator::changes::{MARKER, MAX_ARCHIVE_BYTES, Snapshot};
use crate::operator::target::connection::BrainConnection;
use crate::operator::ui::Failure;
use crate::operator::ui::Printer;
use crate::shared::link::protocol::Job;
use crate::shared::text::{count, shorten};

/// A volume has a `lost+found` that only root can read.
const PACK: &str = "tar -cf - --exclude=./lost+found .";
/// GNU tar's code for a file that changed while it was read.
const CHANGED_MEANWHILE: u64 = 1;

pub struct Workspace<'a> {
    pub remote: &'a BrainConnection,
    pub claim: &'a str,
    pub printer: &'a Printer,
}

impl Workspace<'_> {
    /// The script's exit code and stderr.
    async fn shell(
        &self,
        script: &str,
        input: impl tokio::io::AsyncRead + Unpin,
        mut output: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<(Option<u64>, String)> {
        let job = Job::Run {
            claim: self.claim.into(),
            command: ["/bin/sh", "-c", script].map(String::from).into(),
            seconds: Some(3600),
        };
        let mut complaints = Vec::new();
        let sort = async |bytes: bytes::Bytes, is_stderr| match is_stderr {
            true => {
                complaints.extend(bytes.iter().take(4096usize.saturating_sub(complaints.len())));
                Ok(())
            }
            false => output(&bytes),
        };
        let code = self.remote.exchange(job, input, sort).await?.as_u64();
        Ok((code, shorten(String::from_utf8_lossy(&complaints).trim(), 600)))
    }

    /// Whether the sandbox holds an upload, and whether it holds anything.
    pub async fn look(&self) -> Result<(bool, bool)> {
        let script = format!("test -f {MARKER} && exit 0; ls -A | grep -qv '^lost+found$' && exit 1; exit 2");
        let (code, _) = self.shell(&script, tokio::io::empty(), |_| Ok(())).await?;
        Ok((code == Some(0), code != Some(2)))
    }

    pub async fn upload(&self, snapshot: &Snapshot) -> Result<()> {
        let step = self.printer.step(format!("sending {}", count(snapshot.entries.len(), "file")));
        let mut archive = snapshot.archive.try_clone()?;
        archive.rewind()?;
        let bar = step.bytes(Some(archive.metadata()?.len()));
        let input =
            tokio_util::io::InspectReader::new(tokio::fs::File::from_std(archive), |bytes| bar.inc(bytes.len() as u64));
        match self.shell("tar -xpf -", input, |_| Ok(())).await? {
            (Some(0), _) => step.done(format!("sent {} to /workspace", count(snapshot.entries.len(), "file"))),
            (_, complaints) if complaints.contains("No space left") => {
                bail!(
                    Failure::failed("the folder does not fit in the sandbox's workspace")
                        .hint("raise HANDS_WORKSPACE_SIZE and run `bh setup`, or use .bhignore")
                )
            }
            (_, complaints) => bail!("unpack the folder in the sandbox: {complaints}"),
        }
        Ok(())
    }

    /// Fills `archive`. A file that tar skipped would read as deleted, so only a clean run counts.
    pub async fn download(&self, mut archive: File, expected_bytes: u64) -> Result<File> {
        let step = self.printer.step("fetching the workspace");
        let bar = step.bytes(Some(expected_bytes));
        let mut last = String::new();
        for script in [PACK.to_owned(), PACK.to_owned(), format!("chmod -R u+rX . 2>/dev/null; {PACK}")] {
            archive.set_len(0)?;
            archive.rewind()?;
            bar.reset();
            let (mut writer, mut received) = (BufWriter::new(&archive), 0);
            let store = |bytes: &[u8]| {
                received += bytes.len() as u64;
                ensure!(
                    received <= MAX_ARCHIVE_BYTES,
                    "the workspace has grown beyond {} GiB",
                    MAX_ARCHIVE_BYTES >> 30
                );
                bar.set_length(expected_bytes.max(received));
                bar.set_position(received);
                Ok(writer.write_all(bytes)?)
            };
            let (code, complaints) = self.shell(&script, tokio::io::empty(), store).await?;
            writer.flush()?;
            drop(writer);
            let only_changed = complaints.lines().all(|line| line.contains("changed as we read it"));
            if code == Some(0) || (code == Some(CHANGED_MEANWHILE) && only_changed && !last.is_empty()) {
                complaints.lines().for_each(|line| self.printer.warn(line));
                return Ok(archive);
            }
            last = complaints;
        }
        bail!("pack the workspace in the sandbox: {last}")
    }
}

//! Puts files into a sandbox's `/workspace`, lists them, and takes them out. They travel as tar streams.

use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use tokio::task::block_in_place;
use tokio_util::io::InspectReader;

use super::events::{Activity, ActivityGuard, Observer, SessionEvent};
use super::shell::{ScriptOutcome, Shell};
use crate::operator::changes::{
    FetchPlan, KnownFiles, Lister, Listing, MAX_ARCHIVE_BYTES, OLD_MARKER, RECORD_FORMAT, Snapshot, Update,
};
use crate::operator::ui::Failure;
use crate::shared::link::jobs::CommandEnd;
use crate::shared::names::WORKSPACE;

/// An empty file that says that the folder was sent to this pod. A new pod would otherwise read as "delete everything".
pub const MARKER: &str = "/tmp/.bh-workspace";
/// The settings of the sandbox's user, whose home is `/tmp`.
pub const GIT_SETTINGS: &str = "/tmp/.gitconfig";
const MAX_LISTING_BYTES: usize = 256 << 20;
/// What GNU find and GNU tar say of a file that another process changes or removes while they work.
const SIGNS_OF_CHURN: &[&str] = &[
    ": No such file or directory",
    ": Not a directory",
    ": file changed as we read it",
    ": File removed before we read it",
    "; padding with zeros",
    "tar: Exiting with failure status due to previous errors",
];
const MAX_SHOWN_WARNINGS: usize = 5;

/// The folder `/workspace` of one sandbox.
pub struct Workspace<'a> {
    pub shell: Shell<'a>,
    pub observer: &'a dyn Observer,
}

/// What becomes of a reading during which files changed or vanished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Churn {
    Refuse,
    /// A process that keeps writing would otherwise defeat every attempt.
    Accept,
}

impl Workspace<'_> {
    /// Whether the workspace is known to hold nothing.
    pub async fn is_empty(&self) -> Result<bool> {
        const EMPTY: i32 = 2;
        let script = format!("ls -A | grep -qv '^lost+found$' && exit 1; exit {EMPTY}");
        Ok(self.shell.run(&script).await?.end == CommandEnd::Exited(EMPTY))
    }

    pub async fn has_marker(&self) -> Result<bool> {
        Ok(self.shell.run(&format!("test -f {MARKER} || test -f {OLD_MARKER}")).await?.succeeded())
    }

    /// Sends a folder, and returns what will show which of its files are still as they were sent.
    pub async fn upload(&self, snapshot: &Snapshot) -> Result<KnownFiles> {
        let files = snapshot.entries.len();
        let bytes = snapshot.archive.metadata()?.len();
        let _uploading = ActivityGuard::begin(self.observer, Activity::Uploading { files, bytes });
        self.unpack(&format!("tar -xpf - && : >{MARKER}"), &snapshot.archive).await?;
        // The top folder is touched a tick of the clock later, so that its time of change is after that of each file.
        let list_folders =
            format!("sleep 0.02; touch .; find ./ -path ./lost+found -prune -o -type d -printf '{RECORD_FORMAT}'");
        // Without GNU's find this lists nothing, and no file is known.
        let (_, folders) = self.read_listing(&list_folders, &[]).await?;
        self.observer.observe(SessionEvent::Uploaded { files, folder: WORKSPACE });
        block_in_place(|| KnownFiles::after_upload(snapshot, &folders))
    }

    /// Brings in the user's edits. The files get the sandbox's own time, so that a build sees them as new.
    pub async fn update(&self, update: &Update) -> Result<()> {
        if !update.deleted.is_empty() {
            // A folder goes with its last file, as it does under git.
            let script = r#"xargs -0 sh -c 'rm -f "$@" || exit
                for file; do rmdir -p "${file%/*}" 2>/dev/null; done; exit 0' sh"#;
            let outcome = self.shell.pipe(script, update.deletions().as_slice(), |_| Ok(())).await?;
            ensure!(outcome.succeeded(), outcome.failure("delete files"));
        }
        self.unpack("tar -xpmf -", &update.files.archive).await
    }

    /// Lets git work in the workspace, which belongs to root. Returns whether there is a repository in it.
    pub async fn prepare_for_git(&self) -> Result<bool> {
        let settings = r"[safe]\ndirectory = %s\n[user]\nname = agent\nemail = agent@sandbox.invalid\n";
        let script = format!(r#"test -e {GIT_SETTINGS} || printf '{settings}' "$PWD" >{GIT_SETTINGS}; test -e .git"#);
        Ok(self.shell.run(&script).await?.succeeded())
    }

    pub async fn has_git(&self) -> Result<bool> {
        Ok(self.shell.run("command -v git").await?.succeeded())
    }

    /// `archive` holds `.git`, of which a part would be worse than none.
    pub async fn upload_history(&self, archive: &File) -> Result<()> {
        self.unpack("tar -xpf - || { rm -rf .git; exit 1; }", archive).await
    }

    /// Runs a script that reads `archive` from its start, and reports the progress.
    async fn unpack(&self, script: &str, archive: &File) -> Result<()> {
        let mut archive = archive.try_clone()?;
        archive.rewind()?;
        let total_bytes = archive.metadata()?.len();
        let mut bytes = 0;
        let input = InspectReader::new(tokio::fs::File::from_std(archive), |read| {
            bytes += read.len() as u64;
            self.observer.observe(SessionEvent::Transferred { bytes, total_bytes });
        });
        // Reading in larger blocks wakes sandboxd less often. A tar that is not GNU's ignores the variable.
        let script = format!("export TAR_OPTIONS=--blocking-factor=2048; {script}");
        let outcome = self.shell.pipe(&script, input, |_| Ok(())).await?;
        if outcome.succeeded() {
            return Ok(());
        }
        if outcome.stderr.contains("No space left") {
            let failure = Failure::failed("the folder does not fit in the sandbox's workspace");
            bail!(failure.hint("raise HANDS_WORKSPACE_SIZE and run `bh setup`, or use .bhignore"));
        }
        bail!(outcome.failure("unpack the folder"))
    }

    /// Lists what `folder`'s rules do not leave out. This is `None` if the image lacks GNU's find or tar.
    pub async fn list(&self, folder: &Path, base: &Snapshot, churn: Churn) -> Result<Option<Listing>> {
        const NOT_GNU: i32 = 99;
        let list_level = format!(
            r#"printf '%s\0' "$(date +%s.%N)"
            xargs -0 sh -c 'exec find "$@" -mindepth 1 -maxdepth 1 -printf "$0"' '{RECORD_FORMAT}'"#
        );
        let mut script = format!(
            "{{ find . -maxdepth 0 -printf '' && tar --version | grep -q GNU; }} || exit {NOT_GNU}; {list_level}"
        );
        let mut lister = Lister::new(folder, base);
        while let Some(folders) = lister.next_folders() {
            let (outcome, answer) = self.read_listing(&script, &folders).await?;
            if outcome.end == CommandEnd::Exited(NOT_GNU) {
                return Ok(None);
            }
            self.accept(&outcome, churn, "list the workspace")?;
            block_in_place(|| lister.read(answer.as_slice()))?;
            script.clone_from(&list_level);
        }
        Ok(Some(lister.finish()))
    }

    /// Runs a script that lists entries, and returns how it ended and what it printed.
    async fn read_listing(&self, script: &str, input: &[u8]) -> Result<(ScriptOutcome, Vec<u8>)> {
        let mut answer = Vec::new();
        let keep = |received: &[u8]| {
            answer.extend_from_slice(received);
            ensure!(answer.len() <= MAX_LISTING_BYTES, "the workspace has too many files to list");
            Ok(())
        };
        let outcome = self.shell.pipe(script, input, keep).await?;
        Ok((outcome, answer))
    }

    /// Fills `archive` with the files that `plan` needs.
    pub async fn pack_some(&self, plan: &FetchPlan<'_>, archive: &File, churn: Churn) -> Result<()> {
        let script = "tar -cf - --no-recursion --no-unquote --null -T -";
        self.pack(script, &plan.names(), archive, plan.bytes(), churn).await
    }

    /// Fills `archive` with the whole workspace.
    pub async fn pack_all(&self, archive: &File, expected_bytes: u64, churn: Churn) -> Result<()> {
        // A volume has a `lost+found` that only root can read.
        let script = "tar -cf - --exclude=./lost+found .";
        self.pack(script, &[], archive, expected_bytes, churn).await
    }

    /// Lets the owner read everything. The new modes show up as changes, which is better than to lose the work.
    pub async fn make_readable(&self) -> Result<()> {
        self.shell.run("chmod -R u+rX .").await?;
        Ok(())
    }

    /// Writes the output of `script` to `archive` as it arrives, and reports the progress.
    async fn pack(&self, script: &str, input: &[u8], archive: &File, expected_bytes: u64, churn: Churn) -> Result<()> {
        let mut writer = BufWriter::new(archive);
        let mut bytes = 0;
        let write = |received: &[u8]| {
            bytes += received.len() as u64;
            ensure!(bytes <= MAX_ARCHIVE_BYTES, "the workspace has grown beyond {} GiB", MAX_ARCHIVE_BYTES >> 30);
            self.observer.observe(SessionEvent::Transferred { bytes, total_bytes: expected_bytes.max(bytes) });
            Ok(writer.write_all(received)?)
        };
        let outcome = self.shell.pipe(script, input, write).await?;
        writer.flush()?;
        self.accept(&outcome, churn, "pack the workspace")
    }

    fn accept(&self, outcome: &ScriptOutcome, churn: Churn, action: &'static str) -> Result<()> {
        require_whole(outcome, churn, action)?;
        for line in outcome.stderr.lines().take(MAX_SHOWN_WARNINGS) {
            self.observer.observe(SessionEvent::PackWarning(line));
        }
        Ok(())
    }
}

/// A file that was skipped would read as deleted, so that is accepted only of a file which had really vanished.
fn require_whole(outcome: &ScriptOutcome, churn: Churn, action: &'static str) -> Result<()> {
    // With these codes tar and xargs report trouble with single files, after which they have gone on to the end.
    let ran_to_its_end = matches!(outcome.end, CommandEnd::Exited(1 | 2 | 123));
    let is_churn = |line: &str| SIGNS_OF_CHURN.iter().any(|sign| line.ends_with(sign));
    let only_met_churn = !outcome.stderr.is_empty() && !outcome.stderr_is_cut && outcome.stderr.lines().all(is_churn);
    if outcome.succeeded() || (churn == Churn::Accept && ran_to_its_end && only_met_churn) {
        return Ok(());
    }
    bail!(outcome.failure(action))
}

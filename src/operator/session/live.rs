//! A session while `bh` is connected to it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use super::lifecycle;
use super::store::{Loss, Record, Shelf, Stored};
use super::workspace::Workspace;
use crate::operator::changes::{ChangeSet, LeftOut, Snapshot, Store};
use crate::operator::folders;
use crate::operator::session::audit_log as local;
use crate::operator::settings::Size;
use crate::operator::target::Target;
use crate::operator::target::connection::BrainConnection;
use crate::operator::turn::run as turn;
use crate::operator::ui::Failure;
use crate::operator::ui::Printer;
use crate::shared::audit::ChainVerifier;
use crate::shared::link::protocol::{Job, Kept, Open, Turn};
use crate::shared::text::{count, duration};
use crate::shared::untyped::Object;
use crate::shared::uptime::restarted_since;

pub struct Wanted<'a> {
    /// Names a session that has no name of its own.
    pub purpose: &'a str,
    pub name: Option<&'a str>,
    pub folder: Option<&'a Path>,
    pub keep: bool,
}

#[derive(Default)]
pub struct Harvest {
    pub set: Option<ChangeSet>,
    pub left_out: LeftOut,
}

pub struct Live<'a> {
    pub remote: BrainConnection,
    pub record: Record,
    pub left_out: LeftOut,
    target: &'a Target,
    printer: &'a Printer,
    stored: Option<Stored>,
    base: Option<Snapshot>,
}

fn resolve(folder: &Path) -> Result<PathBuf> {
    let found = folder.canonicalize().ok().filter(|folder| folder.is_dir() && folder.to_str().is_some());
    found.context(Failure::usage(format!("--workspace {} is not a folder", folder.display())))
}

fn age(time: Timestamp) -> Duration {
    Timestamp::now().duration_since(time).try_into().unwrap_or_default()
}

impl<'a> Live<'a> {
    pub async fn open(target: &'a Target, wanted: Wanted<'_>, printer: &'a Printer) -> Result<Self> {
        let (stored, record) = wanted.name.map(|name| Shelf::of(target)?.take(name, true)).transpose()?.unzip();
        let mut record = record.flatten().unwrap_or_else(|| Record::new(wanted.name.unwrap_or(wanted.purpose)));
        if let Some(folder) = wanted.folder.map(resolve).transpose()? {
            let late = Failure::usage("this session began without a folder, which would overwrite its files")
                .hint("start another session");
            ensure!(record.folder.is_some() || record.claim.is_none(), late);
            let known = record.folder.get_or_insert(folder.clone());
            ensure!(
                *known == folder,
                Failure::usage(format!("this session works on {}", known.display()))
                    .hint("leave out --workspace, or start another session")
            );
        }
        let open = Open {
            session: record.id.clone(),
            keep: wanted.keep || stored.is_some(),
            holds_work: record.folder.is_some(),
        };
        let remote = BrainConnection::open(target.kube()?, target.namespace(), open).await?;
        Ok(Self { remote, record, left_out: LeftOut::default(), target, printer, stored, base: None })
    }

    fn save(&self) -> Result<()> {
        self.stored.as_ref().map_or(Ok(()), |stored| stored.save(&self.record))
    }

    fn workspace(&self) -> Result<Workspace<'_>> {
        Ok(Workspace {
            remote: &self.remote,
            claim: self.record.claim.as_deref().context("the session has no sandbox")?,
            printer: self.printer,
        })
    }

    /// Gives the session its sandbox, with the folder in it.
    pub async fn prepare(&mut self) -> Result<()> {
        self.base = self.stored.as_ref().map(Stored::base).transpose()?.flatten();
        // A folder that is too large is refused before anything is claimed.
        let packed = if self.base.is_none() { self.pack()? } else { None };
        self.claim().await?;
        if self.base.is_some() && !self.refill().await? {
            self.printer.note("the workspace is as the session left it; later edits of the folder are not sent");
        }
        self.send(packed).await
    }

    /// Before a turn of a chat: the sandbox may have been lost while the user was thinking. A failure to look is no
    /// reason to end the conversation.
    pub async fn revisit(&mut self) {
        let looked = async {
            self.claim().await?;
            if self.record.untold == Some(Loss::Files) && self.base.is_some() {
                self.refill().await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = looked.await {
            self.printer.warn(format!("cannot tell whether the sandbox is as the last turn left it: {error:#}"));
        }
    }

    /// Whether the workspace was found empty, and was sent again.
    async fn refill(&mut self) -> Result<bool> {
        if self.workspace()?.look().await? != (false, false) {
            return Ok(false);
        }
        self.printer.warn("the sandbox no longer holds the workspace, so the folder is sent again; work that was collected is in `bh changes list`");
        (self.record.offered, self.record.offered_versions) = Default::default();
        let packed = self.pack()?;
        self.send(packed).await.map(|()| true)
    }

    async fn send(&mut self, packed: Option<Snapshot>) -> Result<()> {
        if let Some(snapshot) = packed {
            self.workspace()?.upload(&snapshot).await?;
            self.stored.iter().try_for_each(|stored| stored.save_base(&snapshot))?;
            self.base = Some(snapshot);
        }
        self.save()
    }

    fn pack(&mut self) -> Result<Option<Snapshot>> {
        let Some(folder) = &self.record.folder else { return Ok(None) };
        crate::operator::changes::recover_all(&folders::state("applying")?)?;
        let _reading = self.printer.spinner(format!("reading {}", folder.display()));
        let archive = self.stored.as_ref().map_or_else(spool, Stored::new_base_archive)?;
        let room = self.remote.config.limits.workspace.parse().map_or(u64::MAX, |size: Size| size.bytes());
        let (snapshot, left_out) = tokio::task::block_in_place(|| Snapshot::of_folder(folder, archive, room))?;
        left_out.lines().into_iter().for_each(|line| self.printer.note(line));
        self.left_out = left_out;
        Ok(Some(snapshot))
    }

    async fn claim(&mut self) -> Result<()> {
        let (mut keeps_files, mut loss) = (false, None);
        if let Some(name) = &self.record.claim {
            let claim =
                lifecycle::claims(self.target, &self.record.id).await?.into_iter().find(|claim| claim.name() == name);
            match futures::future::OptionFuture::from(
                claim.as_ref().map(|claim| lifecycle::sandbox(self.target, claim)),
            )
            .await
            .transpose()?
            .flatten()
            {
                Some(sandbox) => {
                    keeps_files = lifecycle::has_volume(&sandbox);
                    if lifecycle::is_suspended(&sandbox) {
                        let _resuming = self.printer.step("resuming the session's sandbox");
                        lifecycle::resume(self.target, &sandbox).await?;
                    }
                }
                None => {
                    self.printer.warn(
                        "the session's sandbox has expired or was deleted, and its files with it; this is a new one",
                    );
                    (self.record.claim, self.record.pod_uid, self.record.started) = (None, None, None);
                    self.record.untold = Some(Loss::Files);
                }
            }
        }
        self.save()?;
        let found = self.remote.sandbox(self.record.claim.clone(), self.target.settings.wait_timeout).await?;
        if self.record.pod_uid.as_ref().is_some_and(|known| *known != found.pod_uid) {
            loss = Some(if keeps_files { Loss::Processes } else { Loss::Files });
            if !keeps_files {
                self.printer.warn("the session's pod was replaced, and its files are gone");
            }
        } else if self.record.started.zip(found.started).is_some_and(|(old, new)| restarted_since(age(new), age(old))) {
            loss = Some(Loss::Processes);
            self.printer.warn("the session's sandbox has crashed and restarted, and its processes are gone");
        }
        self.record.untold = self.record.untold.max(loss);
        (self.record.claim, self.record.pod_uid, self.record.started) =
            (Some(found.claim), Some(found.pod_uid), found.started);
        self.save()?;
        // If this bh is killed, the session must still last.
        self.hold().await
    }

    async fn hold(&self) -> Result<()> {
        if self.stored.is_some() { self.remote.hold(self.target.settings.session_ttl).await } else { Ok(()) }
    }

    /// Whether the brain has the file, after sending it our copy if it had lost its own.
    async fn restore(&self, file: Kept, copy: &Path) -> Result<bool> {
        if self.brain_has(file.clone()).await? {
            return Ok(true);
        }
        let Ok(copy) = tokio::fs::File::open(copy).await else { return Ok(false) };
        self.remote.exchange(Job::Restore(file.clone()), copy, async |_, _| Ok(())).await?;
        if matches!(file, Kept::Conversation(_)) {
            self.printer.note("the brain has restarted; the conversation was restored from this machine");
            if self.record.turn_unsaved {
                self.printer.warn(
                    "its last turn was cut off before it was saved, and is lost; what that turn did to files remains",
                );
            }
        }
        Ok(true)
    }

    async fn fetch(&self, file: Kept) -> Result<Option<Vec<u8>>> {
        let mut content = Vec::new();
        let keep = async |bytes: bytes::Bytes, _| {
            content.extend_from_slice(&bytes);
            Ok(())
        };
        Ok((self.remote.exchange(Job::Save(file), tokio::io::empty(), keep).await? == true).then_some(content))
    }

    async fn brain_has(&self, file: Kept) -> Result<bool> {
        Ok(self.remote.exchange(Job::Has(file), tokio::io::empty(), async |_, _| Ok(())).await? == true)
    }

    /// Makes sure that the next turn continues the conversation and the policy's history.
    pub async fn recall(&mut self) -> Result<()> {
        let Some(stored) = &self.stored else { return Ok(()) };
        self.restore(Kept::Journal, &local::path(&self.record.id)?).await?;
        let journal = self.fetch(Kept::Journal).await?.unwrap_or_default();
        let mut chains = ChainVerifier::default();
        String::from_utf8_lossy(&journal).lines().for_each(|line| drop(chains.read(line)));
        if !local::catch_up(&self.record.id, &journal)? || !chains.faults.is_empty() {
            self.printer.warn("the session's audit lines are damaged or differ from the brain's, so the policy's history may be incomplete; see `bh audit --local`");
        }
        if !self.record.has_spoken {
            return Ok(());
        }
        if !self.restore(Kept::Conversation(self.record.conversation.clone()), &stored.transcript()).await? {
            let lost = Failure::failed(format!(
                "the conversation of session {} is lost: the brain restarted before it was saved",
                stored.name
            ));
            (self.record.has_spoken, self.record.conversation, self.record.cost_usd) =
                (false, turn::new_conversation(), 0.0);
            self.save()?;
            bail!(lost.hint("run this again to start a new conversation in the same sandbox"));
        }
        Ok(())
    }

    fn briefing(&self, resume: bool) -> Option<String> {
        let folder = self
            .base
            .as_ref()
            .map(|_| " The user's project is in its /workspace. What you change there is shown to the user as a diff.");
        let news = self.record.untold.map(|loss| match loss {
            Loss::Processes => " The sandbox has restarted since your last turn began, which ended its processes.",
            Loss::Files => {
                " The sandbox was replaced since your last turn began. What you ran and wrote in the old one is gone."
            }
        });
        Some(format!(
            "You have been given the sandbox {}. Use it for all work, and do not create or delete one.{}{}",
            self.record.claim.as_ref()?,
            folder.unwrap_or_default(),
            news.filter(|_| resume).unwrap_or_default()
        ))
    }

    pub async fn turn(
        &mut self,
        asked: Turn,
        limit: Duration,
        interrupted: impl Future<Output = ()>,
    ) -> Result<turn::Report> {
        let (conversation, resume) =
            (self.record.conversation.clone(), std::mem::replace(&mut self.record.has_spoken, true));
        self.record.turn_unsaved = true;
        self.save()?;
        let asked = Turn {
            conversation: conversation.clone(),
            resume,
            briefing: self.briefing(resume),
            sandbox: self.record.claim.clone(),
            ..asked
        };
        let mut report = turn::run(&self.remote, asked, limit, interrupted, self.printer).await?;
        self.record.untold.take_if(|_| report.failure.is_none());
        if let Some(total) = &mut report.cost_usd {
            let before = std::mem::replace(&mut self.record.cost_usd, *total);
            *total -= if before <= *total { before } else { 0.0 };
        }
        let file = Kept::Conversation(conversation);
        let exists = match &self.stored {
            Some(stored) => self
                .fetch(file)
                .await?
                .map(|text| folders::write_whole(&stored.transcript(), &text))
                .transpose()?
                .is_some(),
            None => self.brain_has(file).await?,
        };
        (self.record.has_spoken, self.record.turn_unsaved) = (exists || resume, !exists && resume);
        self.save()?;
        Ok(report)
    }

    /// Stores what differs between the sandbox and the folder as it was sent, less what has been applied since.
    pub async fn harvest(&mut self) -> Result<Harvest> {
        let (Some(folder), Some(base)) = (self.record.folder.clone(), &self.base) else {
            return Ok(Harvest::default());
        };
        let store = Store::open()?;
        let archive = self.workspace()?.download(spool()?, base.archive.metadata()?.len()).await?;
        self.catch_up(&store)?;
        let (mut left_out, base) = (LeftOut::default(), self.base.as_ref().context("the base is still there")?);
        let set = tokio::task::block_in_place(|| {
            let returned = Snapshot::of_archive(archive, &mut left_out).context("read what the sandbox sent")?;
            store.record(&folder, base, &returned, &mut left_out)
        })?;
        self.record.offered.extend(set.iter().map(|set| set.id.clone()));
        for change in set.iter().flat_map(|set| &set.manifest.changes).filter(|_| self.stored.is_some()) {
            let versions = self.record.offered_versions.entry(change.path.clone()).or_default();
            versions.extend((!versions.contains(&change.after)).then(|| change.after.clone()));
        }
        self.save()?;
        Ok(Harvest { set, left_out })
    }

    /// Moves the base over what has been accepted since the last harvest, by `apply` or by hand.
    fn catch_up(&mut self, store: &Store) -> Result<()> {
        let (Some(base), Some(folder)) = (&mut self.base, &self.record.folder) else { return Ok(()) };
        let offered = self.record.offered.iter().filter_map(|id| store.load(id).ok());
        let (applied, pending): (Vec<ChangeSet>, Vec<ChangeSet>) = offered.partition(|set| set.about.applied.is_some());
        applied.iter().try_for_each(|set| set.advance(base))?;
        self.record.offered = pending.into_iter().map(|set| set.id).collect();
        self.record.offered_versions.iter().try_for_each(|(path, versions)| base.accept(folder, path, versions))?;
        self.stored.iter().try_for_each(|stored| stored.save_base(base))
    }

    /// After a failed harvest the sandbox is the only copy of the work, so it is not released.
    pub async fn abandon(self, error: anyhow::Error) -> anyhow::Error {
        let Some(claim) = &self.record.claim else { return error };
        let kept = self.remote.keep_for(self.target.settings.session_ttl).await.is_ok();
        let next = format!(
            "claim {claim} is kept for up to {}; copy from its pod with kubectl",
            duration(self.target.settings.session_ttl.as_secs() as i64)
        );
        let failure = Failure::of(&error.context("the changes could not be collected"));
        if kept { failure.hint(next) } else { failure }.into()
    }

    pub async fn close(&self) -> Result<()> {
        if self.stored.is_some() && self.record.claim.is_none() {
            // It was stopped while it waited for a sandbox, which the next run would not know as its own.
            return self.remote.close_keeping(false).await.map(drop);
        }
        self.hold().await?;
        let released = self.remote.close().await?;
        match &self.stored {
            Some(stored) => self.printer.note(format!(
                "continue with `bh drive --session {}`; `bh sessions list` shows its expiry",
                stored.name
            )),
            None if self.remote.open.keep => {
                self.printer.note(format!(
                    "any sandbox is kept for about {}, or as long as the agent asked; see `bh status`",
                    duration(self.remote.config.limits.lease_seconds as i64)
                ));
            }
            None if released.is_empty() || self.record.claim.is_some() => {}
            None => self.printer.event(
                crate::operator::ui::Event::Released { claims: &released },
                format!("released {}", count(released.len(), "claim")),
            ),
        }
        Ok(())
    }
}

/// Beside the change sets rather than in /tmp, which may be held in memory.
fn spool() -> Result<std::fs::File> {
    Ok(tempfile::tempfile_in(folders::state("changes")?)?)
}

//! Gives a session's sandbox the folder of `--input`, and gives it again to any pod that takes that one's place.

use std::io::Seek;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::task::block_in_place;
use tokio_util::io::InspectReader;

use super::active::ActiveSession;
use super::events::{Activity, ActivityGuard, SessionEvent};
use super::requirements::Room;
use crate::operator::changes::{Snapshot, pack_input};
use crate::operator::folders;
use crate::operator::target::input;
use crate::operator::ui::Failure;
use crate::shared::names::INPUT_FOLDER;

const TRANSFER_TIMEOUT: Duration = Duration::from_secs(3600);

impl ActiveSession<'_> {
    /// This is `None` if the sandbox needs no input, or has it.
    pub(super) fn pack_input(&mut self) -> Result<Option<Snapshot>> {
        if self.state.unsent_input().is_some_and(|input| input.is_elsewhere) {
            let failure = Failure::usage("the sandbox needs its input again, which is on another machine");
            bail!(failure.hint("give it your own copy, with `bh drive --session NAME --input DIR`"));
        }
        self.pack_unsent_input().map_err(|error| self.give_up_input(error))
    }

    /// An input that can never be sent would otherwise stop every later run of a named session.
    fn give_up_input(&mut self, error: anyhow::Error) -> anyhow::Error {
        self.state.input = None;
        if let Err(unsaved) = self.save() {
            return unsaved;
        }
        match self.named() {
            Some(_) => error.context("the session has no input from now on, until --input gives it one"),
            None => error,
        }
    }

    fn pack_unsent_input(&mut self) -> Result<Option<Snapshot>> {
        let Some(input) = self.state.unsent_input() else { return Ok(None) };

        let max_bytes = Room::of(&self.brain).input_bytes()?;
        // A stored session's folder may have gone since its last run.
        let folder = folders::resolve("--input", &input.folder)?;

        let reading = ActivityGuard::begin(self.services.observer, Activity::ReadingFolder(&folder));
        let archive = tempfile::tempfile().context("make a temporary file for the input")?;
        let packed = block_in_place(|| pack_input(&folder, archive, max_bytes))?;
        drop(reading);
        self.report(SessionEvent::LeftOut(&packed.left_out));
        self.left_out_of_input = packed.left_out;
        Ok(Some(packed.snapshot))
    }

    /// `packed` is the input, if it has been packed already.
    pub(super) async fn send_input(&mut self, packed: Option<Snapshot>) -> Result<()> {
        let snapshot = match packed {
            Some(snapshot) => snapshot,
            None => match self.pack_input()? {
                Some(snapshot) => snapshot,
                None => return Ok(()),
            },
        };
        let pod = self.services.control.own_pod(&self.state).await?;
        input::require_input_folder(&pod).map_err(|error| self.give_up_input(error))?;
        let Snapshot { mut archive, entries } = snapshot;
        archive.rewind()?;
        let total_bytes = archive.metadata()?.len();
        let files = entries.len();

        let observer = self.services.observer;
        let _uploading = ActivityGuard::begin(observer, Activity::Uploading { files, bytes: total_bytes });
        let mut bytes = 0;
        let archive = InspectReader::new(tokio::fs::File::from_std(archive), |read| {
            bytes += read.len() as u64;
            observer.observe(SessionEvent::Transferred { bytes, total_bytes });
        });
        let sent = input::replace(&self.services.control.kube, &pod, archive, total_bytes, TRANSFER_TIMEOUT).await;
        sent.context("send the input")?;
        self.report(SessionEvent::Uploaded { files, folder: INPUT_FOLDER });

        if let Some(input) = &mut self.state.input {
            input.sent_to = pod.metadata.uid;
        }
        self.save()
    }
}

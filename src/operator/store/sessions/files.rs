//! Moves one session's files between the working copy and the bucket.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::task::block_in_place;

use super::head::{Contents, RandomId, StoredBaseline};
use crate::operator::changes::{MAX_ARCHIVE_BYTES, MAX_DOCUMENT_BYTES, Snapshot};
use crate::operator::folders::{self, remove_if_present};
use crate::operator::session::{SessionPlace, SessionRecord, file_names};
use crate::operator::store::bucket::Bucket;

const MAX_CONVERSATION_BYTES: u64 = 1 << 30;

/// Which of the bucket's files the working copy has, and how its own files looked when it had just those.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Mirrored {
    /// The state is the working copy's, in which the folders are this machine's.
    pub contents: Contents,
    conversation: Option<Stamp>,
    baseline: Option<Stamp>,
}

/// A file is replaced and never edited, so while this stays the same, so does its content.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Stamp {
    inode: u64,
    bytes: u64,
    seconds: i64,
    nanoseconds: i64,
}

pub struct SessionFiles<'a> {
    pub bucket: &'a Bucket,
    pub place: &'a SessionPlace,
}

impl Mirrored {
    /// Whether the working copy has something that the bucket has not been sent.
    pub fn has_unsent(&self, place: &SessionPlace) -> Result<bool> {
        let Some(state) = place.record()? else { return Ok(false) };
        Ok(self.contents.state != Some(state)
            || self.conversation != Stamp::at(&place.file(file_names::CONVERSATION))?
            || self.baseline != Stamp::at(&place.file(file_names::BASELINE_INDEX))?)
    }
}

impl SessionFiles<'_> {
    /// Uploads the files that have changed, and notes each in `mirrored` as it arrives.
    ///
    /// The state is read first. It is saved after the files that it speaks of, so it is never ahead of them.
    pub async fn send(&self, mirrored: &mut Mirrored) -> Result<()> {
        let state = self.place.record()?;
        self.send_conversation(mirrored).await?;
        self.send_baseline(mirrored).await?;
        mirrored.contents.state = state;
        Ok(())
    }

    async fn send_conversation(&self, mirrored: &mut Mirrored) -> Result<()> {
        let Some(file) = open(&self.place.file(file_names::CONVERSATION))? else { return Ok(()) };
        let stamp = Some(Stamp::of(&file)?);
        if stamp != mirrored.conversation {
            mirrored.contents.conversation = Some(self.upload(file).await?);
            mirrored.conversation = stamp;
        }
        Ok(())
    }

    async fn send_baseline(&self, mirrored: &mut Mirrored) -> Result<()> {
        let index_path = self.place.file(file_names::BASELINE_INDEX);
        let Some(index) = open(&index_path)? else {
            mirrored.contents.baseline = None;
            mirrored.baseline = None;
            return Ok(());
        };
        let stamp = Some(Stamp::of(&index)?);
        if stamp == mirrored.baseline {
            return Ok(());
        }
        let archive = self.upload(File::open(self.place.file(file_names::BASELINE_ARCHIVE))?).await?;
        // An archive only grows while its index is there, so one that has kept its index fits it.
        ensure!(Stamp::at(&index_path)? == stamp, "the baseline has changed while it was sent");
        mirrored.contents.baseline = Some(StoredBaseline { archive, index: self.upload(index).await? });
        mirrored.baseline = stamp;
        Ok(())
    }

    async fn upload(&self, file: File) -> Result<RandomId> {
        let id = RandomId::new();
        self.bucket.upload(&id.key_in(self.place), tokio::fs::File::from_std(file)).await?;
        Ok(id)
    }

    pub fn take_state(&self, state: &SessionRecord, stored: &Contents, mirrored: &mut Mirrored) -> Result<()> {
        // The baseline now follows another machine's folder, from which this one's would seem to go back.
        if stored.baseline != mirrored.contents.baseline {
            self.place.detach_folder()?;
        }
        mirrored.contents.state = Some(self.place.adopt(state.clone())?);
        Ok(())
    }

    pub async fn fetch_conversation(&self, stored: Option<&RandomId>, mirrored: &mut Mirrored) -> Result<()> {
        let path = self.place.file(file_names::CONVERSATION);
        if stored == mirrored.contents.conversation.as_ref() && Stamp::at(&path)? == mirrored.conversation {
            return Ok(());
        }
        match stored {
            Some(id) => {
                self.download(id, MAX_CONVERSATION_BYTES).await?.persist(&path).map_err(io::Error::from)?;
            }
            None => remove_if_present(&path)?,
        }
        mirrored.contents.conversation = stored.cloned();
        mirrored.conversation = Stamp::at(&path)?;
        Ok(())
    }

    pub async fn fetch_baseline(&self, stored: Option<&StoredBaseline>, mirrored: &mut Mirrored) -> Result<()> {
        let index_path = self.place.file(file_names::BASELINE_INDEX);
        if stored == mirrored.contents.baseline.as_ref() && Stamp::at(&index_path)? == mirrored.baseline {
            return Ok(());
        }
        remove_if_present(&index_path)?;
        if let Some(stored) = stored {
            let archive = self.download(&stored.archive, MAX_ARCHIVE_BYTES).await?;
            let index = fs::read(self.download(&stored.index, MAX_DOCUMENT_BYTES).await?)?;
            block_in_place(|| check_baseline(&archive, &index)).context("its baseline is damaged")?;
            archive.persist(self.place.file(file_names::BASELINE_ARCHIVE)).map_err(io::Error::from)?;
            folders::write_whole(&index_path, &index)?;
        }
        mirrored.contents.baseline = stored.cloned();
        mirrored.baseline = Stamp::at(&index_path)?;
        Ok(())
    }

    async fn download(&self, id: &RandomId, max_bytes: u64) -> Result<NamedTempFile> {
        let mut file = NamedTempFile::new_in(self.place.folder())?;
        self.bucket.download(&id.key_in(self.place), max_bytes, file.as_file_mut()).await?;
        file.as_file().sync_data()?;
        Ok(file)
    }
}

fn check_baseline(archive: &NamedTempFile, index: &[u8]) -> Result<()> {
    Snapshot { archive: archive.reopen()?, entries: serde_json::from_slice(index)? }.check()
}

impl Stamp {
    fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            inode: metadata.ino(),
            bytes: metadata.len(),
            seconds: metadata.mtime(),
            nanoseconds: metadata.mtime_nsec(),
        })
    }

    fn at(path: &Path) -> io::Result<Option<Self>> {
        open(path)?.as_ref().map(Self::of).transpose()
    }
}

fn open(path: &Path) -> io::Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

//! Keeps the change sets of the working copy and of the bucket alike.
//!
//! A set is three objects: its manifest, its content as an exported file, and its metadata. The metadata is written
//! last and deleted first, so a set that has it is whole. The content is fetched only when somebody wants it.

use std::collections::BTreeMap;
use std::io::Seek;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::bucket::{Bucket, READS_AT_ONCE, Swap, Version, unless_damaged};
use super::ledger::Ledger;
use crate::operator::changes::{
    self, ChangeSet, ChangeSetId, ChangeSetMetadata, ChangeSetStore, MANIFEST_FILE, MAX_ARCHIVE_BYTES,
    MAX_DOCUMENT_BYTES, METADATA_FILE,
};
use crate::operator::ui::Printer;
use crate::shared::digest::sha256;

const FOLDER: &str = "changes";

const CONTENT: &str = "content.tar";
/// A set holds the old and the new content of each file.
const MAX_CONTENT_BYTES: u64 = 2 * MAX_ARCHIVE_BYTES;
const MAX_ATTEMPTS: usize = 4;

#[derive(Clone)]
pub struct ChangeSetMirror {
    pub bucket: Bucket,
    pub sets: ChangeSetStore,
    pub printer: Printer,
}

type Entries = BTreeMap<ChangeSetId, SetEntry>;

/// How a set stood when it was last sent or fetched.
#[derive(Serialize, Deserialize)]
struct SetEntry {
    /// The digest of the working copy's metadata.
    local: String,
    /// The version of the bucket's metadata, if the working copy has all that this says.
    version: Option<Version>,
}

enum Sending {
    Done,
    Damaged(anyhow::Error),
}

impl ChangeSetMirror {
    /// Returns why each set that is damaged here was not sent.
    ///
    /// New sets go first, so that a checkpoint is deleted only once its successor is there.
    pub async fn send(&self) -> Result<Vec<anyhow::Error>> {
        let mut ledger = self.ledger().await?;
        let mut removed = self.sets.removed()?;
        let mut damaged = Vec::new();
        for id in self.sets.ids()? {
            let local = self.local_digest(&id);
            if ledger.entries.get(&id).is_some_and(|known| known.local == local) {
                continue;
            }
            match self.send_set(&id).await {
                Ok(Sending::Done) => {
                    ledger.entries.insert(id, SetEntry { local, version: None });
                    ledger.save()?;
                }
                // A newer checkpoint has replaced this one meanwhile, so the one before it must stay for now.
                Ok(Sending::Damaged(_)) | Err(_) if !self.sets.has(&id) => removed.clear(),
                Ok(Sending::Damaged(error)) => damaged.push(error.context("a change set is not in the store")),
                Err(error) => return Err(error.context(format!("send change set {}", id.short()))),
            }
        }
        for id in removed {
            if !self.sets.has(&id) && !self.is_wanted_elsewhere(&id).await? {
                ledger.entries.remove(&id);
                ledger.save()?;
                for object in [METADATA_FILE, MANIFEST_FILE, CONTENT] {
                    self.bucket.delete(&key(&id, object)).await?;
                }
            }
            self.sets.forget_removed(&id)?;
        }
        Ok(damaged)
    }

    /// Whether the bucket has a checkpoint that was replaced here as a lasting set, or as another session's.
    async fn is_wanted_elsewhere(&self, id: &ChangeSetId) -> Result<bool> {
        let Some(session) = self.sets.removed_checkpoint_of(id) else { return Ok(false) };
        let Some(stored) = self.bucket.read(&key(id, METADATA_FILE), MAX_DOCUMENT_BYTES).await? else {
            return Ok(false);
        };
        let theirs = serde_json::from_slice::<ChangeSetMetadata>(&stored.content);
        Ok(theirs.is_ok_and(|theirs| theirs.checkpoint_of != Some(session)))
    }

    async fn send_set(&self, id: &ChangeSetId) -> Result<Sending> {
        let set = match self.sets.load(id) {
            Ok(set) => set,
            Err(error) => return Ok(Sending::Damaged(error)),
        };
        let metadata_key = key(id, METADATA_FILE);
        for _ in 0..MAX_ATTEMPTS {
            let stored = self.bucket.read(&metadata_key, MAX_DOCUMENT_BYTES).await?;
            if stored.is_none() {
                match block_in_place(|| set.check_content()) {
                    Ok(()) => self.send_content(&set).await?,
                    // The set was only listed here, and has been dropped on another machine.
                    Err(_) if !set.has_any_content() => return Ok(Sending::Done),
                    Err(error) => return Ok(Sending::Damaged(error)),
                }
            }
            let theirs = stored.as_ref().and_then(|stored| serde_json::from_slice(&stored.content).ok());
            let merged = match theirs {
                Some(theirs) => merge(set.metadata.clone(), theirs),
                None => set.metadata.clone(),
            };
            let content = serde_json::to_vec(&ChangeSetMetadata { imported: false, ..merged })?;
            let expected = stored.as_ref().map(|stored| &stored.version);
            if let Swap::Written(_) = self.bucket.swap(&metadata_key, expected, content).await? {
                return Ok(Sending::Done);
            }
        }
        bail!("{} keeps changing", self.bucket.describe(&metadata_key))
    }

    /// The set is read before anything is sent, since it may be replaced meanwhile.
    async fn send_content(&self, set: &ChangeSet) -> Result<()> {
        let manifest = set.manifest_text()?;
        let mut archive = self.sets.temporary_archive()?;
        block_in_place(|| changes::export_whole(set, &mut archive))?;
        archive.rewind()?;
        self.bucket.upload(&key(&set.id, CONTENT), tokio::fs::File::from_std(archive)).await?;
        self.bucket.upload(&key(&set.id, MANIFEST_FILE), manifest.as_slice()).await
    }

    /// Fetches all but the content of every set, and takes away those that were dropped on another machine.
    pub async fn fetch_all(&self) -> Result<()> {
        let mut ledger = self.ledger().await?;
        let mut stored = BTreeMap::new();
        for entry in self.bucket.list(FOLDER).await? {
            if let Some((id, METADATA_FILE)) = entry.name.split_once('/')
                && let Ok(id) = ChangeSetId::try_from(id.to_owned())
            {
                stored.insert(id, entry.version);
            }
        }
        for (id, known) in ledger.entries.extract_if(.., |id, _| !stored.contains_key(id)) {
            if known.local == self.local_digest(&id) && self.sets.has(&id) {
                self.sets.discard(&id)?;
            }
        }

        let removed = self.sets.removed()?;
        stored.retain(|id, version| {
            let known = ledger.entries.get(id).and_then(|known| known.version.as_ref());
            !removed.contains(id) && (known != Some(version) || !self.sets.has(id))
        });
        let fetches = stored.into_keys().map(async |id| (self.fetch_set(&id).await, id));
        let mut fetches = stream::iter(fetches).buffer_unordered(READS_AT_ONCE);
        while let Some((fetched, id)) = fetches.next().await {
            let fetched = fetched.with_context(|| format!("fetch {}", self.bucket.describe(&key(&id, ""))));
            if let Some(known) = unless_damaged(fetched, |error| self.printer.warn_of(&error))?.flatten() {
                ledger.entries.insert(id, known);
            }
        }
        ledger.save()
    }

    /// This is `None` if the set has gone, or if the working copy knows more of it than the bucket does.
    async fn fetch_set(&self, id: &ChangeSetId) -> Result<Option<SetEntry>> {
        let Some(stored) = self.bucket.read(&key(id, METADATA_FILE), MAX_DOCUMENT_BYTES).await? else {
            return Ok(None);
        };
        let theirs: ChangeSetMetadata = serde_json::from_slice(&stored.content).context("its metadata is damaged")?;
        let theirs = ChangeSetMetadata { imported: false, ..theirs };
        let set = if let Ok(mut set) = self.sets.load(id) {
            let merged = merge(set.metadata.clone(), theirs.clone());
            if merged != set.metadata {
                set.metadata = merged;
                set.save_metadata()?;
            }
            set
        } else {
            let Some(manifest) = self.bucket.read(&key(id, MANIFEST_FILE), MAX_DOCUMENT_BYTES).await? else {
                return Ok(None);
            };
            let metadata = ChangeSetMetadata { imported: true, ..theirs.clone() };
            self.sets.admit_without_content(id, &manifest.content, &metadata)?
        };
        let local = digest(&set.metadata);
        let is_sent = ChangeSetMetadata { imported: false, ..set.metadata } == theirs;
        Ok(is_sent.then_some(SetEntry { local, version: Some(stored.version) }))
    }

    pub async fn fetch_content(&self, id: &ChangeSetId) -> Result<()> {
        if block_in_place(|| self.sets.load_intact(id)).is_some() {
            return Ok(());
        }
        let mut archive = self.sets.temporary_archive()?;
        self.bucket.download(&key(id, CONTENT), MAX_CONTENT_BYTES, &mut archive).await?;
        archive.rewind()?;
        // The set's folder is replaced, and another process must not take it for dropped meanwhile.
        let _ledger = self.ledger().await?;
        let completed = block_in_place(|| changes::complete(id, archive, &self.sets));
        completed.with_context(|| format!("{} is damaged", self.bucket.describe(&key(id, CONTENT))))
    }

    fn local_digest(&self, id: &ChangeSetId) -> String {
        digest(&self.sets.metadata(id).unwrap_or_default())
    }

    async fn ledger(&self) -> Result<Ledger<Entries>> {
        Ledger::open(&self.sets.root().join("sent.json")).await
    }
}

fn key(id: &ChangeSetId, object: &str) -> String {
    format!("{FOLDER}/{}/{object}", id.as_str())
}

fn digest(metadata: &ChangeSetMetadata) -> String {
    sha256(serde_json::to_vec(metadata).expect("metadata has only strings for keys"))
}

/// Only the machine that made a set has the set's own folder, so only it can say what was applied there.
fn merge(ours: ChangeSetMetadata, theirs: ChangeSetMetadata) -> ChangeSetMetadata {
    let mut applied_elsewhere = ours.applied_elsewhere.max(theirs.applied_elsewhere);
    // A lasting set never becomes a checkpoint again, and a checkpoint of two sessions is neither's to remove.
    let checkpoint_of = if theirs.checkpoint_of == ours.checkpoint_of { ours.checkpoint_of.clone() } else { None };
    if !ours.imported {
        return ChangeSetMetadata { applied_elsewhere, checkpoint_of, ..ours };
    }
    if ours.applied != theirs.applied {
        applied_elsewhere = applied_elsewhere.max(ours.applied);
    }
    ChangeSetMetadata { applied_elsewhere, checkpoint_of, imported: true, ..theirs }
}

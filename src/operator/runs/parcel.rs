//! Carries the prompt and the folders of `bh drive --detach` to its Job, through the store.
//!
//! The Job's order has the parcel's digest, so whoever can write to the bucket can stop a run, but not change its task.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::task::block_in_place;

use super::id::RunId;
use crate::operator::changes::{LeftOut, MAX_ARCHIVE_BYTES, Snapshot, index_archive};
use crate::operator::session::{InstallFolder, PackedElsewhere};
use crate::operator::store::Bucket;
use crate::shared::digest::sha256;

const FOLDER: &str = "parcels";
const CONTENTS: &str = "contents.json";
const WORKSPACE: &str = "workspace.tar";
const INPUT: &str = "input.tar";
/// A prompt may have 4 MiB, and JSON may take six bytes for one of them.
const MAX_CONTENTS_BYTES: u64 = 32 << 20;

/// What the model is told.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Brief {
    pub prompt: String,
    pub instructions: Vec<String>,
    /// The JSON Schema that the answer must fit.
    pub schema: Option<String>,
}

#[derive(Default)]
pub struct Parcel {
    pub brief: Brief,
    pub workspace: Option<PackedElsewhere>,
    pub input: Option<Snapshot>,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    brief: Brief,
    workspace: Option<StoredWorkspace>,
    input_digest: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredWorkspace {
    path: PathBuf,
    digest: String,
}

/// Where one run's parcel lies.
pub struct ParcelPlace<'a> {
    bucket: &'a Bucket,
    folder: String,
}

impl<'a> ParcelPlace<'a> {
    pub fn new(bucket: &'a Bucket, install: &InstallFolder, run: &RunId) -> Self {
        Self { bucket, folder: format!("{FOLDER}/{}/{run}", install.as_str()) }
    }

    /// The runs that have a parcel, or a part of one.
    pub async fn all(bucket: &Bucket, install: &InstallFolder) -> Result<BTreeSet<RunId>> {
        let entries = bucket.list(&format!("{FOLDER}/{}", install.as_str())).await?;
        Ok(entries.iter().filter_map(|entry| entry.name.split('/').next()?.parse().ok()).collect())
    }

    /// Returns the parcel's digest.
    pub async fn send(&self, Parcel { brief, workspace, input }: Parcel) -> Result<String> {
        let mut contents = Contents { brief, workspace: None, input_digest: None };
        if let Some(PackedElsewhere { path, snapshot }) = workspace {
            contents.workspace = Some(StoredWorkspace { path, digest: self.send_archive(WORKSPACE, snapshot).await? });
        }
        if let Some(snapshot) = input {
            contents.input_digest = Some(self.send_archive(INPUT, snapshot).await?);
        }
        let json = serde_json::to_vec(&contents)?;
        self.bucket.upload(&self.key(CONTENTS), json.as_slice()).await?;
        Ok(sha256(json))
    }

    pub async fn fetch(&self, digest: &str) -> Result<Parcel> {
        let key = self.key(CONTENTS);
        let found = self.bucket.read(&key, MAX_CONTENTS_BYTES).await?;
        let json = found.with_context(|| format!("{} is missing", self.bucket.describe(&key)))?.content;
        self.require_digest(&key, &sha256(&json), digest)?;
        let Contents { brief, workspace, input_digest } = serde_json::from_slice(&json)?;

        let mut parcel = Parcel { brief, ..Parcel::default() };
        if let Some(StoredWorkspace { path, digest }) = workspace {
            parcel.workspace = Some(PackedElsewhere { path, snapshot: self.fetch_archive(WORKSPACE, &digest).await? });
        }
        if let Some(digest) = input_digest {
            parcel.input = Some(self.fetch_archive(INPUT, &digest).await?);
        }
        Ok(parcel)
    }

    pub async fn delete(&self) -> Result<()> {
        for name in [WORKSPACE, INPUT, CONTENTS] {
            self.bucket.delete(&self.key(name)).await?;
        }
        Ok(())
    }

    async fn send_archive(&self, name: &str, Snapshot { mut archive, .. }: Snapshot) -> Result<String> {
        let digest = digest_of(&mut archive)?;
        self.bucket.upload(&self.key(name), tokio::fs::File::from_std(archive)).await?;
        Ok(digest)
    }

    async fn fetch_archive(&self, name: &str, digest: &str) -> Result<Snapshot> {
        let key = self.key(name);
        let mut archive = tempfile::tempfile().context("make a temporary file for a folder")?;
        self.bucket.download(&key, MAX_ARCHIVE_BYTES, &mut archive).await?;
        self.require_digest(&key, &digest_of(&mut archive)?, digest)?;
        block_in_place(|| index_archive(archive, &mut LeftOut::default()))
    }

    fn require_digest(&self, key: &str, found: &str, ordered: &str) -> Result<()> {
        ensure!(found == ordered, "{} is not as `bh drive --detach` has stored it", self.bucket.describe(key));
        Ok(())
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }
}

/// The file is at its start afterwards.
fn digest_of(file: &mut File) -> io::Result<String> {
    let mut digest = Sha256::new();
    file.rewind()?;
    block_in_place(|| io::copy(file, &mut digest))?;
    file.rewind()?;
    Ok(hex::encode(digest.finalize()))
}

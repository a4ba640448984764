//! Records of runs on their way to the bucket. Each waits in a file of the working copy until it has arrived.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::bucket::Bucket;
use crate::operator::folders::{self, StateFolder, read_if_present, remove_if_present};
use crate::operator::runs::RunRecord;
use crate::operator::ui::Failure;
use crate::shared::random::random_hex;

pub const MAX_RECORD_BYTES: u64 = 1 << 20;
const EXTENSION: &str = "json";

#[derive(Clone)]
pub struct Outbox {
    bucket: Bucket,
    folder: PathBuf,
}

/// One version of a record.
#[derive(Serialize, Deserialize)]
pub struct Unsent {
    key: String,
    record: RunRecord,
    #[serde(skip)]
    file: PathBuf,
}

impl Outbox {
    pub fn open(bucket: &Bucket, state: &StateFolder) -> Result<Self> {
        Ok(Self { bucket: bucket.clone(), folder: state.open("outbox")? })
    }

    pub fn add(&self, key: String, record: RunRecord) -> Result<()> {
        let file = self.folder.join(format!("{}.{EXTENSION}", random_hex::<8>()));
        folders::write_json(&file, &Unsent { key, record, file: PathBuf::new() })
    }

    pub fn unsent(&self) -> Result<Vec<Unsent>> {
        let mut all = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let file = entry?.path();
            // Another process may have sent it meanwhile.
            if file.extension().is_some_and(|extension| extension == EXTENSION)
                && let Some(content) = read_if_present(&file)?
            {
                let unsent = serde_json::from_slice(&content).with_context(|| format!("read {}", file.display()))?;
                all.push(Unsent { file, ..unsent });
            }
        }
        Ok(all)
    }

    pub async fn send(&self, all: Vec<Unsent>) -> Result<()> {
        for (key, versions) in all.iter().into_group_map_by(|unsent| &unsent.key) {
            let records = versions.iter().map(|unsent| unsent.record.clone());
            if let Some(record) = records.reduce(RunRecord::merge) {
                self.merge_into_bucket(key, &record).await?;
            }
            for sent in versions {
                remove_if_present(&sent.file)?;
            }
        }
        Ok(())
    }

    /// A stored record that is damaged is replaced. One of another format is a failure, and ours waits for a later `bh`.
    async fn merge_into_bucket(&self, key: &str, ours: &RunRecord) -> Result<()> {
        let merge = |stored: Option<&[u8]>| {
            let theirs = match stored.map(|stored| RunRecord::from_json(stored, key)) {
                Some(Ok(theirs)) => theirs,
                Some(Err(error)) if error.is::<Failure>() => return Err(error),
                Some(Err(_)) | None => return Ok(Some(serde_json::to_vec(ours)?)),
            };
            let merged = ours.clone().merge(theirs.clone());
            Ok(if merged == theirs { None } else { Some(serde_json::to_vec(&merged)?) })
        };
        self.bucket.update(key, MAX_RECORD_BYTES, merge).await
    }
}

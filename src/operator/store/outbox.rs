//! Small documents on their way to the bucket. Each waits in a file of the working copy until it has arrived.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::bucket::Bucket;
use super::precedence::Precedence;
use crate::operator::folders::{self, StateFolder, read_if_present, remove_if_present};
use crate::shared::random::random_hex;

pub const MAX_DOCUMENT_BYTES: u64 = 1 << 20;
const EXTENSION: &str = "json";

#[derive(Clone)]
pub struct Outbox {
    bucket: Bucket,
    folder: PathBuf,
}

/// One revision of a document.
#[derive(Serialize, Deserialize)]
pub struct Unsent {
    key: String,
    #[serde(flatten)]
    precedence: Precedence,
    json: String,
    #[serde(skip)]
    file: PathBuf,
}

impl Outbox {
    pub fn open(bucket: &Bucket, state: &StateFolder) -> Result<Self> {
        Ok(Self { bucket: bucket.clone(), folder: state.open("outbox")? })
    }

    pub fn add(&self, key: String, json: String) -> Result<()> {
        let precedence = serde_json::from_str(&json)?;
        let file = self.folder.join(format!("{}.{EXTENSION}", random_hex::<8>()));
        folders::write_json(&file, &Unsent { key, precedence, json, file: PathBuf::new() })
    }

    /// What waits now, with the revisions that take precedence first.
    pub fn unsent(&self) -> Result<Vec<Unsent>> {
        let mut all = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let file = entry?.path();
            // Another process may have sent it meanwhile.
            if file.extension().is_some_and(|extension| extension == EXTENSION)
                && let Some(content) = read_if_present(&file)?
            {
                all.push(Unsent { file, ..serde_json::from_slice(&content)? });
            }
        }
        all.sort_by_key(|unsent| std::cmp::Reverse(unsent.precedence));
        Ok(all)
    }

    pub async fn send(&self, all: Vec<Unsent>) -> Result<()> {
        for revisions in all.iter().into_group_map_by(|unsent| &unsent.key).into_values() {
            self.send_unless_outdated(revisions[0]).await?;
            for sent in revisions {
                remove_if_present(&sent.file)?;
            }
        }
        Ok(())
    }

    async fn send_unless_outdated(&self, Unsent { key, precedence, json, .. }: &Unsent) -> Result<()> {
        let replace = |stored: Option<&[u8]>| {
            let theirs = stored.and_then(|stored| serde_json::from_slice::<Precedence>(stored).ok());
            let is_outdated = theirs.is_some_and(|theirs| theirs > *precedence);
            Ok(if is_outdated { None } else { Some(json.clone().into_bytes()) })
        };
        self.bucket.update(key, MAX_DOCUMENT_BYTES, replace).await
    }
}

//! A folder of runs' records, in either kind of store. There can be very many, so none is copied from a bucket.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;

use super::bucket::Bucket;
use super::outbox::{MAX_RECORD_BYTES, Outbox};
use crate::operator::folders::{self, read_if_present, remove_if_present};
use crate::operator::runs::RunRecord;

#[derive(Clone)]
pub enum RecordFolder {
    OnThisMachine(PathBuf),
    InBucket { bucket: Bucket, place: String, outbox: Outbox },
}

impl RecordFolder {
    /// This never waits for a bucket, whose version of the record is later merged with this one.
    pub fn save(&self, name: &str, record: &RunRecord) -> Result<()> {
        match self {
            Self::OnThisMachine(folder) => folders::write_whole(&folder.join(name), &serde_json::to_vec(record)?),
            Self::InBucket { place, outbox, .. } => outbox.add(format!("{place}/{name}"), record.clone()),
        }
    }

    pub async fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match self {
            Self::OnThisMachine(folder) => read_if_present(&folder.join(name)),
            Self::InBucket { bucket, place, .. } => {
                Ok(bucket.read(&format!("{place}/{name}"), MAX_RECORD_BYTES).await?.map(|found| found.content))
            }
        }
    }

    /// The first `count` names that sort after `after`.
    pub async fn first_names(&self, after: Option<&str>, count: usize) -> Result<Vec<String>> {
        match self {
            Self::OnThisMachine(folder) => {
                let entries: Vec<_> = fs::read_dir(folder)?.try_collect()?;
                let names = entries.iter().filter_map(|entry| entry.file_name().into_string().ok());
                Ok(names.filter(|name| Some(name.as_str()) > after).k_smallest(count).collect())
            }
            Self::InBucket { bucket, place, .. } => bucket.first_names(place, after, count).await,
        }
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        match self {
            Self::OnThisMachine(folder) => remove_if_present(&folder.join(name)),
            Self::InBucket { bucket, place, .. } => bucket.delete(&format!("{place}/{name}")).await,
        }
    }
}

//! The records of one install's runs, in either kind of store.

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::id::RunId;
use super::record::RunRecord;
use crate::operator::session::InstallFolder;
use crate::operator::settings::parse::is_dns_label;
use crate::operator::store::{READS_AT_ONCE, RECORDS, RecordFolder, Store, unless_damaged};

const MAX_PAGE: usize = 1000;

#[derive(Clone)]
pub struct Records(RecordFolder);

impl Records {
    pub fn open(store: &Store, install: &InstallFolder) -> Result<Self> {
        store.record_folder(format!("{RECORDS}/{}", install.as_str())).map(Self)
    }

    /// Makes the record's next revision. A bucket gets that when the store next sends.
    pub fn save(&self, record: &mut RunRecord) -> Result<()> {
        record.revision = record.revision.saturating_add(1);
        record.written = Timestamp::now();
        self.add(record)
    }

    /// Stores a record without making a new revision of it.
    pub fn add(&self, record: &RunRecord) -> Result<()> {
        self.0.save(&record.id.record_name(), record)
    }

    pub async fn read(&self, id: &RunId) -> Result<Option<RunRecord>> {
        let Some(json) = self.0.read(&id.record_name()).await? else { return Ok(None) };
        let name = format!("the record of run {id}");
        let record = RunRecord::from_json(&json, &name)?;
        // The session's id says whose sandboxes are released after a crash.
        let is_its_job = |job: &str| job.split('.').all(is_dns_label) && record.session == Some(id.session());
        let is_its_own = record.id == *id && record.job.as_deref().is_none_or(is_its_job);
        ensure!(is_its_own, "{name} is another run's");
        Ok(Some(record))
    }

    /// `warn` hears of each record that is damaged.
    pub async fn read_each(&self, ids: &[RunId], warn: impl Fn(anyhow::Error)) -> Result<Vec<RunRecord>> {
        let mut reads = stream::iter(ids).map(|id| self.read(id)).buffered(READS_AT_ONCE);
        let mut records = Vec::new();
        while let Some(read) = reads.next().await {
            records.extend(unless_damaged(read, &warn)?.flatten());
        }
        Ok(records)
    }

    /// The ids of up to `limit` runs, newest first. No more of the store is listed than these need.
    pub async fn newest(&self, limit: usize, since: Timestamp) -> Result<Vec<RunId>> {
        let mut ids = Vec::new();
        let mut last_name = None;
        while ids.len() < limit {
            let count = MAX_PAGE.min(limit - ids.len());
            let mut names = self.0.first_names(last_name.as_deref(), count).await?;
            for id in names.iter().filter_map(|name| RunId::of_record_name(name)) {
                if id.time() < since {
                    return Ok(ids);
                }
                ids.push(id);
            }
            if names.len() < count {
                break;
            }
            last_name = names.pop();
        }
        Ok(ids)
    }

    pub async fn delete(&self, id: &RunId) -> Result<()> {
        self.0.delete(&id.record_name()).await
    }
}

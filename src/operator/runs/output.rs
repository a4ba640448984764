//! What an unattended run would have shown on a terminal. It is kept in the store, since a pod's log goes with the pod.

use std::fs::File;

use anyhow::{Context, Result, ensure};

use super::id::RunId;
use crate::operator::session::InstallFolder;
use crate::operator::store::{Bucket, MAX_LOG_BYTES, OUTPUT, Store, Swap, Version};
use crate::operator::ui::{CopiedEvent, Printer};

const MAX_POD_NAME_BYTES: u64 = 256;

#[derive(Debug, thiserror::Error)]
#[error("another pod has started this run")]
pub struct StartedElsewhere;

/// From here on the printer's events go to the store too, after those of any earlier pod of the run.
pub async fn keep(store: &Store, install: &InstallFolder, run: &RunId, printer: &Printer) -> Result<()> {
    let place = place(install);
    if let Some(logs) = store.logs(&place)? {
        logs.fetch(&run.session()).await?;
    }
    let path = store.folder.open(&place)?.join(name(run));
    let file = File::options().create(true).append(true).open(&path);
    printer.copy_events_to(file.with_context(|| format!("open {}", path.display()))?);
    Ok(())
}

/// Reads a run's output as it grows.
pub struct Reader<'a> {
    bucket: &'a Bucket,
    key: String,
    version: Option<Version>,
    events_read: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bucket: &'a Bucket, install: &InstallFolder, run: &RunId) -> Self {
        Self { bucket, key: key(install, run), version: None, events_read: 0 }
    }

    /// The events that have come since the last call. Output that has not changed is not fetched again.
    pub async fn new_events(&mut self) -> Result<Vec<CopiedEvent>> {
        if self.version.is_some() && self.bucket.version_of(&self.key).await? == self.version {
            return Ok(Vec::new());
        }
        let Some(found) = self.bucket.read(&self.key, MAX_LOG_BYTES).await? else { return Ok(Vec::new()) };
        let events: Result<Vec<_>, _> = serde_json::Deserializer::from_slice(&found.content).into_iter().collect();
        let events = events.with_context(|| format!("{} is damaged", self.bucket.describe(&self.key)))?;
        let new_events: Vec<_> = events.into_iter().skip(self.events_read).collect();
        self.events_read += new_events.len();
        self.version = Some(found.version);
        Ok(new_events)
    }
}

pub async fn delete(bucket: &Bucket, install: &InstallFolder, run: &RunId) -> Result<()> {
    bucket.delete(&key(install, run)).await?;
    bucket.delete(&start_key(install, run)).await
}

/// Fails unless `pod` is the first to ask. Two pods of a Job can be alive at once, and only one may run the turn.
///
/// A pod that has `ended` without putting the start on record has done nothing, so it does not count.
pub async fn claim_start(
    bucket: &Bucket,
    install: &InstallFolder,
    run: &RunId,
    pod: &str,
    ended: &[String],
) -> Result<()> {
    let key = start_key(install, run);
    let mut version = None;
    if let Some(mark) = bucket.read(&key, MAX_POD_NAME_BYTES).await? {
        let first = String::from_utf8_lossy(&mark.content).into_owned();
        ensure!(first == pod || ended.contains(&first), StartedElsewhere);
        version = Some(mark.version);
    }
    if let Swap::Refused = bucket.swap(&key, version.as_ref(), pod.into()).await? {
        // A write that was repeated is refused by its own first attempt.
        let mark = bucket.read(&key, MAX_POD_NAME_BYTES).await?;
        ensure!(mark.is_some_and(|mark| mark.content == pod.as_bytes()), StartedElsewhere);
    }
    Ok(())
}

fn start_key(install: &InstallFolder, run: &RunId) -> String {
    format!("{}/{run}.started", place(install))
}

fn key(install: &InstallFolder, run: &RunId) -> String {
    format!("{}/{}", place(install), name(run))
}

fn place(install: &InstallFolder) -> String {
    format!("{OUTPUT}/{}", install.as_str())
}

fn name(run: &RunId) -> String {
    format!("{run}.jsonl")
}

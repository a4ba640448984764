//! What an unattended run would have shown on a terminal. It is kept in the store, since a pod's log goes with the pod.

use std::fs::File;

use anyhow::{Context, Result};

use super::id::RunId;
use crate::operator::session::InstallFolder;
use crate::operator::store::{Bucket, MAX_LOG_BYTES, OUTPUT, Store};
use crate::operator::ui::{CopiedEvent, Printer};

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

pub async fn read(bucket: &Bucket, install: &InstallFolder, run: &RunId) -> Result<Vec<CopiedEvent>> {
    let key = key(install, run);
    let Some(found) = bucket.read(&key, MAX_LOG_BYTES).await? else { return Ok(Vec::new()) };
    let events: Result<_, _> = serde_json::Deserializer::from_slice(&found.content).into_iter().collect();
    events.with_context(|| format!("{} is damaged", bucket.describe(&key)))
}

pub async fn delete(bucket: &Bucket, install: &InstallFolder, run: &RunId) -> Result<()> {
    bucket.delete(&key(install, run)).await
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

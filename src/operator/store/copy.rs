//! Copies what a machine has kept by itself into a team's store. Nothing that the store has is replaced.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use tokio::task::block_in_place;

use super::ledger::Ledger;
use super::logs::{AUDIT, history_places, is_log};
use super::opened::{RECORDS, Store};
use super::record_folder::RecordFolder;
use crate::operator::changes::ChangeSetStore;
use crate::operator::folders::{self, StateFolder, read_if_present};
use crate::operator::runs::RunRecord;
use crate::operator::session::{LocalStore, SessionName, SessionPlace, SessionStore};

/// The counts leave out what the store had already. The fields are part of `--output json`.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Copied {
    pub sessions: usize,
    pub change_sets: usize,
    pub audit_logs: usize,
    pub runs: usize,
    /// What was not copied, and why.
    pub refused: Vec<String>,
}

/// The ids of the change sets, sessions and runs that were copied before. The team may have deleted them since.
type Earlier = Ledger<BTreeSet<String>>;

pub async fn copy_into(store: &Store, source: &StateFolder) -> Result<Copied> {
    let mut copied = Copied::default();
    let mut earlier = Earlier::open(&store.folder.open("copied")?.join("ids.json")).await?;
    store.send_all().await?;
    copy_change_sets(store, source, &mut earlier, &mut copied).await?;
    copied.audit_logs = copy_logs(store, source, AUDIT, "audit log", &mut copied.refused).await?;
    for place in history_places(source)? {
        copy_logs(store, source, &place, "history", &mut copied.refused).await?;
    }
    copy_records(store, source, &mut earlier, &mut copied).await?;
    store.send_all().await?;
    for sessions in LocalStore::all(source)? {
        for name in sessions.names()? {
            let outcome = copy_session(store, &sessions, &name, &mut earlier).await;
            store.send_all().await?;
            match outcome {
                Ok(is_new) => copied.sessions += usize::from(is_new),
                Err(error) => copied.refused.push(format!("session {name}: {error:#}")),
            }
        }
    }
    Ok(copied)
}

async fn copy_change_sets(
    store: &Store,
    source: &StateFolder,
    earlier: &mut Earlier,
    copied: &mut Copied,
) -> Result<()> {
    let own = ChangeSetStore::open(source)?;
    let shared = store.change_sets().await?;
    for id in own.ids()? {
        if shared.has(&id) || earlier.entries.contains(id.as_str()) {
            continue;
        }
        match block_in_place(|| shared.admit_copy_of(&own.load(&id)?)) {
            Ok(()) => {
                earlier.entries.insert(id.as_str().to_owned());
                copied.change_sets += 1;
            }
            Err(error) => copied.refused.push(format!("{error:#}")),
        }
    }
    earlier.save()
}

/// Returns how many of the logs in the folder `place` the store has gained from.
async fn copy_logs(
    store: &Store,
    source: &StateFolder,
    place: &str,
    kind: &str,
    refused: &mut Vec<String>,
) -> Result<usize> {
    if let Some(logs) = store.logs(place)? {
        logs.fetch_all().await?;
    }
    let shared = store.folder.open(place)?;
    let mut copied = 0;
    for entry in fs::read_dir(source.open(place)?)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !is_log(&name) {
            continue;
        }
        let own = fs::read(entry.path())?;
        let stored = read_if_present(&shared.join(&name))?.unwrap_or_default();
        if stored.starts_with(&own) {
            continue;
        }
        if own.starts_with(&stored) {
            folders::write_whole(&shared.join(&name), &own)?;
            copied += 1;
        } else {
            refused.push(format!("{kind} {name}: the store's has other lines"));
        }
    }
    Ok(copied)
}

async fn copy_records(store: &Store, source: &StateFolder, earlier: &mut Earlier, copied: &mut Copied) -> Result<()> {
    for install in fs::read_dir(source.open(RECORDS)?)? {
        let install = install?;
        if !install.file_type()?.is_dir() {
            continue;
        }
        let own = RecordFolder::OnThisMachine(install.path());
        let shared = store.record_folder(format!("{RECORDS}/{}", install.file_name().display()))?;
        for name in own.first_names(None, usize::MAX).await? {
            if !name.ends_with(".json") || earlier.entries.contains(&name) || shared.read(&name).await?.is_some() {
                continue;
            }
            match RunRecord::from_json(&fs::read(install.path().join(&name))?, &format!("record {name}")) {
                Ok(record) => {
                    shared.save(&name, &record)?;
                    copied.runs += usize::from(earlier.entries.insert(name));
                }
                Err(error) => copied.refused.push(format!("{error:#}")),
            }
        }
    }
    earlier.save()
}

/// Returns whether the store lacked the session.
async fn copy_session(store: &Store, sessions: &LocalStore, name: &SessionName, earlier: &mut Earlier) -> Result<bool> {
    let locked = sessions.lock(name)?;
    let Some(state) = locked.state()? else { return Ok(false) };
    if earlier.entries.contains(state.id.as_str()) {
        return Ok(false);
    }
    let own = sessions.place(name);
    let shared = SessionPlace::at(&store.folder, &own.path())?.context("its install's folder has an odd name")?;
    store.hold(&shared).await?;
    match shared.state()? {
        Some(stored) if stored.id == state.id => return Ok(false),
        Some(_) => bail!("the store has another of that name"),
        None => own.copy_files_to(&shared.folder())?,
    }
    earlier.entries.insert(state.id.to_string());
    earlier.save()?;
    Ok(true)
}

//! This machine's note of what the bucket has got. One process at a time can open it.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use crate::operator::folders::{self, LockFile};
use crate::operator::ui::Failure;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Another `bh` may be sending a large change set.
const MAX_WAIT: Duration = Duration::from_secs(600);

pub struct Ledger<T> {
    pub entries: T,
    path: PathBuf,
    /// The file's content, so that a ledger that has not changed is not written.
    saved: Vec<u8>,
    _lock: LockFile,
}

impl<T: Default + Serialize + DeserializeOwned> Ledger<T> {
    pub async fn open(path: &Path) -> Result<Self> {
        let ledger = Self::open_unless(path, |_| false).await?;
        Ok(ledger.expect("the wait is never given up"))
    }

    /// Waits while another process has the ledger open, unless `gives_up` says otherwise of what that has saved.
    pub async fn open_unless(path: &Path, gives_up: impl Fn(&T) -> bool) -> Result<Option<Self>> {
        let deadline = Instant::now() + MAX_WAIT;
        loop {
            let lock = try_lock(&lock_path(path))?;
            // Without a ledger everything counts as unsent, which loses nothing.
            let saved = fs::read(path).unwrap_or_default();
            let entries = serde_json::from_slice(&saved).unwrap_or_default();
            match lock {
                Some(lock) => return Ok(Some(Self { entries, path: path.to_owned(), saved, _lock: lock })),
                None if gives_up(&entries) => return Ok(None),
                None if Instant::now() < deadline => sleep(POLL_INTERVAL).await,
                None => {
                    let failure = Failure::undetermined(format!("another bh does not let go of {}", path.display()));
                    bail!(failure.hint("stop that one"));
                }
            }
        }
    }

    pub fn save(&mut self) -> Result<()> {
        let content = serde_json::to_vec(&self.entries)?;
        if content != self.saved {
            folders::write_whole(&self.path, &content)?;
            self.saved = content;
        }
        Ok(())
    }

    pub fn remove(self) -> Result<()> {
        folders::remove_if_present(&self.path)?;
        folders::remove_if_present(&lock_path(&self.path))
    }
}

fn lock_path(ledger: &Path) -> PathBuf {
    ledger.with_extension("lock")
}

fn try_lock(path: &Path) -> Result<Option<LockFile>> {
    let lock = LockFile(File::create(path).with_context(|| format!("create {}", path.display()))?);
    match lock.0.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Ok(None),
        Err(TryLockError::Error(error)) => return Err(error.into()),
    }
    // The last holder may have removed the file, whose lock then keeps nobody out.
    let locked = lock.0.metadata()?.ino();
    let is_in_place = fs::metadata(path).is_ok_and(|file| file.ino() == locked);
    Ok(is_in_place.then_some(lock))
}

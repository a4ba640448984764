//! A session while this process holds it: sends what is saved in the working copy, and lets go at the end.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::files::{Mirrored, SessionFiles};
use super::head::{Contents, Head, RandomId};
use super::lease::Lease;
use crate::operator::session::{SessionPlace, StoreKind};
use crate::operator::store::ledger::Ledger;

/// What this machine knows of one session in the bucket.
#[derive(Default, Serialize, Deserialize)]
pub struct SessionEntry {
    /// This is set from before a hold is taken until it is let go, so a later process can finish for one that died.
    pub open_hold: Option<RandomId>,
    pub mirrored: Mirrored,
}

pub struct Hold {
    pub(super) ledger: Ledger<SessionEntry>,
    pub(super) lease: Lease,
    /// The files that have been uploaded, which the head may not name yet.
    pub(super) uploaded: Mirrored,
}

impl Hold {
    pub fn place(&self) -> &SessionPlace {
        &self.lease.place
    }

    pub fn may_have_lapsed(&self) -> bool {
        self.lease.may_have_lapsed()
    }

    /// Sends what has changed, and renews the lease if that is due.
    pub async fn send(&mut self) -> Result<()> {
        if self.lease.version.is_some() && self.lease.is_due() {
            self.lease.renew().await?;
        }
        // A session that was deleted stays in the bucket until the hold ends, by when its change set is there.
        if self.place().record()?.is_none() {
            return Ok(());
        }
        self.upload().await?;
        if self.uploaded.contents != self.lease.contents {
            self.commit(true).await?;
        }
        Ok(())
    }

    /// Sends the rest and lets go, or deletes the session if the working copy has done so.
    pub async fn release(mut self) -> Result<()> {
        if self.place().record()?.is_none() {
            self.delete().await?;
            return self.ledger.remove();
        }
        self.upload().await?;
        self.commit(false).await?;
        self.ledger.entries.open_hold = None;
        self.ledger.save()
    }

    async fn upload(&mut self) -> Result<()> {
        let bucket = self.lease.bucket.clone();
        let place = self.place().clone();
        let files = SessionFiles { bucket: &bucket, place: &place };
        tokio::select! {
            sent = files.send(&mut self.uploaded) => sent,
            lost = self.lease.keep() => Err(lost),
        }
    }

    async fn commit(&mut self, is_held: bool) -> Result<()> {
        let earlier = self.lease.contents.clone();
        self.lease.write(self.uploaded.contents.clone(), is_held).await?;
        self.ledger.entries.mirrored = self.uploaded.clone();
        self.ledger.save()?;
        let current = self.lease.contents.files();
        for replaced in earlier.files().into_iter().filter(|file| !current.contains(file)) {
            self.lease.bucket.delete(&replaced.key_in(self.place())).await?;
        }
        Ok(())
    }

    /// A deletion cannot depend on a version. So the head is emptied, which only its holder can do, and only the files
    /// that were there before are deleted.
    async fn delete(&mut self) -> Result<()> {
        let bucket = self.lease.bucket.clone();
        let place = self.place().clone();
        let files = bucket.list(&place.path()).await?;
        // Somebody may take a session's name again at any moment. A run's head goes, and stays held until it has gone.
        let head_goes = place.kind == StoreKind::Runs;
        // The answer to a first write may have been lost.
        if self.lease.version.is_some() || Head::read(&bucket, &place).await?.is_some() {
            self.lease.write(Contents::default(), head_goes).await?;
        }
        for file in files {
            bucket.delete(&format!("{}/{}", place.path(), file.name)).await?;
        }
        if head_goes {
            bucket.delete(&Head::key(&place)).await?;
        }
        Ok(())
    }
}

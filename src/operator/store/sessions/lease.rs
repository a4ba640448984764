//! Holds a session by writing its head again and again. A head that nobody has written for a term is free to take.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep, timeout};

use super::head::{Contents, FORMAT, Head, Holder, RandomId};
use crate::operator::session::{SessionPlace, TakenOver};
use crate::operator::store::bucket::{Bucket, Swap, Version};
use crate::shared::text::causes;

const RENEWALS_PER_TERM: u32 = 6;
const MAX_ATTEMPTS: usize = 3;

pub struct Lease {
    pub bucket: Bucket,
    pub place: SessionPlace,
    pub holder: Holder,
    pub term: Duration,
    /// The head's version when it was last seen. There is none while there is no head.
    pub version: Option<Version>,
    pub contents: Contents,
    /// When this process last wrote the head.
    pub renewed: Option<Instant>,
}

impl Lease {
    pub fn is_due(&self) -> bool {
        self.renewed.is_none_or(|renewed| renewed.elapsed() >= self.term / RENEWALS_PER_TERM)
    }

    pub fn may_have_lapsed(&self) -> bool {
        self.renewed.is_some_and(|renewed| renewed.elapsed() >= self.term)
    }

    /// One request that hangs must not use up the term.
    pub async fn renew(&mut self) -> Result<()> {
        let limit = self.term / 3;
        match timeout(limit, self.write(self.contents.clone(), true)).await {
            Ok(written) => written,
            Err(_) => Err(self.bucket.unanswered(&Head::key(&self.place), limit)),
        }
    }

    /// Renews the lease until it is lost.
    pub async fn keep(&mut self) -> anyhow::Error {
        loop {
            sleep(self.term / RENEWALS_PER_TERM).await;
            match self.renew().await {
                Ok(()) => {}
                Err(error) if error.is::<TakenOver>() => return error,
                Err(error) => tracing::info!(error = causes(error.as_ref()), "store: the lease was not renewed"),
            }
        }
    }

    pub async fn write(&mut self, contents: Contents, is_held: bool) -> Result<()> {
        let head = Head { format: FORMAT, revision: RandomId::new(), holder: self.holder.clone(), is_held, contents };
        let key = Head::key(&self.place);
        for _ in 0..MAX_ATTEMPTS {
            let started = Instant::now();
            let swap = self.bucket.swap(&key, self.version.as_ref(), serde_json::to_vec(&head)?).await?;
            if let Swap::Written(version) = swap {
                self.version = Some(version);
                self.contents = head.contents;
                self.renewed = Some(started);
                return Ok(());
            }
            // A head with this holder's token is one of its own writes, whose answer was lost.
            match Head::read(&self.bucket, &self.place).await? {
                Some(found) if found.content.holder.token == self.holder.token => self.version = Some(found.version),
                Some(_) | None => bail!(TakenOver),
            }
        }
        bail!("{} keeps changing", self.bucket.describe(&key))
    }
}

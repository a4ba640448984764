//! What the commands of `bh runs` work with: one install's records in the store, and its Jobs in the cluster.

use anyhow::{Result, bail};

use super::patience;
use crate::operator::runs::{Jobs, ParcelPlace, Records, RunId};
use crate::operator::session::{InstallFolder, SessionPlace, StoreKind};
use crate::operator::store::{Bucket, Store};
use crate::operator::target::{Target, caller};
use crate::operator::ui::{Failure, Printer};

pub struct Registry<'a> {
    pub target: &'a Target,
    pub store: &'a Store,
    pub install: InstallFolder,
    pub records: Records,
    pub printer: &'a Printer,
}

/// Who a record says has started a run.
pub async fn caller_of(target: &Target) -> Result<String> {
    Ok(caller::name(target.kube()?).await.unwrap_or_else(|| "unknown".into()))
}

impl<'a> Registry<'a> {
    pub fn open(target: &'a Target, store: &'a Store, printer: &'a Printer) -> Result<Self> {
        let install = InstallFolder::of(target)?;
        Ok(Self { target, store, records: Records::open(store, &install)?, install, printer })
    }

    pub fn jobs(&self) -> Result<Jobs<'a>> {
        Jobs::of(self.target)
    }

    pub fn bucket(&self) -> Result<&'a Bucket> {
        let Some(bucket) = self.store.bucket() else {
            bail!(Failure::usage("a run in the cluster needs a team's store").hint("set STORE=s3://BUCKET/PREFIX"));
        };
        Ok(bucket)
    }

    pub fn parcel(&self, run: &RunId) -> Result<ParcelPlace<'a>> {
        Ok(ParcelPlace::new(self.bucket()?, &self.install, run))
    }

    /// Where the working copy has a detached run's session.
    pub fn session_place(&self, run: &RunId) -> Result<SessionPlace> {
        let runs = self.install.store(&self.store.folder, StoreKind::Runs)?;
        Ok(runs.place(&run.session().as_str().parse()?))
    }

    /// Returns once the bucket has the records, logs and change sets that were written here.
    pub async fn until_stored(&self) -> Result<()> {
        patience::with_store(self.printer, async || self.store.flush().await).await
    }
}

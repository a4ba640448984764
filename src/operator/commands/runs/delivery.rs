//! Makes a run wait for the team's store, since the disk of its pod does not last.

use anyhow::Result;
use futures::future::LocalBoxFuture;

use super::patience;
use super::registry::Registry;
use crate::operator::changes::ChangeSet;
use crate::operator::runs::Recorder;
use crate::operator::session::Delivery;

pub struct RunDelivery<'a> {
    pub registry: &'a Registry<'a>,
    pub recorder: &'a Recorder,
}

impl Delivery for RunDelivery<'_> {
    fn deliver_session(&self) -> LocalBoxFuture<'_, Result<()>> {
        let Registry { store, printer, .. } = self.registry;
        Box::pin(patience::with_store(printer, async || store.flush_sessions().await))
    }

    /// Once the sandbox is released, only the record leads from the run to its set.
    fn deliver_changes(&self, set: Option<&ChangeSet>) -> LocalBoxFuture<'_, Result<()>> {
        let id = set.map(|set| set.id.clone());
        Box::pin(async {
            if id.is_some() {
                self.recorder.try_update(|record| record.change_set = id)?;
            }
            self.registry.until_stored().await
        })
    }
}

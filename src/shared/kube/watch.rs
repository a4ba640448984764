//! Waiting, as a predicate over a watched collection.
//!
//! This builds on `Api::watch`, because kube's `watcher` always starts with a list of its own. That list would have
//! no deadline or retries, and it would add a round trip to every warm claim.

use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{DynamicObject, ObjectMeta, WatchEvent, WatchParams};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout_at};

use super::error::{CallError, KubeError};
use super::object::Object;
use super::objects::{Listing, Objects, Select};
use crate::shared::text::causes;

/// A watch can go silent without closing, so the collection is listed again this often.
const RELIST_INTERVAL: Duration = Duration::from_secs(10);
/// The pause after a watch has ended, so that a server which refuses every watch is not flooded.
const PAUSE_AFTER_WATCH: Duration = Duration::from_millis(250);

impl<K: kube::Resource + Clone + Debug + Serialize + DeserializeOwned> Objects<K> {
    /// Shows the selected objects to `check` after every change, until it returns something.
    ///
    /// Returns `None` once `limit` has passed, and fails when the objects cannot be listed.
    pub async fn wait<T>(
        &self,
        select: Select<'_>,
        limit: Duration,
        check: impl FnMut(&[K]) -> Option<T>,
    ) -> Result<Option<T>, KubeError> {
        let deadline = Instant::now() + limit;
        let listing = self.listing(select).await?;
        self.wait_from(listing, select, deadline, check).await
    }

    /// Like `wait`, for an object that a write has just returned. This saves the first list.
    pub async fn wait_after_write<T>(
        &self,
        written: K,
        limit: Duration,
        check: impl FnMut(&[K]) -> Option<T>,
    ) -> Result<Option<T>, KubeError> {
        let name = written.name().to_owned();
        let version = written.meta().resource_version.clone().unwrap_or_default();
        let listing = Listing { items: vec![written], version };
        self.wait_from(listing, Select::Name(&name), Instant::now() + limit, check).await
    }

    /// Waits until this very object is gone. If it stays, the error says what holds it.
    pub async fn wait_gone(&self, object: &ObjectMeta, limit: Duration) -> Result<(), KubeError> {
        let name = object.name.as_deref().unwrap_or_default();
        let objects = self.kube.dynamic(&self.resource, self.api.namespace());
        let mut held_by = Vec::new();
        let is_gone = |found: &[DynamicObject]| match found.iter().find(|other| other.metadata.uid == object.uid) {
            Some(remaining) => {
                held_by = what_holds(remaining);
                None
            }
            None => Some(()),
        };
        match objects.wait(Select::Name(name), limit, is_gone).await? {
            Some(()) => Ok(()),
            None => {
                let object = format!("{} {name}", self.resource.kind);
                Err(KubeError::StillThere { object, waited: limit, held_by })
            }
        }
    }

    pub async fn delete_and_confirm(&self, object: &ObjectMeta, limit: Duration) -> Result<(), KubeError> {
        self.delete(object).await?;
        self.wait_gone(object, limit).await
    }

    async fn wait_from<T>(
        &self,
        mut listing: Listing<K>,
        select: Select<'_>,
        deadline: Instant,
        mut check: impl FnMut(&[K]) -> Option<T>,
    ) -> Result<Option<T>, KubeError> {
        loop {
            if let Some(found) = check(&listing.items) {
                return Ok(Some(found));
            }
            if Instant::now() >= deadline {
                return Ok(None);
            }
            let relist_at = deadline.min(Instant::now() + RELIST_INTERVAL);
            match timeout_at(relist_at, self.follow(listing, select, &mut check)).await {
                Ok(Some(found)) => return Ok(Some(found)),
                Ok(None) => sleep(PAUSE_AFTER_WATCH).await,
                Err(_time_to_relist) => {}
            }
            listing = self.listing(select).await?;
        }
    }

    /// Returns `None` when the watch ends for any reason. The next list tells whether that matters.
    async fn follow<T>(
        &self,
        listing: Listing<K>,
        select: Select<'_>,
        check: &mut impl FnMut(&[K]) -> Option<T>,
    ) -> Option<T> {
        let Listing { mut items, version } = listing;
        let selection = select.params();
        let params = WatchParams {
            label_selector: selection.label_selector,
            field_selector: selection.field_selector,
            ..WatchParams::default().disable_bookmarks()
        };
        tracing::debug!("kubernetes: watch {}", self.resource.plural);
        let log_failure = |error: kube::Error| {
            let error = causes(&CallError::from(error));
            tracing::info!(error, "kubernetes: the watch of {} failed; listing them again", self.resource.plural);
        };
        let events = self.api.watch(&params, &version).await.map_err(log_failure).ok()?;
        let mut events = std::pin::pin!(events);
        loop {
            match events.next().await?.map_err(log_failure).ok()? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    items.retain(|known| known.uid() != object.uid());
                    items.push(object);
                }
                WatchEvent::Deleted(object) => items.retain(|known| known.uid() != object.uid()),
                WatchEvent::Bookmark(_) => continue,
                WatchEvent::Error(status) => {
                    log_failure(kube::Error::Api(status));
                    return None;
                }
            }
            if let Some(found) = check(&items) {
                return Some(found);
            }
        }
    }
}

/// The part of a condition that all kinds have in common.
#[derive(Deserialize)]
struct AnyCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    #[serde(default)]
    message: String,
}

/// The true conditions and the finalizers of an object that does not go, one to a line.
fn what_holds(object: &DynamicObject) -> Vec<String> {
    let conditions = Vec::<AnyCondition>::deserialize(&object.data["status"]["conditions"]).unwrap_or_default();
    let mut lines = Vec::new();
    for condition in conditions.iter().filter(|condition| condition.status == "True") {
        lines.push(format!("{}: {}", condition.kind, condition.message));
    }
    for finalizer in object.metadata.finalizers.iter().flatten() {
        lines.push(format!("it waits for the finalizer {finalizer}"));
    }
    lines
}

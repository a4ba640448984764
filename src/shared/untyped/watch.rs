//! Waiting, as a predicate over a watched collection.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::{AsyncBufReadExt, StreamExt};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Kind, Object};
use crate::operator::ui::Failure;
use crate::shared::kube::{Kube, Select};

/// A watch can go silent without closing, so the collection is listed again this often.
const RELIST: Duration = Duration::from_secs(10);

impl Kube {
    /// Returns what `ready` returns, or `None` once `limit` has passed. It fails when the collection cannot be listed.
    pub async fn wait<T>(
        &self,
        kind: Kind,
        namespace: &str,
        select: Select<'_>,
        limit: Duration,
        ready: impl FnMut(&[Value]) -> Option<T>,
    ) -> Result<Option<T>> {
        self.wait_from(None, kind, namespace, select, limit, ready).await
    }

    /// `written` is the answer to a write of the one selected object, and saves the first list.
    pub async fn wait_from<T>(
        &self,
        mut written: Option<Value>,
        kind: Kind,
        namespace: &str,
        select: Select<'_>,
        limit: Duration,
        mut ready: impl FnMut(&[Value]) -> Option<T>,
    ) -> Result<Option<T>> {
        let deadline = Instant::now() + limit;
        loop {
            let (mut objects, version) = match written.take() {
                Some(object) => {
                    let version = object.text("/metadata/resourceVersion").to_owned();
                    (vec![object], version)
                }
                None => self.pages(kind, namespace, select, None).await?,
            };
            if let Some(found) = ready(&objects) {
                return Ok(Some(found));
            }
            if Instant::now() >= deadline {
                return Ok(None);
            }
            let path = format!(
                "{}?{}",
                kind.path(namespace),
                select.query(&[("watch", "true"), ("resourceVersion", &version)])
            );
            match timeout_at(deadline.min(Instant::now() + RELIST), self.follow(&path, &mut objects, &mut ready)).await
            {
                Ok(Some(found)) => return Ok(Some(found)),
                Ok(None) => sleep(Duration::from_millis(250)).await,
                Err(_) => {}
            }
        }
    }

    /// `None` when the watch ends for any reason; the next list tells whether that matters.
    async fn follow<T>(
        &self,
        path: &str,
        objects: &mut Vec<Value>,
        ready: &mut impl FnMut(&[Value]) -> Option<T>,
    ) -> Option<T> {
        let request = http::Request::get(path).body(Vec::new()).ok()?;
        let stream = timeout(self.timeout, self.client.request_stream(request)).await.ok()?.ok()?;
        let mut lines = Box::pin(stream).lines();
        loop {
            let mut event: Value = serde_json::from_str(&lines.next().await?.ok()?).ok()?;
            let object = event["object"].take();
            objects.retain(|known| known.uid() != object.uid());
            match event.text("/type") {
                "ADDED" | "MODIFIED" => objects.push(object),
                "DELETED" => {}
                _ => return None,
            }
            if let Some(found) = ready(objects) {
                return Some(found);
            }
        }
    }

    /// Waits until this very object is gone, and says what holds it if it stays.
    pub async fn wait_gone(&self, kind: Kind, object: &Value, limit: Duration) -> Result<()> {
        let mut last = object.clone();
        let gone = |found: &[Value]| match found.iter().find(|other| other.uid() == object.uid()) {
            Some(still) => {
                last = still.clone();
                None
            }
            None => Some(()),
        };
        if self.wait(kind, object.namespace(), Select::Name(object.name()), limit, gone).await?.is_some() {
            return Ok(());
        }
        let mut message = format!("{} {} is still there after {} s", kind.name, object.name(), limit.as_secs());
        for condition in last.items("/status/conditions").iter().filter(|condition| condition["status"] == "True") {
            message += &format!("\n{}: {}", condition.text("/type"), condition.text("/message"));
        }
        for finalizer in last.texts("/metadata/finalizers") {
            message += &format!("\nit waits for the finalizer {finalizer}");
        }
        bail!(
            Failure::failed(message)
                .hint("remove what holds it (bh leaves finalizers alone), then run this command again")
        )
    }

    pub async fn delete_and_confirm(&self, kind: Kind, object: &Value, limit: Duration) -> Result<()> {
        self.delete(kind, object).await?;
        self.wait_gone(kind, object, limit).await
    }
}

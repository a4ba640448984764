//! The few calls that `bh` makes to a bucket. Every read has a limit, since anyone on the team can write there.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWriteExt};

use crate::operator::ui::Failure;
use crate::shared::text::duration;

/// This is the least that S3 allows. A part must be sent within one request's time.
const PART_BYTES: usize = 5 << 20;
const PARTS_AT_ONCE: usize = 2;
const MAX_UPDATE_ATTEMPTS: usize = 8;
/// How many objects are fetched side by side.
pub const READS_AT_ONCE: usize = 16;
/// How often what has changed is sent in the background.
pub const SEND_INTERVAL: Duration = Duration::from_secs(1);
/// This object is written only to learn the server's time.
const CLOCK_KEY: &str = "clock";
/// Every store has this object.
pub const DESCRIPTION_KEY: &str = "store.json";

#[derive(Clone)]
pub struct Bucket {
    objects: Arc<dyn ObjectStore>,
    /// Only this can list a few objects out of many. It knows nothing of the store's prefix.
    pages: Arc<dyn PaginatedListStore>,
    prefix: Path,
    /// What a message calls the store.
    pub address: String,
}

/// An object's ETag, which changes with its content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(String);

pub struct Entry {
    /// The key, less the folder that was listed.
    pub name: String,
    pub version: Version,
    /// By the server's clock.
    pub written: jiff::Timestamp,
}

pub struct Object<T = Vec<u8>> {
    pub content: T,
    pub version: Version,
    /// By the server's clock.
    pub written: jiff::Timestamp,
}

/// What came of a write that depends on what is there.
#[must_use]
pub enum Swap {
    Written(Version),
    /// The object is not the expected one. That may be this same write, whose first answer was lost.
    Refused,
}

/// The bucket gave no answer to rely on. This is not the failure of an object that is damaged.
#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error(transparent)]
    Failed(Error),
    #[error("no answer came in {}", duration(*.0))]
    Silent(Duration),
}

impl Unavailable {
    /// No wait mends this, unless the keys are renewed meanwhile.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Failed(Error::PermissionDenied { .. } | Error::Unauthenticated { .. }))
    }
}

impl Bucket {
    pub fn new<S: ObjectStore + PaginatedListStore + Clone>(server: S, prefix: &str, address: String) -> Self {
        let objects = Arc::new(PrefixStore::new(server.clone(), prefix));
        Self { objects, pages: Arc::new(server), prefix: prefix.into(), address }
    }

    /// The first `count` names in a folder that sort after `after`, at a cost that does not depend on the rest.
    pub async fn first_names(&self, folder: &str, after: Option<&str>, count: usize) -> Result<Vec<String>> {
        let start = format!("{}/", Path::from(format!("{}/{folder}", self.prefix)));
        let mut names = Vec::new();
        let mut page_token = None;
        loop {
            let options = PaginatedListOptions {
                offset: after.map(|name| format!("{start}{name}")),
                max_keys: Some(count - names.len()),
                page_token,
                ..PaginatedListOptions::default()
            };
            let page = self.pages.list_paginated(Some(&start), options).await;
            let page = page.map_err(|error| self.unavailable("list", folder, error))?;
            let keys = page.result.objects.iter().filter_map(|object| object.location.as_ref().strip_prefix(&start));
            names.extend(keys.map(str::to_owned));
            page_token = page.page_token;
            if page_token.is_none() || names.len() >= count {
                return Ok(names);
            }
        }
    }

    /// Every object below a folder.
    pub async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let listed = self.objects.list(Some(&Path::from(folder))).try_collect::<Vec<_>>().await;
        let mut entries = Vec::new();
        for object in listed.map_err(|error| self.unavailable("list", folder, error))? {
            let Some(name) = object.location.as_ref().strip_prefix(&format!("{folder}/")) else { continue };
            entries.push(Entry { name: name.to_owned(), written: written(&object)?, version: version(object.e_tag)? });
        }
        Ok(entries)
    }

    pub async fn read(&self, key: &str, max_bytes: u64) -> Result<Option<Object>> {
        let mut content = Vec::new();
        let Some(found) = self.read_into(key, max_bytes, &mut content).await? else { return Ok(None) };
        Ok(Some(Object { content, written: written(&found)?, version: version(found.e_tag)? }))
    }

    /// Fetches an object that another one names, and that must therefore be there.
    pub async fn download(&self, key: &str, max_bytes: u64, file: &mut File) -> Result<()> {
        let found = self.read_into(key, max_bytes, file).await?;
        ensure!(found.is_some(), "{} is missing", self.describe(key));
        Ok(())
    }

    async fn read_into(&self, key: &str, max_bytes: u64, out: &mut impl Write) -> Result<Option<ObjectMeta>> {
        let answer = match self.objects.get(&Path::from(key)).await {
            Err(Error::NotFound { .. }) => return self.confirm_absence(key).await.map(|()| None),
            answer => answer.map_err(|error| self.unavailable("read", key, error))?,
        };
        let found = answer.meta.clone();
        ensure!(found.size <= max_bytes, "{} has more than {max_bytes} bytes", self.describe(key));
        let mut pieces = answer.into_stream();
        while let Some(piece) = pieces.try_next().await.map_err(|error| self.unavailable("read", key, error))? {
            out.write_all(&piece).with_context(|| format!("save {}", self.describe(key)))?;
        }
        Ok(Some(found))
    }

    /// Writes an object only if it still has the `expected` version, or with `None`, if there is none.
    pub async fn swap(&self, key: &str, expected: Option<&Version>, content: Vec<u8>) -> Result<Swap> {
        let mode = match expected {
            Some(Version(tag)) => PutMode::Update(UpdateVersion { e_tag: Some(tag.clone()), version: None }),
            None => PutMode::Create,
        };
        match self.objects.put_opts(&Path::from(key), content.into(), mode.into()).await {
            Ok(answer) => Ok(Swap::Written(version(answer.e_tag)?)),
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(Swap::Refused),
            Err(error) => Err(self.unavailable("write", key, error)),
        }
    }

    /// Replaces an object with what `change` makes of it, and starts over if another writer has come between.
    ///
    /// `change` is given `None` if there is no object, and returns `None` to leave things as they are.
    pub async fn update(
        &self,
        key: &str,
        max_bytes: u64,
        mut change: impl FnMut(Option<&[u8]>) -> Result<Option<Vec<u8>>>,
    ) -> Result<()> {
        for _ in 0..MAX_UPDATE_ATTEMPTS {
            let stored = self.read(key, max_bytes).await?;
            let Some(content) = change(stored.as_ref().map(|stored| stored.content.as_slice()))? else { return Ok(()) };
            if let Swap::Written(_) = self.swap(key, stored.as_ref().map(|stored| &stored.version), content).await? {
                return Ok(());
            }
        }
        bail!("{} keeps changing", self.describe(key))
    }

    /// Like `swap`, but an object that needs several requests is compared first, and then written whatever is there.
    pub async fn swap_any_size(&self, key: &str, expected: Option<&Version>, content: &[u8]) -> Result<Swap> {
        if content.len() <= PART_BYTES {
            return self.swap(key, expected, content.to_vec()).await;
        }
        if self.version_of(key).await?.as_ref() != expected {
            return Ok(Swap::Refused);
        }
        self.upload(key, content).await?;
        Ok(self.version_of(key).await?.map_or(Swap::Refused, Swap::Written))
    }

    pub async fn version_of(&self, key: &str) -> Result<Option<Version>> {
        match self.objects.head(&Path::from(key)).await {
            Ok(found) => version(found.e_tag).map(Some),
            Err(Error::NotFound { .. }) => self.confirm_absence(key).await.map(|()| None),
            Err(error) => Err(self.unavailable("read", key, error)),
        }
    }

    /// Writes an object of any size, whatever is there.
    pub async fn upload(&self, key: &str, mut content: impl AsyncRead + Unpin) -> Result<()> {
        let writer = BufWriter::with_capacity(self.objects.clone(), Path::from(key), PART_BYTES);
        let mut writer = writer.with_max_concurrency(PARTS_AT_ONCE);
        let sending = async {
            tokio::io::copy(&mut content, &mut writer).await?;
            writer.shutdown().await
        };
        sending.await.map_err(|error| match error.downcast() {
            Ok(error) => self.unavailable("write", key, error),
            Err(error) => anyhow::Error::new(error).context(format!("send {}", self.describe(key))),
        })
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        match self.objects.delete(&Path::from(key)).await {
            Ok(()) => Ok(()),
            Err(Error::NotFound { .. }) => self.confirm_absence(key).await,
            Err(error) => Err(self.unavailable("delete", key, error)),
        }
    }

    /// A proxy, or a server that has lost the bucket, answers "not found" too, and then for every object.
    async fn confirm_absence(&self, key: &str) -> Result<()> {
        if key != DESCRIPTION_KEY {
            let description = self.objects.head(&Path::from(DESCRIPTION_KEY)).await;
            description.map_err(|error| self.unavailable("read", DESCRIPTION_KEY, error))?;
        }
        Ok(())
    }

    /// The time by the server's clock. The clocks of a team's machines differ.
    pub async fn now(&self) -> Result<jiff::Timestamp> {
        self.upload(CLOCK_KEY, tokio::io::empty()).await?;
        let clock = self.objects.head(&Path::from(CLOCK_KEY)).await;
        written(&clock.map_err(|error| self.unavailable("read", CLOCK_KEY, error))?)
    }

    pub fn describe(&self, key: &str) -> String {
        format!("{}/{key}", self.address)
    }

    /// The error for a write that its caller has stopped waiting for.
    pub fn unanswered(&self, key: &str, waited: Duration) -> anyhow::Error {
        self.explain("write", key, Unavailable::Silent(waited))
    }

    fn unavailable(&self, action: &str, key: &str, error: Error) -> anyhow::Error {
        self.explain(action, key, Unavailable::Failed(error))
    }

    fn explain(&self, action: &str, key: &str, error: Unavailable) -> anyhow::Error {
        let hint = if error.is_refusal() {
            "use credentials that may list, read, write and delete there; STORE_PROFILE can name them"
        } else {
            "check STORE, STORE_REGION and STORE_ENDPOINT, and that the bucket exists and answers"
        };
        let failure = Failure::undetermined(format!("{action} {}", self.describe(key))).hint(hint);
        anyhow::Error::new(error).context(failure)
    }
}

fn version(tag: Option<String>) -> Result<Version> {
    let Some(tag) = tag else { bail!("the store's server gives its objects no ETag") };
    // Some servers quote it in one answer and not in another.
    Ok(Version(format!("\"{}\"", tag.trim_matches('"'))))
}

fn written(object: &ObjectMeta) -> Result<jiff::Timestamp> {
    Ok(jiff::Timestamp::from_millisecond(object.last_modified.timestamp_millis())?)
}

/// Lets a reader go on past an object that is damaged, but not past a bucket that does not answer.
pub fn unless_damaged<T>(read: Result<T>, warn: impl FnOnce(anyhow::Error)) -> Result<Option<T>> {
    match read {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.is::<Unavailable>() => Err(error),
        Err(error) => {
            warn(error);
            Ok(None)
        }
    }
}

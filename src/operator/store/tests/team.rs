//! A bucket that can fail, and the machines that use it.

use std::fmt;
use std::fs;
use std::io::Seek;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMode,
    PutMultipartOptions, PutOptions, PutPayload, PutResult,
};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::operator::changes::{ChangeSet, ChangeSetStore, ProjectFolder, Returned, Snapshot, pack_folder};
use crate::operator::folders::StateFolder;
use crate::operator::store::Store;
use crate::operator::store::bucket::Bucket;
use crate::operator::store::identity::last_working_copy;
use crate::operator::ui::{Format, Printer};
use crate::shared::ids::SessionId;

const PREFIX: &str = "our/store";
const LONG_TERM: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    Down,
    /// No write gets an answer.
    Stalls,
    /// Each conditional write is carried out, and then fails.
    LosesAnswers,
    IgnoresConditions,
    /// A proxy answers every read with "not found".
    FindsNothing,
}

#[derive(Default)]
pub struct Team {
    objects: Arc<InMemory>,
}

pub struct Machine {
    top: TempDir,
    project: PathBuf,
    connection: Connection,
    /// How long this machine takes another's hold to last.
    pub term: Duration,
}

/// One machine's way to the bucket.
#[derive(Clone, Debug)]
struct Connection {
    objects: Arc<InMemory>,
    fault: Arc<Mutex<Fault>>,
}

impl Team {
    /// A machine that has used the store.
    pub async fn machine(&self) -> Machine {
        let machine = self.newcomer();
        machine.open().await;
        machine
    }

    pub fn newcomer(&self) -> Machine {
        let top = tempfile::tempdir().unwrap();
        Machine { project: top.path().join("project"), top, connection: self.connect(), term: LONG_TERM }
    }

    /// Two machines with their project at one path, as the pods of a schedule have it. Equal edits make one set.
    pub async fn twins(&self) -> [Machine; 2] {
        let first = self.machine().await;
        let second = Machine { project: first.project(), ..self.machine().await };
        [first, second]
    }

    pub fn bucket(&self) -> Bucket {
        Bucket::new(self.connect(), PREFIX, "s3://team".into())
    }

    fn connect(&self) -> Connection {
        Connection { objects: self.objects.clone(), fault: Arc::default() }
    }

    pub async fn keys(&self, folder: &str) -> Vec<String> {
        self.bucket().list(folder).await.unwrap().into_iter().map(|entry| format!("{folder}/{}", entry.name)).collect()
    }

    pub async fn read(&self, key: &str) -> String {
        let found = self.bucket().read(key, u64::MAX).await.unwrap();
        found.map(|found| String::from_utf8_lossy(&found.content).into_owned()).unwrap_or_default()
    }

    /// Replaces a text in an object, as anyone who may write to the bucket can.
    pub async fn tamper(&self, key: &str, old: &str, new: &str) {
        let text = self.read(key).await;
        assert!(text.contains(old), "{key} lacks {old}");
        self.bucket().upload(key, text.replace(old, new).as_bytes()).await.unwrap();
    }
}

impl Machine {
    pub fn suffer(&self, fault: Fault) {
        *self.connection.fault.lock().unwrap() = fault;
    }

    pub fn own_folder(&self) -> StateFolder {
        StateFolder::WorkingCopy(self.top.path().join("state"))
    }

    /// The working copy, or the machine's own folder until it has opened the store.
    pub fn state(&self) -> StateFolder {
        last_working_copy("s3://team", &self.own_folder()).unwrap().unwrap_or(self.own_folder())
    }

    /// The store as a new run of `bh` has it. To drop it is to kill that run.
    pub async fn open(&self) -> Store {
        self.try_to_open().await.unwrap()
    }

    pub async fn try_to_open(&self) -> Result<Store> {
        let printer = Printer::new(Format::Json);
        let bucket = Bucket::new(self.connection.clone(), PREFIX, "s3://team".into());
        Store::in_bucket(bucket, &self.own_folder(), self.term, &printer).await
    }

    pub fn sets(&self) -> ChangeSetStore {
        ChangeSetStore::open(&self.state()).unwrap()
    }

    pub fn project(&self) -> PathBuf {
        self.project.clone()
    }

    /// Packs the project, once its one file has this content.
    pub fn snapshot(&self, content: &str, archive: fs::File) -> Snapshot {
        fs::create_dir_all(self.project()).unwrap();
        fs::write(self.project().join("file"), content).unwrap();
        pack_folder(&self.project(), archive, u64::MAX).unwrap().snapshot
    }

    /// Stores a set that gives the project's file this content.
    pub fn collect(&self, content: &str, checkpoint_of: Option<&SessionId>) -> ChangeSet {
        let mut edited = self.snapshot(content, tempfile::tempfile().unwrap()).archive;
        edited.rewind().unwrap();
        let base = self.snapshot("original", tempfile::tempfile().unwrap());
        let folder = ProjectFolder::Here(self.project());
        self.sets().collect(&folder, &base, &Returned::whole(edited).unwrap(), checkpoint_of).unwrap().set.unwrap()
    }
}

pub async fn until(holds: impl AsyncFn() -> bool) {
    let waiting = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(Duration::from_secs(60), waiting).await.unwrap();
}

impl Connection {
    fn fail_if(&self, fault: Fault) -> object_store::Result<()> {
        if *self.fault.lock().unwrap() == fault {
            return Err(object_store::Error::Generic { store: "test", source: "no answer".into() });
        }
        Ok(())
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.objects.fmt(f)
    }
}

#[async_trait::async_trait]
impl ObjectStore for Connection {
    async fn put_opts(
        &self,
        key: &Path,
        payload: PutPayload,
        mut options: PutOptions,
    ) -> object_store::Result<PutResult> {
        self.fail_if(Fault::Down)?;
        if *self.fault.lock().unwrap() == Fault::Stalls {
            std::future::pending::<()>().await;
        }
        if *self.fault.lock().unwrap() == Fault::IgnoresConditions {
            options.mode = PutMode::Overwrite;
        }
        let is_conditional = options.mode != PutMode::Overwrite;
        let answer = self.objects.put_opts(key, payload, options).await?;
        if is_conditional {
            self.fail_if(Fault::LosesAnswers)?;
        }
        Ok(answer)
    }

    async fn put_multipart_opts(
        &self,
        key: &Path,
        options: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        self.fail_if(Fault::Down)?;
        self.objects.put_multipart_opts(key, options).await
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        self.fail_if(Fault::Down)?;
        if *self.fault.lock().unwrap() == Fault::FindsNothing {
            return Err(object_store::Error::NotFound { path: key.to_string(), source: "404".into() });
        }
        self.objects.get_opts(key, options).await
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        match self.fail_if(Fault::Down) {
            Ok(()) => self.objects.delete_stream(keys),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        match self.fail_if(Fault::Down) {
            Ok(()) => self.objects.list(prefix),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> object_store::Result<ListResult> {
        unimplemented!("bh lists without a delimiter")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> object_store::Result<()> {
        unimplemented!("bh copies no object")
    }
}

/// Like a server, this gives fewer objects in a page than it was asked for.
#[async_trait::async_trait]
impl PaginatedListStore for Connection {
    async fn list_paginated(
        &self,
        prefix: Option<&str>,
        options: PaginatedListOptions,
    ) -> object_store::Result<PaginatedListResult> {
        let mut objects: Vec<ObjectMeta> = self.list(prefix.map(Path::from).as_ref()).try_collect().await?;
        let after = options.page_token.or(options.offset);
        objects.retain(|object| Some(object.location.as_ref()) > after.as_deref());
        let rest = objects.split_off(objects.len().min(options.max_keys.unwrap()).min(2));
        let page_token = rest.first().and(objects.last()).map(|last| last.location.to_string());
        let mut result = self.objects.list_with_delimiter(Some(&"nothing".into())).await?;
        result.objects = objects;
        Ok(PaginatedListResult { result, page_token })
    }
}

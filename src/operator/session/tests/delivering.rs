//! A session in a Job waits for room and for the store, and puts no work at risk meanwhile.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::{LocalBoxFuture, ready};

use super::project::{NEVER, Project, collect, end, run};
use crate::operator::changes::{ChangeSet, ChangeSetId};
use crate::operator::session::active::ActiveSession;
use crate::operator::session::options::{Delivery, SessionKind, SessionOptions};
use crate::operator::turn::LimitReached;

#[derive(Default)]
struct FakeStore {
    is_down: Cell<bool>,
    set: RefCell<Option<ChangeSetId>>,
}

impl FakeStore {
    fn answer(&self) -> Result<()> {
        ensure!(!self.is_down.get(), "the store is down");
        Ok(())
    }
}

impl Delivery for FakeStore {
    fn deliver_session(&self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(ready(self.answer()))
    }

    fn deliver_changes(&self, set: Option<&ChangeSet>) -> LocalBoxFuture<'_, Result<()>> {
        self.set.replace(set.map(|set| set.id.clone()));
        Box::pin(ready(self.answer()))
    }
}

async fn open<'a>(project: &'a Project, store: &'a FakeStore) -> ActiveSession<'a> {
    let folder = project.folder();
    let kind = SessionKind::Unattended("run-1".parse().unwrap());
    let options = SessionOptions { folder: Some(&folder), ..SessionOptions::new(kind) };
    let mut session = project.connect(options.start(&project.services()).unwrap()).await;
    session.services.delivery = Some(store);
    session
}

#[tokio::test(flavor = "multi_thread")]
async fn no_work_begins_that_another_machine_could_not_collect() {
    let project = Project::new(NEVER);
    let store = FakeStore { is_down: true.into(), ..FakeStore::default() };
    let error = open(&project, &store).await.prepare().await.unwrap_err();
    assert_eq!(error.to_string(), "the store is down");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_store_is_told_which_set_holds_the_work() {
    let project = Project::new(NEVER);
    let store = FakeStore::default();
    let mut session = open(&project, &store).await;
    session.prepare().await.unwrap();
    run(&mut session, "echo new >a").await.unwrap();
    let set = collect(session).await;
    assert_eq!(store.set.take(), Some(set.id));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sandbox_stays_while_the_store_lacks_its_work() {
    let project = Project::new(NEVER);
    let store = FakeStore::default();
    let mut session = open(&project, &store).await;
    session.prepare().await.unwrap();
    run(&mut session, "echo new >a").await.unwrap();
    store.is_down.set(true);
    end(session).await.collected.unwrap_err();
    assert!(project.cluster.facts().claim_exists && project.uncollected().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn getting_no_sandbox_is_a_limit_only_after_the_whole_time_in_the_queue() {
    for (queue_time, is_limit) in [(Duration::ZERO, true), (NEVER, false)] {
        let project = Project::new(NEVER);
        project.cluster.facts().is_full = true;
        let store = FakeStore::default();
        let mut session = open(&project, &store).await;
        session.services.queue_time = Some(queue_time);
        assert_eq!(session.prepare().await.unwrap_err().is::<LimitReached>(), is_limit);
    }
}

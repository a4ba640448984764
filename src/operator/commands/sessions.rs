use anyhow::{Context as _, Result, bail};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::Context;
use crate::operator::session::{Record, Shelf, lifecycle};
use crate::operator::target::Target;
use crate::operator::ui::Failure;
use crate::operator::ui::Printer;
use crate::operator::ui::table;
use crate::shared::text::duration;
use crate::shared::untyped::Object;
use crate::shared::untyped::claims::release_session;

#[derive(clap::Subcommand)]
pub enum Sessions {
    /// List this machine's sessions in the install, with their state and expiry
    List,
    /// Remove a session's pod and keep its files. Needs HANDS_STORAGE
    Suspend { name: String },
    /// Give a suspended session a pod again
    Resume { name: String },
    /// Delete a session's sandboxes, files and conversation. Its change sets and audit log stay
    Delete { name: String },
}

async fn describe(target: &Target, name: &str, record: &Record) -> Result<Value> {
    let claim = lifecycle::claims(target, &record.id)
        .await?
        .into_iter()
        .find(|claim| Some(claim.name()) == record.claim.as_deref());
    let state = match &claim {
        None => "expired",
        Some(claim) if claim.is_ready() => "ready",
        Some(claim)
            if lifecycle::sandbox(target, claim).await?.is_some_and(|sandbox| lifecycle::is_suspended(&sandbox)) =>
        {
            "suspended"
        }
        Some(_) => "not ready",
    };
    let expires = claim.as_ref().and_then(|claim| claim.time("/spec/lifecycle/shutdownTime"));
    Ok(
        json!({"name": name, "id": record.id, "state": state, "claim": claim.as_ref().map(Object::name), "expires": expires, "folder": record.folder}),
    )
}

async fn list(target: &Target, shelf: &Shelf, printer: &Printer) -> Result<()> {
    let sessions = try_join_all(shelf.all()?.iter().map(|(name, record)| describe(target, name, record))).await?;
    let row = |session: &Value| {
        let left = session
            .time("/expires")
            .map(|expires| duration(expires.duration_since(jiff::Timestamp::now()).as_secs().max(0)));
        vec![
            session.text("/name").into(),
            session.text("/state").into(),
            left.unwrap_or_default(),
            session.text("/claim").into(),
            session.text("/folder").into(),
        ]
    };
    let rows: Vec<Vec<String>> = [["NAME", "STATE", "EXPIRES IN", "CLAIM", "FOLDER"].map(String::from).to_vec()]
        .into_iter()
        .chain(sessions.iter().map(row))
        .collect();
    printer.result(&sessions, || if sessions.is_empty() { "there are no sessions".into() } else { table(&rows) });
    Ok(())
}

impl Sessions {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let (printer, target) = (&context.printer, context.target().await?);
        let shelf = Shelf::of(&target)?;
        let (Self::Suspend { name } | Self::Resume { name } | Self::Delete { name }) = &self else {
            return list(&target, &shelf, printer).await;
        };
        let (stored, record) = shelf.take(name, false)?;
        let record = record.context("the session was deleted meanwhile")?;
        if matches!(self, Self::Delete { .. }) {
            let released = release_session(target.kube()?, target.namespace(), &record.id).await?;
            stored.remove()?;
            printer.result(&json!({"name": name, "released": released}), String::new);
            printer.done(format!("session {name} is gone"));
            return Ok(());
        }
        let claims = lifecycle::claims(&target, &record.id).await?;
        let sandboxes: Vec<Value> = try_join_all(claims.iter().map(|claim| lifecycle::sandbox(&target, claim)))
            .await?
            .into_iter()
            .flatten()
            .collect();
        if sandboxes.is_empty() {
            bail!(
                Failure::failed(format!("session {name} has expired, and its sandbox is gone"))
                    .hint(format!("bh drive --session {name} continues it in a new one"))
            );
        }
        let state = if matches!(self, Self::Suspend { .. }) {
            let step = printer.step(format!("suspending {name}"));
            lifecycle::suspend(&target, &sandboxes).await.with_context(|| format!("cannot suspend {name}"))?;
            step.done(format!("session {name} is suspended: its pod is gone, and its files stay until it expires"));
            "suspended"
        } else {
            let step = printer.step(format!("resuming {name}"));
            try_join_all(
                sandboxes
                    .iter()
                    .filter(|sandbox| lifecycle::is_suspended(sandbox))
                    .map(|sandbox| lifecycle::resume(&target, sandbox)),
            )
            .await?;
            step.done(format!("session {name} is running"));
            "ready"
        };
        printer.result(&json!({"name": name, "state": state}), String::new);
        Ok(())
    }
}

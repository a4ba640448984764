//! `bh store`: fills a team's store, and sends it what it has missed.

use anyhow::{Result, bail};
use serde::Serialize;

use super::context::Context;
use crate::operator::folders::StateFolder;
use crate::operator::store::{Store, copy_into};
use crate::operator::ui::{Failure, Printer};
use crate::shared::text::count;

#[derive(clap::Subcommand)]
pub enum StoreCommand {
    /// Copy the sessions, change sets, audit logs and runs that this machine has kept by itself into STORE
    Copy,
    /// Send what STORE has missed while it was down, or when bh was killed
    Sync,
}

#[derive(Serialize)]
struct Synced<'a> {
    store: &'a str,
}

impl StoreCommand {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let printer = &context.printer;
        let Some(settings) = context.store_settings()? else {
            bail!(Failure::usage("no store is named").hint("set STORE=s3://BUCKET/PREFIX"));
        };
        let address = settings.address.to_string();
        let store = Store::open(Some(&settings), printer).await?;
        match self {
            Self::Copy => copy(&store, &address, printer).await,
            Self::Sync => {
                printer.first_failure(store.send_what_is_intact().await?.into_iter().map(Err))?;
                printer.done(format!("{address} has all that ended runs of bh have left on this machine"));
                printer.result(&Synced { store: &address }, String::new);
                Ok(())
            }
        }
    }
}

async fn copy(store: &Store, address: &str, printer: &Printer) -> Result<()> {
    let copied = copy_into(store, &StateFolder::Own).await?;
    let sessions = count(copied.sessions, "session");
    let change_sets = count(copied.change_sets, "change set");
    let audit_logs = count(copied.audit_logs, "audit log");
    let runs = count(copied.runs, "record");
    printer.done(format!(
        "copied {sessions}, {change_sets}, {audit_logs} and {runs} of runs to {address}; the originals stay"
    ));
    printer.result(&copied, String::new);
    if !copied.refused.is_empty() {
        bail!(Failure::failed(format!("these were not copied:\n{}", copied.refused.join("\n"))));
    }
    Ok(())
}

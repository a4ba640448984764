//! `bh run`: runs one command in a fresh sandbox.

use std::sync::Arc;

use anyhow::Result;

use super::arguments::WorkspaceArguments;
use super::context::Context;
use super::execution::Execution;
use crate::operator::approvals::Announcer;
use crate::operator::session::audit_log::OptionalAuditLogs;
use crate::operator::session::{ActiveSession, LocalAuditLogs, SessionKind, SessionServices, SessionView};
use crate::operator::store::Store;
use crate::operator::target::Target;
use crate::operator::ui::{Exit, Printer};
use crate::shared::role::RoleName;
use crate::shared::signals::Signals;

#[derive(clap::Args)]
pub struct Run {
    /// Work in this role of bh.toml
    #[arg(long, value_name = "NAME")]
    role: Option<RoleName>,
    #[command(flatten)]
    folder: WorkspaceArguments,
    #[command(flatten)]
    execution: Execution,
}

impl Run {
    pub(super) async fn run(self, context: &Context, signals: &mut Signals) -> Result<Exit> {
        let printer = &context.printer;
        self.execution.check()?;
        let sources = context.sources()?;
        let target = signals.interrupt(context.locate(&sources)).await?;
        let run = async |store: &Store, signals: &mut Signals| {
            let view = SessionView::new(printer);
            // A controller starts a `bh run` for each step, so the settings are compared while the link opens.
            let open = async {
                let comparing = context.warn_of_differences(&target, &sources);
                let (session, ()) = tokio::join!(self.open(&target, store, &view, printer), comparing);
                session
            };
            let session = signals.interrupt(open).await?;
            self.execution.run(session, signals, printer).await
        };
        Store::with(target.settings.store.as_ref(), printer, signals, run).await
    }

    async fn open<'a>(
        &self,
        target: &Target,
        store: &Store,
        view: &'a SessionView<'_>,
        printer: &Printer,
    ) -> Result<ActiveSession<'a>> {
        let options = self.folder.session(SessionKind::Unnamed { purpose: "run", keep: false }, self.role);
        let logs = LocalAuditLogs(store.folder.clone());
        let audit_logs = Arc::new(OptionalAuditLogs { logs, printer: printer.clone() });
        let mut services = SessionServices { audit_logs, ..store.services(target, view)? };
        Announcer::new(target, printer)?.follow(&mut services);
        ActiveSession::open(options, services).await
    }
}

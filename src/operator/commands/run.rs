//! `bh run`: runs one command in a fresh sandbox.

use std::sync::Arc;

use anyhow::Result;

use super::arguments::WorkspaceArguments;
use super::context::Context;
use super::execution::Execution;
use crate::operator::session::audit_log::OptionalAuditLogs;
use crate::operator::session::{ActiveSession, SessionKind, SessionServices, SessionView};
use crate::operator::ui::Exit;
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
        let view = SessionView::new(printer);
        let options = self.folder.session(SessionKind::Unnamed { purpose: "run", keep: false }, self.role);
        let audit_logs = Arc::new(OptionalAuditLogs(printer.clone()));
        let services = SessionServices { audit_logs, ..SessionServices::of(&target, &view)? };
        // A controller starts a `bh run` for each step, so the settings are compared while the link opens.
        let open = async {
            let comparing = context.warn_of_differences(&target, &sources);
            let (session, ()) = tokio::join!(ActiveSession::open(options, services), comparing);
            session
        };
        let session = signals.interrupt(open).await?;
        self.execution.run(session, signals, printer).await
    }
}

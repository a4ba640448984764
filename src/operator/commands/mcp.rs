//! `bh mcp`: serves the hands' tools to an MCP client.

use anyhow::Result;
use bytes::Bytes;
use tokio::io::AsyncWriteExt;

use super::arguments::WorkspaceArguments;
use super::context::Context;
use super::session_output::close_unused;
use crate::operator::approvals::Announcer;
use crate::operator::changes::{Review, review_changes};
use crate::operator::session::{ActiveSession, SessionKind, SessionView};
use crate::operator::store::Store;
use crate::operator::target::Target;
use crate::operator::target::connection::BrainConnection;
use crate::operator::ui::{Printer, StdoutError, async_stdout};
use crate::shared::ids::SessionId;
use crate::shared::link::Stream;
use crate::shared::link::greeting::LinkOptions;
use crate::shared::link::jobs::ServeMcp;
use crate::shared::pod_cli::McpOptions;
use crate::shared::role::RoleName;
use crate::shared::signals::Signals;

#[derive(clap::Args)]
#[command(
    mut_arg("workspace", |argument| argument.requires("connect")),
    mut_arg("git_history", |argument| argument.requires("connect")),
    mut_arg("input", |argument| argument.requires("connect"))
)]
pub struct Mcp {
    /// Reach the install from this machine. Without it, bh must be running in the brain pod
    #[arg(long)]
    pub connect: bool,
    #[command(flatten)]
    folder: WorkspaceArguments,
    #[command(flatten)]
    pub options: McpOptions,
}

impl Mcp {
    /// The hands admit only the brain, so the server runs there and its stdio is relayed.
    pub(super) async fn connect(self, context: &Context, signals: &mut Signals) -> Result<()> {
        let printer = &context.printer;
        let target = signals.interrupt(context.target()).await?;
        let serve = async |store: &Store, signals: &mut Signals| self.serve(&target, store, signals, printer).await;
        Store::with(target.settings.store.as_ref(), printer, signals, serve).await
    }

    async fn serve(&self, target: &Target, store: &Store, signals: &mut Signals, printer: &Printer) -> Result<()> {
        let kind = match &self.options.session {
            Some(name) => SessionKind::Named(signals.interrupt(store.lock_session(target, &name.parse()?)).await?),
            None if !self.folder.has_files() => {
                let role = self.options.role.unwrap_or_default();
                return serve_without_sandbox(target, store, role, signals, printer).await;
            }
            None => SessionKind::Unnamed { purpose: "mcp", keep: false },
        };
        let view = SessionView::without_conversation(printer);
        let mut services = store.services(target, &view)?;
        Announcer::new(target, printer)?.follow(&mut services);
        let opening = ActiveSession::open(self.folder.session(kind, self.options.role), services);
        let session = signals.interrupt(opening).await?;
        serve_in_session(session, signals, printer).await
    }
}

/// The client claims its own sandboxes, which end with it.
async fn serve_without_sandbox(
    target: &Target,
    store: &Store,
    role: RoleName,
    signals: &mut Signals,
    printer: &Printer,
) -> Result<()> {
    let options = LinkOptions { role, ..LinkOptions::temporary(SessionId::random("mcp")) };
    let view = SessionView::without_conversation(printer);
    let mut services = store.services(target, &view)?;
    Announcer::new(target, printer)?.follow(&mut services);
    let opening = BrainConnection::open(target.kube()?, target.namespace(), options, services.audit_logs);
    let brain = signals.interrupt(opening).await?;
    let serving = async {
        brain.require_role()?;
        tokio::select! {
            served = brain.jobs.exchange(ServeMcp, tokio::io::stdin(), stdout_writer()?) => served,
            never = brain.lease.warn_of_failures(|message| printer.warn(message)) => match never {},
        }
    };
    let served = signals.interrupt(serving).await;
    let closed = signals.interrupt(brain.close()).await;
    served?;
    closed?;
    Ok(())
}

async fn serve_in_session(mut session: ActiveSession<'_>, signals: &mut Signals, printer: &Printer) -> Result<()> {
    let write = stdout_writer()?;
    if let Err(error) = signals.interrupt(prepare(&mut session)).await {
        close_unused(session, signals, printer).await;
        return Err(error);
    }
    let served = signals.interrupt(session.serve_mcp(tokio::io::stdin(), write)).await;
    let mut end = session.collect_and_close(signals).await;
    if let Some(collected) = &mut end.changes {
        review_changes(collected, Review::Announce, printer).await?;
    }
    printer.first_failure([served, end.collected, end.closed])
}

async fn prepare(session: &mut ActiveSession<'_>) -> Result<()> {
    session.prepare().await?;
    session.send_local_edits().await;
    session.restore_audit_log().await
}

fn stdout_writer() -> Result<impl AsyncFnMut(Stream, Bytes) -> Result<()>> {
    let mut stdout = async_stdout()?;
    Ok(async move |_, bytes: Bytes| {
        stdout.write_all(&bytes).await.map_err(StdoutError::from)?;
        Ok(stdout.flush().await.map_err(StdoutError::from)?)
    })
}

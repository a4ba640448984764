//! `bh mcp`: serves the hands' tools to an MCP client.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use tokio::io::AsyncWriteExt;

use super::context::Context;
use crate::operator::session::LocalAuditLogs;
use crate::operator::target::connection::BrainConnection;
use crate::operator::ui::{StdoutError, async_stdout};
use crate::shared::ids::SessionId;
use crate::shared::link::greeting::LinkOptions;
use crate::shared::link::jobs::ServeMcp;
use crate::shared::pod_cli::McpOptions;
use crate::shared::signals::Signals;

#[derive(clap::Args)]
pub struct Mcp {
    /// Reach the install from this machine. Without it, bh must be running in the brain pod
    #[arg(long, conflicts_with = "session")]
    pub connect: bool,
    #[command(flatten)]
    pub options: McpOptions,
}

/// The hands admit only the brain, so the server runs there and its stdio is relayed.
pub(super) async fn connect(context: &Context, signals: &mut Signals) -> Result<()> {
    let target = signals.interrupt(context.target()).await?;
    let options = LinkOptions::temporary(SessionId::random("mcp"));
    let opening = BrainConnection::open(target.kube()?, target.namespace(), options, Arc::new(LocalAuditLogs));
    let brain = signals.interrupt(opening).await?;
    let serving = async {
        tokio::select! {
            served = relay_stdio(&brain) => served,
            never = brain.lease.warn_of_failures(|message| context.printer.warn(message)) => match never {},
        }
    };
    let served = signals.interrupt(serving).await;
    let closed = signals.interrupt(brain.close()).await;
    served?;
    closed?;
    Ok(())
}

async fn relay_stdio(brain: &BrainConnection) -> Result<()> {
    let mut stdout = async_stdout()?;
    let write = async |_, bytes: Bytes| {
        stdout.write_all(&bytes).await.map_err(StdoutError::from)?;
        Ok(stdout.flush().await.map_err(StdoutError::from)?)
    };
    brain.jobs.exchange(ServeMcp, tokio::io::stdin(), write).await
}

use anyhow::Result;
use tokio::io::AsyncWriteExt;

use super::Context;
use crate::operator::target::connection::BrainConnection;
use crate::shared::link::protocol::{Job, Open};
use crate::shared::signals::Signals;

#[derive(clap::Args)]
pub struct Mcp {
    /// Reach the install from this machine. Without it, bh must be running in the brain pod
    #[arg(long, conflicts_with = "session")]
    pub connect: bool,
    #[command(flatten)]
    pub options: crate::shared::pod_cli::McpOptions,
}

/// The hands admit only the brain, so the server runs there and its stdio is relayed.
pub(super) async fn connect(context: &Context, signals: &mut Signals) -> Result<()> {
    let target = signals.interrupt(context.target()).await?;
    let remote =
        signals.interrupt(BrainConnection::open(target.kube()?, target.namespace(), Open::once("mcp"))).await?;
    let mut stdout = tokio::io::stdout();
    let relay = async |bytes: bytes::Bytes, _| {
        stdout.write_all(&bytes).await?;
        Ok(stdout.flush().await?)
    };
    let served = signals.interrupt(remote.exchange(Job::Mcp, tokio::io::stdin(), relay)).await;
    served.and(signals.interrupt(remote.close()).await).map(drop)
}

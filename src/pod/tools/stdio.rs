//! The entry point of `bh mcp`. It gives the server the brain pod's files, sockets and stdio.

use std::io;
use std::os::fd::AsFd;

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe;
use tracing::Instrument;

use super::context::ToolContext;
use super::server::serve_session;
use super::toolbox::Toolbox;
use crate::pod::egress::EgressConfig;
use crate::pod::gate::{Enforcement, Gate};
use crate::pod::rules::config_of;
use crate::pod::sandbox::{ClusterAccess, Sandboxes, Session};
use crate::shared::config::BrainConfig;
use crate::shared::logging::session_span;
use crate::shared::pod_cli::McpOptions;
use crate::shared::signals::Signals;

pub async fn serve(options: McpOptions) -> Result<()> {
    let session = Session::from_environment(options.session, options.role)?;
    let mut config = config_of(session.role)?;
    let span = session_span(&session.id);
    if options.unpoliced {
        // Only the checks' own commands run in these sandboxes, and the checks wait for themselves before they dial.
        config.limits.settle_seconds = 0;
    }
    let enforcement = if options.unpoliced { Enforcement::Unpoliced } else { Enforcement::Policed };
    let toolbox = toolbox_in_pod(config, session, enforcement);
    let mut signals = Signals::listen()?;
    let outcome = serve_session(toolbox, stdin(), stdout(), signals.next()).instrument(span).await;
    // The client may have closed its end already.
    let _ = tokio::io::stdout().flush().await;
    outcome
}

fn toolbox_in_pod(config: BrainConfig, session: Session, enforcement: Enforcement) -> Toolbox {
    let gate = Gate::in_pod(&session, &config, enforcement);
    let sandboxes = Sandboxes::new(config, session, ClusterAccess::in_pod());
    Toolbox::new(ToolContext::new(sandboxes, gate, EgressConfig::in_pod()))
}

/// A pipe is polled directly, because tokio's own stdin costs two thread hand-overs for each message.
fn stdin() -> Box<dyn AsyncRead + Send + Unpin> {
    match io::stdin().as_fd().try_clone_to_owned().and_then(pipe::Receiver::from_owned_fd) {
        Ok(pipe) => Box::new(pipe),
        Err(_not_a_pipe) => Box::new(tokio::io::stdin()),
    }
}

fn stdout() -> Box<dyn AsyncWrite + Send + Unpin> {
    match io::stdout().as_fd().try_clone_to_owned().and_then(pipe::Sender::from_owned_fd) {
        Ok(pipe) => Box::new(pipe),
        Err(_not_a_pipe) => Box::new(tokio::io::stdout()),
    }
}
